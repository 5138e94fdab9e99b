"""Every command and assertion reaches the same verdict on the same outputs."""

from pathlib import Path

import numpy as np
import pytest

import rope_ports
import ropecheck
from rope_ports import production
from ropecheck import RopeSpec, assert_rope_close
from ropecheck.core.layouts import to_layout
from ropecheck.reference.building import build_library

EXAMPLE = Path(__file__).parents[2] / "examples" / "c" / "rope.c"
MODEL = {"model": "llama-2-7b", "overrides": ["head_dim=64", "max_position_embeddings=1024"]}


def wrong_theta(q, k, positions, spec):
    return rope_ports.port(q, k, positions, spec.replace(theta=5 * spec.theta))


def too_long(q, k, positions, spec):
    wide = rope_ports.port(q.astype(np.float32), k.astype(np.float32), positions, spec)
    return [(x * np.float32(1.003)).astype(q.dtype) for x in wide]


def gravest(run):
    return max(
        (case.verdict for case in run.cases if case.verdict),
        key=["match", "rounding", "fault"].index,
    )


def verdicts(port, tmp_path, dtype="float32", contract="ulp:4", **more):
    options = {"dtype": dtype, "contract": contract, **MODEL, **more}
    (spec,) = ropecheck.load_model(MODEL["model"], overrides=MODEL["overrides"]).specs
    x = np.random.default_rng(0).standard_normal((1024, 2, 64), np.float32).astype(dtype)
    positions = np.arange(1024)
    out_q, out_k = port(x, x, positions, spec)
    try:
        assert_rope_close(out_q, out_k, x, x, positions, spec, contract, **more)
        asserted = "match"
    except AssertionError as failure:
        asserted = "fault" if "(fault)" in str(failure) else "rounding"
    return {
        "run": gravest(ropecheck.check(port, max_tokens=300, **options)),
        "diagnose": ropecheck.diagnose_port(port, max_tokens=300, **options).verdict,
        "sweep": gravest(ropecheck.sweep_model(port=port, save=tmp_path, **options)),
        "judge": gravest(ropecheck.judge_tensors(x, out_k, positions, **options)),
        "assert": asserted,
    }


@pytest.mark.parametrize(
    ("port", "options", "verdict"),
    [
        (rope_ports.port, {}, "match"),
        (production.flashinfer, {}, "rounding"),
        (production.flashinfer, {"contract": "rounding"}, "match"),
        (production.transformers, {"dtype": "bfloat16"}, "rounding"),
        (wrong_theta, {}, "fault"),
        (too_long, {"dtype": "bfloat16", "contract": "rounding"}, "fault"),
    ],
)
def test_all_agree(tmp_path, port, options, verdict):
    found = verdicts(port, tmp_path, **options)
    assert found == dict.fromkeys(found, verdict)


def test_all_blame_a_wrong_reference(tmp_path):
    wrong = tmp_path / "wrong.c"
    wrong.write_text(EXAMPLE.read_text().replace("2.0f * pair", "2.1f * pair"))
    library = build_library(tmp_path / "wrong.so", "cc", "-O1", source=wrong)
    found = verdicts(rope_ports.port, tmp_path, reference=str(library))
    assert found == dict.fromkeys(found, "fault")
    diagnosis = ropecheck.diagnose_port(select="width-80", reference=library)
    assert (diagnosis.findings, diagnosis.exit_status) == ((), 1)
    assert "The reference has a fault" in diagnosis.notes[-1]
    assert {case.blame for case in ropecheck.check(select="width-80", reference=library).cases} == {
        "reference"
    }


def test_a_bias_fails_a_run_whose_every_element_holds_the_contract():
    run = ropecheck.check(
        too_long, dtype="bfloat16", contract="pair-ulp:4", max_tokens=300, **MODEL
    )
    assert (run.passed, run.advice) == (False, None)
    biased = [case for case in run.cases if case.failed]
    assert biased
    assert all("% too long" in case.reason and not case.over for case in biased)
    assert "magnitude" in {finding.id for case in biased for finding in case.findings}


@pytest.mark.parametrize("contract", ["ulp:4", "pair-ulp", "budget", "rounding"])
@pytest.mark.parametrize(
    ("value", "position", "why"),
    [(1, 0, "every position is 0"), (0, 5, "all zero"), (np.nan, 5, "all NaN")],
)
def test_a_port_that_does_nothing_does_not_pass_where_nothing_turns(contract, value, position, why):
    (spec,) = ropecheck.load_model(MODEL["model"], overrides=MODEL["overrides"]).specs
    x, positions = np.full((4, 2, 64), value, np.float32), np.full(4, position)
    with pytest.raises(AssertionError, match=why):
        assert_rope_close(x.copy(), x.copy(), x, x, positions, spec, contract)
    run = ropecheck.judge_tensors(x, x.copy(), positions, contract=contract, **MODEL)
    assert (run.passed, run.exit_status, run.cases[0].out_of_scope) == (False, 2, False)


@pytest.mark.parametrize("layout", ["thd", "bthd", "bhtd", "flat"])
def test_the_assertion_takes_any_layout_and_names_a_wrong_theta(layout):
    spec = RopeSpec(head_dim=32, rotary_dim=32, theta=1e5)
    x = np.random.default_rng(0).standard_normal((2, 12, 3, 32), np.float32)
    positions = np.array([np.arange(12), 500 + np.arange(12)])
    if layout in ("thd", "flat"):
        x, positions = x.reshape(24, 3, 32), positions.reshape(24)

    def check(port):
        outputs = port(x.reshape(24, 3, 32), x.reshape(24, 3, 32), positions.reshape(24), spec)
        arrays = (to_layout(each.reshape(x.shape), layout) for each in (*outputs, x, x))
        assert_rope_close(*arrays, positions, spec, layout=layout)

    check(rope_ports.port)
    with pytest.raises(AssertionError, match=r"finding: .*theta 500000"):
        check(wrong_theta)


def test_advice_holds_with_the_users_own_reference(tmp_path):
    library = build_library(tmp_path / "own.so", "cc", "-O1", source=EXAMPLE)
    options = {"select": "width-80", "reference": library}
    advice = ropecheck.check(production.flashinfer, **options).advice
    assert advice.flags == "--contract rounding"
    assert ropecheck.check(production.flashinfer, contract="rounding", **options).passed
