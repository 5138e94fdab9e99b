"""A description names a stage only if changing that stage alone predicts the outputs."""

import ml_dtypes
import numpy as np
import pytest

import ropecheck
from rope_ports import port as correct
from rope_ports.faulty import build
from rope_ports.faulty.stages import Stages
from rope_ports.frequencies import inv_freq
from rope_ports.numpy_port import apply_tables
from ropecheck import check, diagnose_port, load_model
from ropecheck.cases.observation import Observation
from ropecheck.core.profile import ROUNDED
from ropecheck.core.scalings import Yarn
from ropecheck.diagnose import diagnose

(SPEC,) = load_model("smollm2-135m").specs
SMALL = {"model": "smollm2-135m", "select": "edges"}


def with_tables(make):
    """`make` takes the angles to cos + i·sin."""

    def port(q, k, positions, spec):
        table = make(positions[:, None] * inv_freq(spec).astype(np.float64))
        cos, sin = table.real.astype(np.float32), table.imag.astype(np.float32)
        return apply_tables(q, cos, sin, spec), apply_tables(k, cos, sin, spec)

    return port


def dumped(positions, used, port=correct):
    k = np.random.default_rng(0).normal(size=(len(positions), 2, 64)).astype(np.float32)
    after = {"k": port(k, k, np.asarray(used), SPEC)[1]}
    seen = Observation(spec=SPEC, positions=np.asarray(positions), before={"k": k}, after=after)
    return diagnose([seen], ROUNDED).findings


def interpolated(angles):
    step = 2 * np.pi / 64
    below, share = np.divmod(angles, step)
    return np.exp(1j * below * step) * (1 + share / step * (np.exp(1j * step) - 1))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_fixed_point_table_is_not_put_down_to_the_frequencies(dtype):
    port = with_tables(lambda angles: np.round(np.exp(1j * angles) * 127, 0) / 127)
    (finding,) = diagnose_port(port, model="smollm2-135m", max_tokens=300, dtype=dtype).findings
    assert finding.id == "tables-coarse"


def test_an_interpolated_table_is_named_as_coarse_with_and_without_probes():
    port, positions = with_tables(interpolated), np.arange(48)
    for findings in (diagnose_port(port, **SMALL).findings, dumped(positions, positions, port)):
        assert [finding.id for finding in findings] == ["tables-coarse"]


def test_a_constant_phase_on_q_is_placed_in_the_angles():
    turned = with_tables(lambda angles: np.exp(1j * (angles + 0.1)))

    def port(q, k, positions, spec):
        return turned(q, k, positions, spec)[0], correct(q, k, positions, spec)[1]

    findings = {finding.id: finding for finding in diagnose_port(port, **SMALL).findings}
    assert set(findings) == {"tensor-dependent", "unexplained"}
    assert findings["unexplained"].stage == "angles"
    assert "adds 0.1 radians" in findings["unexplained"].message


@pytest.mark.parametrize("tokens", [8, 40, 300])
def test_a_dump_whose_last_positions_are_one_too_high_is_placed_in_the_positions(tokens):
    positions = np.arange(tokens)
    (finding,) = dumped(positions, positions + (positions >= tokens - 4))
    assert finding.stage == "positions"
    assert f"first at {tokens - 4}, which it turns as position {tokens - 3}" in finding.message


def test_no_factor_is_fitted_to_one_position():
    (finding,) = dumped([7, 7, 7], [5, 5, 5])
    assert finding.id == "unexplained"
    assert "turns position 7 as it should position 5" in finding.message


def test_a_gain_on_some_pairs_is_placed_in_the_magnitude():
    port = with_tables(lambda angles: np.exp(1j * angles) * np.where(np.arange(32) > 19, 1.2, 1))
    (finding,) = diagnose_port(port, **SMALL).findings
    assert finding.stage == "magnitude"
    assert "pairs 20 to 31 by 1.2" in finding.message


def test_opposite_gains_that_only_pooling_shows_are_described():
    gains = np.where(np.arange(32) % 2, 0.994, 1.006)
    port = with_tables(lambda angles: np.exp(1j * angles) * gains)
    (finding,) = diagnose_port(
        port, model="smollm2-135m", max_tokens=600, dtype="bfloat16"
    ).findings
    assert finding.stage == "magnitude"


def test_rows_that_share_the_first_rows_table_are_not_called_a_small_error():
    @ropecheck.port(args="q,k,cos,sin,spec", batch=True)
    def port(q, k, cos, sin, spec):
        return tuple(np.stack([apply_tables(x, cos[0], sin[0], spec) for x in xs]) for xs in (q, k))

    findings = diagnose_port(port, model="smollm2-135m", max_tokens=128).findings
    assert [finding.id for finding in findings] == ["batch-positions"]


