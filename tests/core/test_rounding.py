"""Correct ports that round differently: never a fault, and always a contract that they hold."""

import shlex
from pathlib import Path

import drawn
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rope_ports
import ropecheck
from rope_ports import variants
from ropecheck import RopeSpec, reference
from ropecheck.cases.observation import Observation
from ropecheck.cases.recipe import Recipe
from ropecheck.core.contract import BUDGET
from ropecheck.core.profile import WORDS, Profile
from ropecheck.judge.verdict import holds
from ropecheck.reference import BEST_ISA
from ropecheck.reference.building import build_library

EXAMPLE = Path(__file__).parents[2] / "examples" / "c" / "rope.c"
# Every x86 CPU with AVX2 has FMA. On Arm it needs no flag.
WITH_FMA = "-O2 -ffp-contract=fast" + " -mfma" * (BEST_ISA > 0)


def verdicts(run):
    return {case.verdict for case in run.cases if case.status != "skip"}


def as_advised(port, run, **more):
    advice = run.advice
    return ropecheck.check(port, contract=str(advice.contract), reference=advice.reference, **more)


def with_profile(words):
    return lambda *arguments: reference.rotate(*arguments, Profile.parse(words))


@pytest.mark.parametrize(
    ("port", "profile"),
    [
        (variants.plain_float32, "rounded"),
        (variants.neg_pow, "rounded"),
        (variants.exp_log, "rounded"),
        (variants.float64, "rounded"),
        (variants.iterated, "iterated"),
        (variants.narrow, "narrow"),
        (variants.flushing, "ftz"),
        pytest.param(variants.torch_float32, "rounded", marks=pytest.mark.integration),
    ],
)
def test_a_correct_port_is_rounding_and_holds_the_budget(port, profile):
    run = ropecheck.check(port)
    assert (run.exit_status, verdicts(run)) == (1, {"match", "rounding"})
    assert as_advised(port, run).passed
    assert ropecheck.check(port, contract="budget", reference=profile).passed


def test_a_ratios_powers_are_not_put_down_to_a_fast_sine():
    settings = {"model": "qwen3-8b", "overrides": ["rope_theta=10000"], "max_tokens": 300}
    advice = ropecheck.check(with_profile("pow-ratio"), **settings).advice
    assert advice.reference == "pow-ratio"
    assert "--contract budget --reference pow-ratio" in advice.explanation


@pytest.mark.parametrize("port", [variants.iterated, variants.narrow, variants.flushing])
def test_a_wider_budget_is_never_granted_silently(port):
    run = ropecheck.check(port, contract="budget")
    assert (run.exit_status, verdicts(run)) == (1, {"match", "rounding"})


@settings(max_examples=300)
@given(drawn.cases(drawn.specs()), drawn.PROFILES)
def test_every_profile_is_within_its_budget(case, profile):
    got = reference.rotate(case.q, case.k, case.positions, case.spec, profile)
    assert holds(Observation.of(case, got), BUDGET, profile)


@given(
    drawn.cases(drawn.specs()),
    st.sampled_from([variants.plain_float32, variants.neg_pow, variants.exp_log, variants.float64]),
)
def test_correct_ports_are_within_the_budget_on_any_spec(case, port):
    assert holds(Observation.of(case, port(case.q, case.k, case.positions, case.spec)), BUDGET)


@pytest.mark.parametrize(
    "words",
    [
        *("neg-pow", "exp-log", "iterated", "iterated-freq", "f64-freq", "f64-angle", "f64"),
        *("fma", "fma-x1", "fma-cos", "fma-sin", "fma-y0-x0", "ftz", "narrow", "narrow-tables"),
        "neg-pow,fma-x1,ftz",
    ],
)
def test_a_port_is_matched_to_its_profile(words):
    advice = ropecheck.check(with_profile(words)).advice
    assert advice.flags == f"--contract ulp:4 --reference {words}"


def test_a_c_port_built_with_fma_is_matched_and_then_passes(cli, tmp_path):
    port = build_library(tmp_path / "fused.so", "cc", WITH_FMA, source=EXAMPLE)
    lines = cli("run", "--port", port, status=1).splitlines()
    assert "No fault was found" in " ".join(lines)
    (flags,) = [shlex.split(line) for line in lines if line.startswith("    --contract")]
    assert flags[:3] == ["--contract", "ulp:4", "--reference"]
    assert "fma" in flags[3]
    # The example takes only float32, and declines the other bundled cases.
    assert "PASS ulp:4" in cli("run", "--port", port, "--no-complete", *flags)


def test_the_reference_rebuilt_at_o3_gives_the_same_bits():
    run = ropecheck.check(cc="cc", cflags="-O3 -ffp-contract=off")
    assert (run.passed, run.max_ulp) == (True, 0)
    assert run.environment.flags == "-O3 -ffp-contract=off"
    assert "built by cc -O3" in run.reference


def test_the_reference_rebuilt_with_fma_differs_by_rounding():
    assert verdicts(ropecheck.check(cflags=WITH_FMA, select="plain-128")) == {"rounding"}


def test_a_users_own_c_is_the_reference():
    assert ropecheck.check(with_profile("libm"), reference=EXAMPLE, select="yarn").max_ulp == 0


def test_a_wrong_reference_is_blamed(tmp_path):
    wrong = tmp_path / "wrong.c"
    wrong.write_text(EXAMPLE.read_text().replace("2.0f * pair", "2.1f * pair"))
    run = ropecheck.check(reference=wrong, select="width-80")
    assert not run.passed
    assert "the reference is not" in run.cases[0].reason


def test_a_port_can_be_closer_to_the_truth_than_the_reference():
    (case,) = ropecheck.check(variants.float64, select="positions-million-normal").cases
    assert case.port_distance.pair_ulp < 2 < 1000 < case.reference_distance.pair_ulp


def test_pair_ulp_forgives_cancellation_but_not_another_frequency():
    options = {"select": "plain-128", "contract": "pair-ulp:2"}
    assert ropecheck.check(with_profile("fma"), **options).passed
    assert not ropecheck.check(with_profile("neg-pow"), **options).passed


def saved(tmp_path, name, case):
    path = tmp_path / f"{name}.safetensors"
    ropecheck.write_case(case, path)
    return path


def test_a_case_that_the_budget_cannot_check_is_skipped_and_never_passed(tmp_path):
    spec = RopeSpec(head_dim=4, rotary_dim=4)
    blind = saved(tmp_path, "blind", Recipe(name="", spec=spec, positions=(2**31 - 33,)).build())
    run = ropecheck.check(rope_ports.port, blind, contract="budget")
    assert (run.exit_status, run.cases[0].status) == (2, "skip")

    partly = Recipe(name="", spec=spec, positions=(1, 2**31 - 33)).build()
    (case,) = ropecheck.check("numpy", saved(tmp_path, "partly", partly), contract="budget").cases
    assert (case.status, case.unchecked, case.elements) == ("pass", 12, 24)

    def zeros(q, k, *_):
        return np.zeros_like(q), np.zeros_like(k)

    assert ropecheck.check(zeros, blind, contract="budget", diagnose=False).exit_status == 1


def test_every_word_names_a_profile_that_reads_back(cli):
    listed = cli("profiles")
    for word in WORDS:
        assert word in listed
        assert Profile.parse(str(Profile.parse(word))) == Profile.parse(word)
