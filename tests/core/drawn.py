"""Hypothesis strategies for specs and cases."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from ropecheck.cases.recipe import Recipe
from ropecheck.core.profile import CHOICES, Profile
from ropecheck.core.scalings import DynamicNTK, Linear, Llama3, LongRope, Proportional, Yarn
from ropecheck.core.spec import Norm, QueryScale, RopeSpec

PAIRINGS = st.sampled_from(["half", "interleaved"])
DTYPES = st.sampled_from(["float32", "float16", "bfloat16"])
INPUTS = st.sampled_from(["normal", "wide", "basis", "cancel", "subnormal", "nonfinite"])
PROFILES = st.builds(Profile, **{name: st.sampled_from(of) for name, of in CHOICES.items()})
THETAS = st.sampled_from([1e4, 5e4, 150000.0, 5e5, 1e6, 1e7]) | st.floats(1e3, 1e8)
_FACTORS = st.sampled_from([1.0, 2.0, 6.0, 8.0, 40.0]) | st.floats(1, 128)
_LENGTHS = st.sampled_from([2048, 4096, 32768]) | st.integers(64, 200_000)
_MSCALES = st.none() | st.floats(0.5, 2)


def _scalings(pairs):
    table = st.lists(st.floats(1, 64), min_size=pairs, max_size=pairs).map(tuple)
    return st.one_of(
        st.none(),
        st.builds(Linear, _FACTORS),
        st.builds(DynamicNTK, _FACTORS, _LENGTHS),
        st.builds(
            *(Yarn, _FACTORS, _LENGTHS, st.floats(8, 64), st.floats(0.5, 2)),
            *(_MSCALES, _MSCALES, _MSCALES, st.booleans()),
            st.sampled_from(["published", "scaled-base"]),
        ),
        st.builds(Llama3, _FACTORS, _LENGTHS, st.just(1.0), st.sampled_from([1.0, 4.0, 7.5])),
        st.builds(LongRope, table, table, _LENGTHS, _FACTORS, *[_MSCALES] * 3),
        st.builds(Proportional, st.sampled_from([0.25, 0.5, 1.0]), _FACTORS),
    )


@st.composite
def specs(draw, plain_layout=False):
    """With `plain_layout` there are no axes, and results stay in their own channels."""
    pairs = draw(st.sampled_from([1, 3, 8, 10, 32, 40, 48, 64]))
    before, after = draw(st.sampled_from([(0, 0), (0, 0), (0, 5), (7, 0), (2, 2)]))
    axes = st.lists(st.integers(0, 2), min_size=pairs, max_size=pairs).map(tuple)
    return RopeSpec(
        head_dim=before + 2 * pairs + after,
        rotary_dim=2 * pairs,
        rotary_offset=before,
        pairing=draw(PAIRINGS),
        output_pairing=None if plain_layout else draw(st.none() | PAIRINGS),
        direction=draw(st.sampled_from([1, 1, -1])),
        theta=draw(THETAS),
        scaling=draw(_scalings(pairs)),
        seq_len=draw(st.integers(1, 400_000)),
        axes=None if plain_layout else draw(st.none() | st.none() | axes),
    )


@st.composite
def operations(draw):
    """Specs that may also have exponents, another operation, a norm and a query scale."""
    spec = draw(specs())
    if not isinstance(spec.scaling, DynamicNTK | Yarn | Llama3) and draw(st.booleans()):
        random = np.random.default_rng(draw(st.integers(0, 99)))
        ladders = np.arange(spec.pairs) % 4 / 4, random.uniform(-0.1, 1, spec.pairs)
        spec = spec.replace(exponents=tuple(draw(st.sampled_from(ladders)).tolist()))
    op = draw(st.sampled_from(["forward", "forward", "backward", "shift"]))
    order = draw(st.sampled_from([None, "before", "after"])) if op == "forward" else None
    if order:
        weights = np.random.default_rng(0).integers(-16, 200, (2, spec.head_dim)) / 64
        eps = draw(st.sampled_from([1e-6, 1e-5, 0.5]))
        spec = spec.replace(norm=Norm(order, eps, *map(tuple, weights.tolist())))
    if op != "shift" and spec.axes is None:
        scales = st.builds(QueryScale, st.floats(0, 1), _LENGTHS, st.integers(0, 1))
        spec = spec.replace(query_scale=draw(st.none() | scales))
    return spec.replace(op=op)


class Call(NamedTuple):
    q: np.ndarray
    k: np.ndarray
    positions: np.ndarray
    spec: RopeSpec


@st.composite
def calls(draw, inputs=INPUTS, dtypes=DTYPES, reach=2**31 - 1):
    """A port's arguments for one of `operations`, at whole or fractional positions."""
    spec = draw(operations())
    plain = spec.replace(op="forward", norm=None, query_scale=None, exponents=None)
    case = draw(cases(st.just(plain), inputs, dtypes, reach))
    at = case.positions
    if draw(st.sampled_from([False, False, True])):
        at = (at / 7).astype(np.float32)
    return Call(case.q, case.k, at, spec)


def positions(reach):
    return st.lists(st.integers(-reach, reach) | st.integers(0, 4096), min_size=1, max_size=6)


def cases(specs, inputs=INPUTS, dtypes=DTYPES, reach=2**31 - 1):
    recipes = st.builds(
        Recipe,
        name=st.just("drawn"),
        spec=specs,
        positions=positions(reach).map(tuple),
        inputs=inputs,
        dtype=dtypes,
        q_heads=st.integers(1, 3),
        seed=st.integers(0, 99),
    )
    return recipes.map(Recipe.build)