def test_a_port_for_the_models_head_counts_alone_is_told_to_declare_them():
    def port(q, k, positions, spec):
        assert (q.shape[1], k.shape[1]) == (9, 3)
        return correct(q, k, positions, spec)

    (finding,) = diagnose_port(port, model="smollm2-135m", max_tokens=128).findings
    assert finding.id == "head-count"
    assert "--heads model" in finding.fix
    assert not diagnose_port(port, model="smollm2-135m", max_tokens=128, heads="model").findings


@pytest.mark.parametrize("fault", ["off_by_one", "k_unrotated", "races"])
def test_every_failing_case_has_its_finding(fault):
    run = check(build(**{fault: {}}), select="width-", max_tokens=64)
    failing = [case for case in run.cases if case.verdict == "fault"]
    assert len(failing) > 1
    assert all(case.findings for case in failing)
    assert len({case.findings[0].id for case in failing}) == 1


@pytest.mark.parametrize("noise", [1e-3, 2e-2])
@pytest.mark.parametrize(
    ("fault", "id"),
    [
        ("theta_default", "theta-default"),
        ("pairing_swapped", "pairing"),
        ("table_clamped", "table-short"),
        ("stray", "scaling-stray"),
        ("only_k", "q-unrotated"),
    ],
)
def test_a_noisy_observation_still_gets_its_cause(fault, id, noise):
    ports = {
        "stray": lambda q, k, at, spec: correct(q, k, at, spec.replace(scaling=Yarn(4, 8192))),
        "only_k": lambda q, k, at, spec: (q, correct(q, k, at, spec)[1]),
    }
    positions = np.array([0, 1, 2, 3, 7, 19, 61, 257, 1021, 2500, 4099, 6000, 8191])
    draw = np.random.default_rng(0)
    x = draw.normal(size=(len(positions), 3, 64)).astype(np.float32)
    got = (ports.get(fault) or build(**{fault: {}}))(x, x, positions, SPEC)
    blurred = (x + draw.uniform(-noise, noise, x.shape) / 2).astype(np.float32)
    seen = Observation(
        spec=SPEC,
        positions=positions,
        before={"q": blurred, "k": blurred},
        after=dict(zip("qk", got, strict=True)),
        input_noise=noise,
    )
    (finding,) = diagnose([seen], ROUNDED).findings
    assert finding.id == id
    assert finding.effect.largest_percent > 10


def test_a_lost_theta_under_a_ggufs_stored_scaling_is_named():
    stages = Stages()
    stages.frequencies.append(lambda rates, _: rates * 50.0 ** (np.arange(32) / 32))
    (finding,) = diagnose_port(stages.port(), model="llama-3.2-1b", select="edges").findings
    assert finding.id == "theta-default"


@pytest.mark.parametrize(
    ("model", "scope"),
    [("internvl3-2b", {"max_position": 300}), ("qwen2.5-vl-7b", {"text_only": True})],
)
def test_probes_stay_in_the_users_scope(model, scope):
    calls = []

    def port(q, k, positions, spec):
        calls.append(positions.copy())
        return correct(q, k, positions, spec.replace(theta=spec.theta * 7))

    diagnosis = diagnose_port(port, model=model, select="edges", **scope)
    assert [finding.id for finding in diagnosis.findings] == ["theta"]
    assert diagnosis.measurements[0].recovered.frequencies
    assert all(at.max() < scope.get("max_position", np.inf) for at in calls)
    assert all((at == np.atleast_2d(at)[0]).all() for at in calls)


def test_a_fault_behind_a_declared_storage_format_gets_its_own_cause():
    def port(q, k, positions, spec):
        out_q, out_k = correct(q, k, positions, spec.replace(theta=1e4))
        return out_q, out_k.astype(ml_dtypes.float8_e4m3fn).astype(k.dtype)

    diagnosis = diagnose_port(port, model="smollm2-135m", select="unordered", stored_as="e4m3")
    assert [finding.id for finding in diagnosis.findings] == ["theta-default"]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("fault", "id"), [("token_index", "token-index"), ("first_row_positions", "batch-positions")]
)
def test_a_sequences_joined_calls_add_no_finding_to_misread_positions(fault, id):
    run = check(f"rope_ports.faulty:{fault}", model="smollm2-135m", search=0.01, skip="65537")
    assert any(case.name.startswith("serving-") and case.failed for case in run.cases)
    assert {finding.id for case in run.cases for finding in case.findings} == {id}
