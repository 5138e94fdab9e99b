"""Honest arithmetic stays inside the budget of its profile, and other arithmetic does not."""

import drawn
import numpy as np
import pytest
from hypothesis import given
from scored import PLAIN, POSITIONS, WEIGHTS, YARN, call_of, score

from rope_ports import variants
from rope_ports.core import F32
from rope_ports.frequencies import inv_freq
from rope_ports.numpy_port import apply_tables
from ropecheck import compare, oracle, reference
from ropecheck.core.arrays import bits
from ropecheck.core.profile import Profile
from ropecheck.core.spec import Norm, QueryScale
from ropecheck.reference import Plan


@given(drawn.calls(), drawn.PROFILES)
def test_the_reference_holds_the_budget_of_its_own_profile(call, profile):
    assert score(call, reference.rotate(*call, profile), profile) <= 1


@pytest.mark.parametrize(
    ("port", "word", "without", "call"),
    [
        (variants.fast_sine, "fast-sine", "rounded", call_of(PLAIN)),
        (variants.pow_ratio, "pow-ratio", "rounded", call_of(PLAIN.replace(theta=1200))),
        (variants.flushing, "ftz", "narrow", call_of(PLAIN, "float16", 1e-3)),
        (variants.narrow_mscale, "narrow-mscale", "narrow", call_of(YARN, "bfloat16")),
        (variants.truncating, "truncate", "rounded", call_of(PLAIN, "bfloat16")),
        (variants.truncating, "truncate", "rounded", call_of(PLAIN, "float16")),
    ],
)
def test_a_wider_budget_takes_its_word(port, word, without, call):
    outputs = port(*call)
    assert score(call, outputs, Profile.parse(word)) <= 1
    assert score(call, outputs, Profile.parse(without)) > 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    ("port", "word", "spec"),
    [
        (variants.pow_ratio, "pow-ratio", PLAIN),
        (variants.narrow_mscale, "narrow-mscale", YARN),
        (variants.truncating, "truncate", YARN),
    ],
)
@pytest.mark.parametrize("size", [1, 1e-4])
def test_a_word_gives_the_bits_of_the_arithmetic_that_it_names(port, word, spec, dtype, size):
    call = call_of(spec, dtype, size)
    assert compare(port(*call)[0], reference.rotate(*call, Profile.parse(word))[0]).max == 0


def test_only_ftz_narrow_flushes_the_subnormals_of_float16():
    call = call_of(PLAIN, "float16", 1e-4)
    kept, under_ftz, flushed = (
        reference.rotate(*call, Profile.parse(word))[0] for word in ("rounded", "ftz", "ftz-narrow")
    )
    assert compare(under_ftz, kept).max == 0
    assert np.abs(kept[kept != 0]).min() < 2.0**-14 <= np.abs(flushed[flushed != 0]).min()


def test_step_ulps_moves_the_ratio_of_pow_ratio():
    low, high = (Plan(PLAIN, Profile(frequency="pow-ratio", step_ulps=n)).inv_freq for n in (0, 1))
    assert bits(high)[1] - bits(low)[1] == 1
    assert high == pytest.approx(float(high[1]) ** np.arange(64), rel=2.0**-24, abs=0)


def in_tf32(x):
    return ((bits(x) + (1 << 12)) >> 13 << 13).view(F32)


@pytest.mark.parametrize(
    ("of_input", "of_table", "least", "most"),
    [
        (np.asarray, lambda table: table + F32(2.0**-21), 0, 1),
        (np.asarray, lambda table: np.round(table * 2**10) / 2**10, 100, np.inf),
        (in_tf32, in_tf32, 100, np.inf),
    ],
    ids=["as documented", "good to 2^-11", "tf32"],
)
def test_fast_sine_admits_a_gpus_sine_and_nothing_coarse(of_input, of_table, least, most):
    call = call_of(PLAIN)
    # The product is truncated, which is the worst that hardware does.
    exact = (POSITIONS[:, None].astype(F32) * inv_freq(PLAIN)).astype(float) * F32(0.5 / np.pi)
    turns = (bits(exact) >> 29 << 29).view(float)
    tables = [of_table(wave(turns * 2 * np.pi).astype(F32)) for wave in (np.cos, np.sin)]
    outputs = [apply_tables(of_input(x), *tables, PLAIN) for x in (call.q, call.k)]
    assert least < score(call, outputs, Profile.parse("fast-sine")) <= most


def test_a_wrong_theta_does_not_hide_behind_a_fast_sine():
    call = call_of(PLAIN)
    outputs = variants.fast_sine(*call._replace(spec=PLAIN.replace(theta=10000.1)))
    assert score(call, outputs, Profile.parse("fast-sine")) > 2


def test_a_shift_may_divide_the_magnitude_out_but_not_keep_it():
    call, profile = call_of(YARN.replace(op="shift"), "bfloat16"), Profile.parse("narrow")
    plan = Plan(YARN)
    cos, sin = (table.astype(call.q.dtype) for table in plan.tables(POSITIONS))
    unit = [(table / F32(plan.mscale)).astype(call.q.dtype) for table in (cos, sin)]
    assert score(call, [apply_tables(x, *unit, YARN) for x in call[:2]], profile) <= 1
    assert score(call, [apply_tables(x, cos, sin, YARN) for x in call[:2]], profile) > 10


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "mistake",
    [
        {"norm": Norm("after", 1e-6, *WEIGHTS)},
        {"norm": Norm("before", 1e-5, *WEIGHTS)},
        {"norm": Norm("before", 1e-6, WEIGHTS[0], (1,) * 128)},
        {"query_scale": None},
        {"query_scale": QueryScale(0.1, 16, offset=1)},
    ],
)
def test_a_mistake_in_what_is_fused_is_outside_the_budget(mistake, dtype):
    spec = PLAIN.replace(norm=Norm("before", 1e-6, *WEIGHTS), query_scale=QueryScale(0.1, 16))
    call = call_of(spec, dtype, 1e-3)
    assert score(call, reference.rotate(*call)) <= 1
    assert score(call, reference.rotate(*call._replace(spec=spec.replace(**mistake)))) > 2


def test_the_budget_of_a_fused_operation_checks_every_element_of_ordinary_input():
    spec = YARN.replace(norm=Norm("after", 1e-6, *WEIGHTS), query_scale=QueryScale(0.1, 16))
    call, profile = call_of(spec, "bfloat16"), Profile.parse("narrow-mscale,ftz,fast-sine")
    assert np.isfinite(oracle.output_bound(spec, "q", call.q, POSITIONS, profile)).all()
