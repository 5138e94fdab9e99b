"""Faults that look like a known cause on one case, and are not."""

import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest

import ropecheck
from rope_ports import port as correct
from rope_ports import variants
from rope_ports.core import cos_sin
from rope_ports.faulty import build
from rope_ports.faulty.stages import Stages
from rope_ports.frequencies import inv_freq, mscale
from rope_ports.numpy_port import apply_tables


def with_frequencies(bend):
    stages = Stages()
    stages.frequencies.append(bend)
    return stages.port()


def test_a_wrong_dynamic_exponent_is_not_taken_for_a_theta(found):
    def port(q, k, positions, spec):
        scaling = spec.scaling
        stretch = 1 + scaling.factor * max(spec.seq_len / scaling.original_max_position - 1, 0)
        return correct(q, k, positions, spec.replace(theta=spec.theta * stretch, scaling=None))

    findings = found(port, "internvl3-2b")
    assert list(findings) == ["dynamic-stretch"]


@pytest.mark.parametrize(
    ("bend", "words"),
    [
        (lambda rates, _: rates * 1.001, "pairs 0 to 31 turn 0.1% too fast"),
        (lambda rates, _: np.full_like(rates, 0.5), "pairs 2 to 31 turn up to"),
    ],
)
def test_two_causes_are_not_combined_to_fit_one_quantity(found, bend, words):
    findings = found(with_frequencies(bend), "smollm2-135m")
    assert list(findings) == ["unexplained"]
    assert words in findings["unexplained"]


def test_a_pair_that_turns_by_more_than_half_a_turn_is_not_said_to_turn_backwards(found):
    port = with_frequencies(lambda rates, _: rates * np.where(np.arange(len(rates)) < 3, 4, 1))
    (message,) = found(port, "smollm2-135m").values()
    assert "pairs 0 to 2 turn 4 times too fast" in message
    assert "backwards" not in message


def test_a_factor_on_a_yarn_model_does_not_deny_its_scaling(found):
    findings = found(with_frequencies(lambda rates, _: rates / 4), "gpt-oss-20b")
    assert findings == {
        "scaling-factor": "uses the linear factor 4 on top of the model's yarn scaling"
    }


def test_a_value_is_not_fitted_to_a_single_pair(found):
    def port(q, k, positions, spec):
        return correct(q, k, positions, spec.replace(theta=12_345.0))

    assert list(found(port, "smollm2-135m", overrides="head_dim=4")) == ["unexplained"]


@pytest.mark.parametrize(("by", "is_close"), [(2e-5, True), (1e-2, False)])
def test_a_theta_that_a_fast_pow_could_give_says_so(by, is_close):
    port = build(theta_off={"by": by})
    (finding,) = ropecheck.diagnose_port(port, model="smollm2-135m", select="edges").findings
    assert finding.id == "theta"
    assert ("--reference pow-ratio" in finding.fix) == is_close


def test_an_input_scaled_in_bfloat16_adds_no_finding_to_the_true_one(found):
    def port(q, k, positions, spec):
        m = np.array(mscale(spec)).astype(q.dtype)
        scaling = msgspec.structs.replace(spec.scaling, truncate=True, attention_factor=1.0)
        return variants.narrow(q * m, k * m, positions, spec.replace(scaling=scaling))

    assert list(found(port, "gpt-oss-20b", max_tokens=300, dtype="bfloat16")) == ["yarn-truncate"]


@pytest.mark.parametrize("past_end", ["table_unrotated", "table_wrapped"])
def test_a_late_switch_that_runs_off_the_short_table_is_named(found, past_end):
    def port(q, k, positions, spec):
        if positions.max() > 4096:
            return correct(q, k, positions, spec)
        return build(**{past_end: {}})(q, k, positions, spec.replace(seq_len=4096))

    assert list(found(port, "phi-4-mini")) == ["longrope-switch"]


def test_a_stray_nan_is_said_to_be_one(found):
    def port(q, k, positions, spec):
        out_q, out_k = correct(q, k, positions, spec)
        out_k[-1, 0, 5] = np.nan
        return out_q, out_k

    (message,) = found(port, "smollm2-135m", select="first").values()
    assert "is wrong in channel 5 of head 0" in message
    assert "NaN" in message


def test_a_failure_at_a_length_is_not_taken_for_a_short_table(found):
    def port(q, k, positions, spec):
        assert spec.seq_len <= spec.scaling.original_max_position
        return correct(q, k, positions, spec)

    findings = found(port, "phi-3-mini-128k")
    assert list(findings) == ["failed"]
    assert "fails from length 4097 on" in findings["failed"]


@pytest.mark.parametrize("heads", ["model", None])
def test_a_port_that_takes_one_count_of_heads_is_probed_with_it(found, heads):
    faulty = build(table_wrapped={"rows": 1000})

    @ropecheck.port(heads=heads)
    def port(q, k, positions, spec):
        if (q.shape[1], k.shape[1]) != (9, 3):
            raise ropecheck.Unsupported
        return faulty(q, k, positions, spec)

    assert "a table of 1000 positions" in found(port, "smollm2-135m")["table-short"]


def test_a_kernel_with_a_signature_of_its_own_is_probed_through_it(found):
    (spec,) = ropecheck.load_model("smollm2-135m").specs

    def kernel(pos, q, k):
        rows = (x.reshape(1, -1, spec.head_dim) for x in (q, k))
        results = correct(*rows, np.array([pos]), spec.replace(theta=5e4))
        return tuple(x.ravel() for x in results)

    flags = {"args": "pos,q,k", "layout": "flat", "heads": "model", "select": "edges"}
    assert found(kernel, "smollm2-135m", **flags) == {
        "theta": "uses theta 50000; the model has 100000"
    }


def test_a_gain_that_only_the_mean_shows_is_named(found):
    stages = Stages(magnitude=lambda m: m * np.float32(1.003))
    findings = found(stages.port(), "qwen3-8b", max_tokens=300, dtype="bfloat16")
    assert list(findings) == ["magnitude"]
    assert "1.003" in findings["magnitude"]


@pytest.mark.integration
@pytest.mark.parametrize("flags", [[], ["--no-probes"]])
def test_a_sample_of_the_mutants_is_caught_and_never_misnamed(flags):
    script = Path(__file__).parents[2] / "benchmarks/mutants.py"
    command = [sys.executable, script, "--sample", "15", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "a cause that predicts the outputs" in done.stdout


def test_positions_counted_from_the_calls_least_are_no_fault_of_large_calls(found):
    findings = found(lambda q, k, at, spec: correct(q, k, at - at.min(), spec), "smollm2-135m")
    assert list(findings) == ["token-dependent"]
    assert "other tokens' positions" in findings["token-dependent"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_norm_that_was_not_declared_is_not_taken_for_a_magnitude(found, dtype):
    def normed(x):
        wide = x.astype(np.float64)
        return (wide / np.sqrt((wide * wide).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)

    def port(q, k, positions, spec):
        return correct(normed(q), normed(k), positions, spec)

    findings = found(port, "qwen3-8b", dtype=dtype)
    assert list(findings) == ["value-dependent"]
    assert "as a fused RMSNorm does" in findings["value-dependent"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_angles_that_stop_growing_are_not_put_down_to_the_frequencies(found, dtype):
    def port(q, k, positions, spec):
        angles = np.minimum(positions[:, None] * inv_freq(spec), 1000).astype(np.float32)
        tables = cos_sin(angles, mscale(spec))
        return apply_tables(q, *tables, spec), apply_tables(k, *tables, spec)

    assert "the angles are wrong" in found(port, "qwen3-8b-yarn", dtype=dtype)["unexplained"]
