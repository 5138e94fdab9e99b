"""Keys that were stored in 8 bits or fewer: the interval test, and noticing the format."""

from dataclasses import replace

import numpy as np
import pytest
from outputs import PLAIN, changed, exact, normal, observe, with_drift, with_gain
from quantisers import FLOAT8, quantised

import rope_ports
from rope_ports import production
from ropecheck.core.contract import ROUNDING, ULP
from ropecheck.judge import holds, is_rounding, judge
from ropecheck.judge.elements import worst_elements
from ropecheck.judge.quantised import quantised_format

pytestmark = pytest.mark.filterwarnings("error")
POSITIONS = np.arange(48) * 23
GROUPS = ["tensor", "head", "token", "token and head", "block"]
SCHEMES = [
    *(("e4m3", by) for by in (1, 4, 0.05, 0.005, "powers of two", *GROUPS)),
    *((form, by) for form in ("e4m3fnuz", "e5m2") for by in (1, "head", "block")),
    *(("int8", by) for by in (0.02, 0.1, *GROUPS)),
    ("q8_0", None),
    ("q4_0", None),
]


def stored(port, form, by, dtype="float32", spec=PLAIN, **options):
    def storing(q, k, positions, spec):
        return q, quantised(port(q, k, positions, spec)[1], form, by).astype(k.dtype)

    return replace(observe(storing, spec, POSITIONS, dtype, **options), stored_as=form)


@pytest.mark.parametrize(("form", "by"), SCHEMES)
def test_a_right_kernel_passes_and_a_slight_gain_fails(form, by):
    right = stored(rope_ports.port, form, by)
    assert judge(right, ULP).holds
    assert not is_rounding(replace(right, stored_as=None))
    assert not is_rounding(stored(with_gain(1.002), form, by, heads=4))


@pytest.mark.parametrize("form", [*FLOAT8, "int8", "q8_0", "q4_0"])
def test_another_formula_passes_and_a_slow_pair_3_percent_off_fails(form):
    assert is_rounding(stored(production.ggml_cpu, form, "head"))
    assert not is_rounding(stored(with_drift(16, 1.03), form, "head"))


@pytest.mark.parametrize(
    ("form", "by", "dtype"),
    [(*each, "bfloat16") for each in SCHEMES[::2]] + [(*each, "float16") for each in SCHEMES[1::2]],
)
def test_keys_may_be_read_back_in_16_bits(form, by, dtype):
    assert is_rounding(stored(production.transformers, form, by, dtype))
    wrong = stored(production.transformers, form, by, dtype, told=PLAIN.replace(theta=1.01e6))
    assert not is_rounding(wrong)


@pytest.mark.parametrize(("form", "by"), [*SCHEMES[::3], ("q8_0", None)])
def test_the_format_is_noticed(form, by):
    observation = replace(stored(exact, form, by), stored_as=None)
    found = quantised_format(observation)
    same_grid = {"e4m3fnuz": "e4m3", "int8": "q8_0"}
    assert found in (form, same_grid.get(form))
    assert is_rounding(replace(observation, stored_as=found))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_plain_outputs_do_not_look_quantised(dtype):
    assert quantised_format(observe(with_gain(1.1), dtype=dtype)) is None
    on_a_grid = quantised(normal(8, 2, PLAIN), "e4m3", 1).astype(dtype)
    assert quantised_format(observe(exact, positions=[0] * 8, x=on_a_grid)) is None


def test_one_code_that_is_a_step_off_is_the_worst_element():
    right = stored(exact, "int8", 0.1)
    found = judge(changed(right, (9, 1, 3), lambda y: y + np.float32(0.1)), ROUNDING)
    worst = worst_elements(found.leads)[0]
    assert (found.over, worst.token, worst.head, worst.channel) == (1, 9, 1, 3)


@pytest.mark.parametrize("form", ["e4m3", "int8", "q8_0", "q4_0"])
@pytest.mark.parametrize("spoil", [np.zeros_like, np.sign, lambda y: 1e-6 * np.sign(y), np.nan])
def test_no_scale_excuses_lost_keys(form, spoil):
    lost = changed(
        stored(exact, form, "tensor"), ..., spoil if callable(spoil) else lambda _: spoil
    )
    assert not is_rounding(lost)


def test_a_coarser_format_than_the_declared_one_fails_and_q_is_never_excused():
    assert not is_rounding(replace(stored(exact, "e5m2", 1), stored_as="e4m3"))
    keys = stored(exact, "e4m3", 1)
    assert not is_rounding(
        replace(keys, before={"q": keys.before["k"]}, after={"q": keys.after["k"]})
    )


def test_channels_that_do_not_rotate_are_stored_too():
    right = stored(exact, "q8_0", None, spec=PLAIN.replace(rotary_dim=32))
    assert judge(right, ROUNDING).holds
    assert judge(changed(right, (3, 0, slice(32, 64)), np.negative), ROUNDING).damaged


@pytest.mark.parametrize("form", FLOAT8)
def test_a_value_past_the_range_may_saturate_or_overflow(form):
    x = normal(len(POSITIONS), 2, PLAIN)
    x[5, 0, 0] = 1e6
    assert is_rounding(stored(exact, form, 1, x=x))
    with np.errstate(over="ignore"):
        cast = changed(observe(exact, PLAIN, POSITIONS, x=x), ..., lambda y: y.astype(FLOAT8[form]))
    assert is_rounding(replace(cast, stored_as=form))


def test_nan_in_one_token_may_spoil_that_tokens_scale_and_no_other():
    x = normal(len(POSITIONS), 2, PLAIN)
    x[5, 0, 0] = np.nan
    assert is_rounding(stored(exact, "int8", "token", x=x))
    assert not is_rounding(stored(exact, "int8", "tensor", x=x))


@pytest.mark.parametrize("form", ["e4m3", "q4_0"])
def test_where_the_angle_is_lost_a_stored_pair_must_still_keep_its_length(form):
    def far(port):
        observation = observe(port, PLAIN, 2**26 + np.arange(8))
        return replace(changed(observation, ..., lambda y: quantised(y, form, 1)), stored_as=form)

    assert holds(far(rope_ports.port), ULP)
    assert not is_rounding(far(with_gain(np.where(np.arange(32) == 0, 1.5, 1))))


def test_tiny_keys_may_be_lost_under_a_calibrated_scale():
    for size in (1e-4, 1e-6):
        x = normal(len(POSITIONS), 2, PLAIN) * np.float32(size)
        assert is_rounding(stored(exact, "e4m3", 0.05, x=x))


def test_the_references_own_distance_is_not_excused_by_the_format():
    right = stored(exact, "e4m3", 1)
    found = judge(right, ROUNDING, expected=right.after)
    assert (found.holds, found.reference.rounding > 1) == (True, True)
