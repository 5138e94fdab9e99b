"""What a canary makes of right and faulty engines, given as functions."""

import ml_dtypes
import numpy as np
import pytest
from canary_runs import audit, named, reasons
from numpy_engine import Engine

from ropecheck import InputError


def in_bfloat16(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


def in_steps_of(step):
    return lambda k: np.round(k / step) * step


def test_a_right_engine_passes_in_every_layer(gemma):
    run = audit(gemma, Engine(gemma))
    assert run.outcome == "PASS"
    assert {case.layer for case in run.cases} == set(range(6))
    assert "prefill only" in run.scope


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ({"theta": 1e4}, "theta-default"),
        ({"theta": 1.01e5}, "theta"),
        ({"slowed_by": 4}, "scaling-factor"),
        ({"interleaved": True}, "pairing"),
        ({"unrotated": "q"}, "q-unrotated"),
        ({"unrotated": "k"}, "k-unrotated"),
        ({"unrotated": "qk"}, "layer-unrotated"),
        ({"magnitude": 1.02}, "magnitude"),
        ({"positions": lambda p: np.minimum(p, 511)}, "table-short"),
        ({"positions": lambda p: p % 512}, "table-short"),
        ({"positions": lambda p: np.arange(512)[p]}, "table-short"),
        ({"positions": in_bfloat16}, "positions-narrow"),
        ({"theta": 1e4, "store": in_bfloat16}, "theta-default"),
    ],
)
def test_a_fault_is_named(llama, fault, finding):
    run = audit(llama, Engine(llama, **fault))
    assert (run.outcome, named(run)) == ("FAIL", {finding})


@pytest.mark.parametrize(("full_layers", "wrong"), [((), 5), ((2, 5), 2)])
def test_one_layer_of_the_wrong_type_is_named(gemma, full_layers, wrong):
    run = audit(gemma, Engine(gemma, full_layers=full_layers), 300)
    assert named(run) == {"layer-type"}
    assert {case.layer for case in run.cases if case.failed} == {wrong}


def test_a_short_table_shows_in_layers_with_a_window(gemma):
    engine = Engine(gemma, positions=lambda p: np.minimum(p, 511))
    assert named(audit(gemma, engine, layer_type="sliding_attention")) == {"table-short"}


def in_float32(positions, theta, pairs):
    return positions.astype(np.float32)[:, None] * (theta ** -(np.arange(pairs) / pairs)).astype(
        "f"
    )


def by_repeated_multiplication(positions, theta, pairs):
    """As ggml computes them."""
    steps = np.full((len(positions), pairs), np.float32(theta) ** np.float32(-1 / pairs))
    steps[:, 0] = positions
    return np.cumprod(steps, axis=1, dtype=np.float32)


@pytest.mark.parametrize("angles", [in_float32, by_repeated_multiplication])
def test_float32_angles_pass_far_out(canary_of, angles):
    far = canary_of("smollm2-135m", hidden_size=288, max_position_embeddings=1 << 17)
    assert audit(far, Engine(far, angles=angles), None).outcome == "PASS"


def test_a_constant_offset_changes_no_score_and_passes(llama):
    assert audit(llama, Engine(llama, positions=lambda p: p + 7)).outcome == "PASS"


def test_the_allowance_follows_the_engines_precision(llama):
    precise, coarse = (audit(llama, Engine(llama, store=s)) for s in (None, in_steps_of(1 / 8)))
    assert (precise.outcome, coarse.outcome) == ("PASS", "PASS")
    allowances = [float(run.scope[0].split()[-1]) for run in (precise, coarse)]
    assert allowances[0] < 0.002 < 0.02 < allowances[1]
    assert "too slow to read" in coarse.notes[0]
    assert "without the slowest pairs" in coarse.scope


def test_too_coarse_a_cache_neither_passes_nor_is_blamed_unless_the_fault_is_gross(llama):
    run = audit(llama, Engine(llama, store=in_steps_of(1)))
    assert run.outcome == "INCOMPLETE"
    assert "too coarse" in reasons(run)
    assert audit(llama, Engine(llama, store=in_steps_of(1), theta=1e4)).outcome == "FAIL"


