"""General causes in which scaling applies: one that the model lacks, or two tables in one call."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from ropecheck import oracle
from ropecheck.core.errors import InputError
from ropecheck.core.scalings import Llama3, LongRope, Yarn
from ropecheck.diagnose.findings.scalings import LONGROPE_MIXED, SCALING_STRAY
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import DIGIT_COST, Cause, cause, on_spec, roundest, setting
from ropecheck.diagnose.measure.table import Table
from ropecheck.diagnose.search.fitting import fit_slowest_divisors
from ropecheck.oracle.frequencies import is_extended

_USUAL_LENGTHS = tuple(2**power for power in range(9, 19))
# No scaling in use has a smaller factor.
_MIN_FACTOR = 1.05


def propose_stray_scalings(behaviour: Behaviour, table: Table) -> Iterator[Cause]:
    """YaRN or Llama 3's scaling, in place of the model's or on top of it."""
    model = behaviour.model
    if model.exponents is not None or table.misfits(behaviour).any(axis=0).sum() < 3:
        return
    bases = {"; the model has no scaling": behaviour}
    if model.scaling is not None:
        bases = {
            f" on top of the model's {model.scaling.kind} scaling": behaviour,
            f" in place of the model's {model.scaling.kind} scaling": behaviour.on(scaling=None),
        }
    for where, base in bases.items():
        for factor, digits in _fit_factors(base, table):
            for scaling, cost in _scalings(factor, model.max_position):
                if base.spec.scaling is None and type(scaling) is type(model.scaling):
                    continue  # that is a wrong parameter
                change = on_spec(scaling=scaling)
                if base.spec.scaling is not None:
                    change = partial(_on_top, scaling)
                message = f"applies {_in_words(scaling)}{where}"
                named = cause(SCALING_STRAY, message, change, cost + DIGIT_COST * digits)
                yield named.only_like(model, lambda spec: (spec.scaling, spec.max_position))


def _fit_factors(base: Behaviour, table: Table) -> list[tuple[float, int]]:
    """From the slowest pair, and from the magnitude, which YaRN sets to 1 + 0.1·ln(factor)."""
    fits = fit_slowest_divisors(base, table)
    growth = 10 * ((table.magnitude or base.m) / base.m - 1)
    if 40 * table.noise < growth < 10:
        fits.append(roundest(math.exp(growth), 10 * table.noise))
    return [each for each in dict.fromkeys(fits) if each[0] >= _MIN_FACTOR]


def _scalings(factor: float, context: int | None) -> Iterator[tuple[Yarn | Llama3, float]]:
    """Each with its cost. Engines take the original length from the context unless it is given."""
    likely = [context, round(context / factor)] if context else []
    for length in dict.fromkeys([*likely, *_USUAL_LENGTHS]):
        cost = 1.2 if length in likely else 1.3
        with suppress(InputError):
            yield Yarn(factor, length), cost
            yield Yarn(factor, length, attention_factor=1.0), cost + 0.2
            yield Llama3(factor, length), cost + 0.2 * (length != 8192)


def _in_words(scaling: Yarn | Llama3) -> str:
    name = "YaRN" if isinstance(scaling, Yarn) else "Llama 3's scaling"
    plain = ", without its magnitude" if getattr(scaling, "attention_factor", None) else ""
    return (
        f"{name} (factor {scaling.factor:g}, with the ramp of an original length of "
        f"{scaling.original_max_position}{plain})"
    )


def _on_top(scaling: Yarn | Llama3, behaviour: Behaviour) -> Behaviour:
    plain = behaviour.spec.replace(scaling=None)
    scaled = plain.replace(scaling=scaling)
    multiples = oracle.frequencies(scaled) / oracle.frequencies(plain)
    return behaviour.replace(
        multiples=tuple(multiples.tolist()), magnitude=behaviour.m * oracle.magnitude(scaled)
    )


def propose_mixed_tables(behaviour: Behaviour, table: Table) -> Iterator[Cause]:
    """The earlier tokens of a long sequence still have LongRoPE's short factors."""
    scaling = behaviour.spec.scaling
    if not isinstance(scaling, LongRope) or not is_extended(behaviour.spec):
        return
    wrong, original = table.positions[table.misfits(behaviour)], scaling.original_max_position
    if not wrong.size or wrong.max() == table.positions[table.known].max():
        return
    for limit, cost in ((original, 1.2), (int(np.max(wrong)) + 1, 1.6)):
        message = (
            f"mixes LongRoPE's two tables: in a sequence of {behaviour.spec.seq_len} tokens, the "
            f"positions up to {limit - 1} have the short factors, and later ones the long factors"
        )
        named = cause(LONGROPE_MIXED, message, setting(short_below=limit), cost)
        yield named.only_like(behaviour.model, lambda spec: spec.scaling)
