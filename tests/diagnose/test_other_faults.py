"""Ports that are written here, and share nothing with the faulty ports' stages."""

import numpy as np
import pytest

import ropecheck
from rope_ports import port as correct
from rope_ports import variants
from rope_ports.frequencies import inv_freq
from rope_ports.numpy_port import apply_tables
from ropecheck import check, diagnose_port


def with_angles(bend):
    def port(q, k, positions, spec):
        angles = bend(positions[:, None].astype(np.float64), inv_freq(spec).astype(np.float64))
        cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        return apply_tables(q, cos, sin, spec), apply_tables(k, cos, sin, spec)

    return port


def on_halves(combine):
    def port(q, k, positions, spec):
        angles = positions[:, None, None].astype(np.float32) * inv_freq(spec)
        return tuple(combine(*np.split(x, 2, axis=-1), angles) for x in (q, k))

    return port


def test_frequencies_on_no_list_are_described_and_not_named(found):
    pairs = np.arange(64)
    speed = np.where((pairs >= 11) & (pairs <= 31), 1 + 1.8 * (pairs - 10) / 21, 1)
    findings = found(with_angles(lambda at, rates: at * rates * speed))
    assert list(findings) == ["unexplained"]
    assert "pairs 11 to 31 turn up to 2.8 times too fast" in findings["unexplained"]


def test_a_position_on_no_list_is_recovered(found):
    findings = found(with_angles(lambda at, rates: np.where(at >= 1000, at - 300, at) * rates))
    assert list(findings) == ["unexplained"]
    assert "first at 1023, which it turns as position 723" in findings["unexplained"]


def test_a_matrix_that_is_no_rotation_is_shown(found):
    def sheared(x0, x1, angles):
        return np.concatenate((x0 * np.cos(angles) - x1 * np.sin(angles), x1), axis=-1)

    assert "not a rotation" in found(on_halves(sheared))["unexplained"]


def test_a_wrong_sign_is_named(found):
    def same_signs(x0, x1, angles):
        cos, sin = np.cos(angles), np.sin(angles)
        return np.concatenate((x0 * cos + x1 * sin, x0 * sin + x1 * cos), axis=-1)

    assert list(found(on_halves(same_signs))) == ["sine-sign"]


def test_tables_for_the_other_pairing_are_named(found):
    def repeated(x0, x1, angles):
        wide = np.repeat(angles, 2, axis=-1)
        return np.concatenate((x0, x1), -1) * np.cos(wide) + np.concatenate((-x1, x0), -1) * np.sin(
            wide
        )

    assert list(found(on_halves(repeated))) == ["table-layout"]


def test_a_result_that_depends_on_the_head_is_named(found):
    def port(q, k, positions, spec):
        out_q, out_k = correct(q, k, positions, spec)
        out_q[:, k.shape[1] :] = q[:, k.shape[1] :]
        return out_q, out_k

    assert "not at all" in found(port)["head-dependent"]


def test_a_fault_in_one_tensor_is_measured_there(found):
    def port(q, k, positions, spec):
        return correct(q, k, positions, spec)[0], correct(q, k, positions + 1, spec)[1]

    findings = found(port)
    assert list(findings) == ["tensor-dependent", "position-offset"]
    assert findings["tensor-dependent"].endswith("about k")


def test_a_block_that_is_read_as_dense_is_named(found):
    def port(q, k, positions, spec):
        block = spec.replace(head_dim=spec.rotary_dim, rotary_offset=0)
        views = []
        for x in (q, k):
            shape = (*x.shape[:2], spec.rotary_dim)
            views.append(x.reshape(-1)[spec.rotary_offset :][: np.prod(shape)].reshape(shape))
        views[0][...], views[1][...] = correct(*views, positions, block)

    assert list(found(port, "deepseek-v3")) == ["view-as-dense"]


def test_a_clamp_on_the_values_is_named(found):
    def port(q, k, positions, spec):
        return correct(q.clip(-65504, 65504), k, positions, spec)

    assert list(found(port)) == ["value-dependent"]


def test_a_port_that_raises_past_its_table_is_named(found):
    def port(q, k, positions, spec):
        return correct(q, k, np.arange(5000)[positions], spec)

    assert "takes position 4999 but fails at 5000" in found(port)["table-short"]


def test_a_port_that_always_raises_is_a_fault(found):
    assert "ZeroDivisionError" in found(lambda *_: 1 / 0)["failed"]


def test_a_reordering_that_has_no_flag_is_said_to_keep_the_scores(found):
    def port(q, k, positions, spec):
        return tuple(x[..., ::-1] for x in correct(q, k, positions, spec))

    (finding,) = diagnose_port(port, model="qwen3-8b", select="edges").findings
    assert finding.convention
    assert "q·k" in finding.message


def test_a_convention_passes_once_it_is_declared_as_the_finding_says():
    port = "rope_ports.faulty:evens_first"
    (finding,) = diagnose_port(port, model="gpt-j-6b", select="edges", in_process=True).findings
    assert finding.convention
    assert "--set output_pairing=half" in finding.fix
    assert check(port, model="gpt-j-6b", overrides="output_pairing=half", select="edges").passed


@pytest.mark.parametrize("variant", [variants.iterated, variants.exp_log, variants.float64])
def test_a_port_that_rounds_differently_gets_only_its_fault(found, variant):
    def port(q, k, positions, spec):
        return variant(q, k, positions, spec.replace(pairing="interleaved"))

    assert list(found(port)) == ["pairing"]


def test_a_port_for_one_model_alone_gets_no_finding(found):
    (own,) = ropecheck.load_model("qwen3-8b").specs
    assert found(lambda q, k, positions, _: correct(q, k, positions, own), "qwen3-8b") == {}


def test_a_port_that_is_given_tables_is_not_blamed_for_frequencies(found):
    @ropecheck.port(tables=True)
    def port(q, k, cos, sin, spec):
        return apply_tables(q, cos, -sin, spec), apply_tables(k, cos, -sin, spec)

    assert list(found(port)) == ["direction"]


def test_a_port_that_declines_the_probes_is_diagnosed_from_the_cases(found):
    def port(q, k, positions, spec):
        if (q[:, 0] == k[:, 0]).all():
            raise ropecheck.Unsupported
        return correct(q, k, positions, spec.replace(theta=1e4))

    assert list(found(port)) == ["theta-default"]