def short_sine(share, tensors="qk"):
    return lambda angle, name: np.cos(angle) + 1j * np.sin(angle) * share ** (name in tensors)


def parabolas(angle, _):
    def sine(x):
        x = (x + np.pi) % (2 * np.pi) - np.pi
        return 4 / np.pi * x * (1 - abs(x) / np.pi)

    return sine(angle + np.pi / 2) + 1j * sine(angle)


def in_float8(x):
    return x.astype(ml_dtypes.float8_e4m3fn).astype(np.float32)


@pytest.mark.parametrize(
    ("table", "outcome"),
    [
        *((short_sine(share), "FAIL") for share in (0.8, 0.95, 0.995)),
        *((short_sine(0.95, tensors), "FAIL") for tensors in "qk"),
        (parabolas, "FAIL"),
        (lambda angle, _: in_float8(np.cos(angle)) + 1j * in_float8(np.sin(angle)), "INCOMPLETE"),
        (lambda angle, _: in_bfloat16(np.cos(angle)) + 1j * in_bfloat16(np.sin(angle)), "PASS"),
    ],
)
def test_a_wrong_sine_does_not_widen_its_own_allowance(llama, table, outcome):
    assert audit(llama, Engine(llama, table=table), diagnose=False).outcome == outcome


def test_a_short_sine_fails_in_a_model_of_several_layers(gemma):
    engine = Engine(gemma, table=short_sine(0.98), store=in_bfloat16)
    assert audit(gemma, engine, 300, diagnose=False).outcome == "FAIL"


def test_a_float8_cache_is_noise(llama):
    assert audit(llama, Engine(llama, store=in_float8)).outcome == "PASS"


def test_one_pair_of_the_wrong_length_is_not_taken_for_noise(llama):
    def lengthened(k):
        k[..., [3, 35]] *= 1.05
        return k

    assert audit(llama, Engine(llama, store=lengthened)).outcome == "FAIL"


def test_many_pairs_of_the_wrong_length_do_not_pass_as_noise(llama):
    def lengthened(k):
        k[..., [*range(12), *range(32, 44)]] *= 1.02
        return k

    run = audit(llama, Engine(llama, store=lengthened))
    assert run.outcome == "INCOMPLETE"
    assert "differ in length" in reasons(run)


@pytest.mark.parametrize(
    "given", [{"pairing": "interleaved"}, {"overrides": "pairing=interleaved"}]
)
def test_a_pairing_cannot_be_declared(llama, given):
    with pytest.raises(InputError, match="leave them out"):
        audit(llama, Engine(llama), **given)


def test_logits_that_are_not_finite_past_a_position_fail(llama):
    engine = Engine(llama, positions=lambda p: np.where(p < 512, p, np.nan))
    assert audit(llama, engine).outcome == "FAIL"


@pytest.mark.parametrize("kept", [np.s_[-512:], np.s_[:512]])
def test_an_engine_that_cuts_the_prompt_is_not_blamed(llama, kept):
    engine = Engine(llama)
    run = audit(llama, lambda tokens: engine(tokens[kept]))
    assert run.outcome == "INCOMPLETE"
    assert "cut" in reasons(run)


def test_running_out_of_memory_leaves_the_audit_incomplete(llama):
    engine = Engine(llama)

    def limited(tokens):
        if len(tokens) > 300:
            raise MemoryError("no room")
        return engine(tokens)

    run = audit(llama, limited)
    assert run.outcome == "INCOMPLETE"
    (flags,) = {case.scope_flags for case in run.cases} - {None}
    assert audit(llama, limited, int(flags.split()[1])).outcome == "PASS"


def test_the_canary_of_another_model_is_not_blamed(llama, canary_of):
    other = canary_of("smollm2-135m", rope_theta=10000)
    with pytest.raises(InputError, match="another model"):
        audit(llama, Engine(other))


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "returned a NoneType"),
        (np.zeros(49152), "another model"),
        (np.zeros((2, 2, 2, 2)), "shape"),
        (np.zeros(448, int), "floating-point"),
    ],
)
def test_a_function_that_returns_something_else_gets_a_message(llama, returned, message):
    with pytest.raises(InputError, match=message):
        audit(llama, lambda tokens: returned)
