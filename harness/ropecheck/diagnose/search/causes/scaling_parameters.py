"""General causes in the model's own scaling: any of its parameters, fitted to the measured rates.

A fitted value must be tested by more than it was fitted to. Either more pairs depend on it than
there are values, or it is far rounder than the precision of the measurement would make by chance.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ropecheck import oracle
from ropecheck.core.arrays import Floats
from ropecheck.core.errors import InputError
from ropecheck.core.scalings import Llama3, LongRope, Proportional, Scaling, Yarn
from ropecheck.diagnose.describe.formulas import STEP_WIDTH, scaling_formula, yarn_ramp
from ropecheck.diagnose.findings import FindingKind
from ropecheck.diagnose.findings.scalings import (
    SCALING_BLEND,
    SCALING_FACTOR,
    SCALING_PARAMETER,
    SCALING_RAMP,
)
from ropecheck.diagnose.findings.theta import THETA, THETA_DEFAULT
from ropecheck.diagnose.findings.yarn import YARN_RAMP_EMPTY
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import DIGIT_COST, Cause, Modification, cause, setting
from ropecheck.diagnose.measure.table import Table
from ropecheck.diagnose.search.causes.frequency import USUAL_THETA, on_scaling
from ropecheck.diagnose.search.causes.scalings import with_ramp_ends
from ropecheck.diagnose.search.fitting import fit_thetas
from ropecheck.diagnose.search.ramp_fitting import Estimate, Ramp, measured_rates
from ropecheck.oracle.frequencies import is_extended


def propose_parameters(behaviour: Behaviour, table: Table) -> Iterator[Cause]:
    spec, scaling = behaviour.spec, behaviour.spec.scaling
    if behaviour.multiples is not None or scaling != behaviour.model.scaling:
        return
    causes: list[Cause] = []
    with suppress(InputError):
        if isinstance(scaling, Proportional):
            causes += _propose_fraction(behaviour, scaling, table)
        elif isinstance(scaling, LongRope):
            causes += _propose_divisors(behaviour, scaling, table)
        elif isinstance(scaling, Yarn | Llama3) and scaling.factor != 1:
            ramp = Ramp.measure(behaviour, table)
            causes += _propose_thetas(behaviour, table)
            causes += _propose_blends(behaviour, scaling, ramp)
            causes += _propose_missing_clamps(behaviour, scaling, ramp)
            if isinstance(scaling, Yarn):
                causes += _propose_yarn_ramps(behaviour, scaling, ramp)
                causes += _propose_empty_ramp(behaviour, scaling)
            else:
                causes += _propose_llama3_ramps(behaviour, scaling, ramp)
    for each in causes:
        yield each.only_like(spec, lambda other: (other.scaling, other.theta, other.rotary_dim))


def _named(
    behaviour: Behaviour, kind: FindingKind, message: str, change: Modification, cost: float
) -> Cause:
    return cause(kind, message, change, cost, fix=f"{kind.fix} {scaling_formula(behaviour.model)}")


def _with_fields(scaling: Scaling, **fields: Any) -> Modification:
    return on_scaling(type(scaling), lambda *_: fields)


def _with_shares(behaviour: Behaviour, ramp: Ramp, shares: Floats) -> Modification:
    """For a ramp that no valid parameters give. `shares` is how far along it each pair lies."""
    kept = 1 - shares if isinstance(behaviour.spec.scaling, Yarn) else shares
    used = kept * ramp.plain + (1 - kept) * ramp.slow
    return setting(multiples=tuple((used / oracle.frequencies(behaviour.spec)).tolist()))


def _propose_missing_clamps(
    behaviour: Behaviour, scaling: Yarn | Llama3, ramp: Ramp
) -> Iterator[Cause]:
    if isinstance(scaling, Yarn):
        start, end = yarn_ramp(behaviour.spec, scaling)
    else:
        start, end = scaling.low_freq_factor, scaling.high_freq_factor
    clamps = {"at 0": (-np.inf, 1), "at 1": (0, np.inf), "at 0 or at 1": (-np.inf, np.inf)}
    for where, bounds in clamps.items():
        change = _with_shares(behaviour, ramp, np.clip((ramp.x - start) / (end - start), *bounds))
        message = f"does not clamp the ramp of its {scaling.kind} scaling {where}"
        yield _named(behaviour, SCALING_RAMP, message, change, 1.3 + 0.2 * ("or" in where))


def _parameter(behaviour: Behaviour, field: str, value: float, digits: int) -> Cause:
    scaling = behaviour.spec.scaling
    assert scaling is not None
    key = f"{field}_embeddings" if field == "original_max_position" else field
    message = f"uses {key} {value:.8g}; the model has {getattr(scaling, field):.8g}"
    change = _with_fields(scaling, **{field: value})
    kind = SCALING_FACTOR if field == "factor" else SCALING_PARAMETER
    return _named(behaviour, kind, message, change, 1.2 + DIGIT_COST * digits)


def _propose_fraction(behaviour: Behaviour, scaling: Proportional, table: Table) -> Iterator[Cause]:
    (rates, error), spec = measured_rates(behaviour, table), behaviour.spec
    turning = int(np.flatnonzero(np.abs(rates) > error).max(initial=-1)) + 1
    message = (
        f"turns {turning} of the {spec.pairs} pairs; the model's partial_rotary_factor of "
        f"{scaling.fraction:g} gives {scaling.turning_pairs(spec.rotary_dim)}"
    )
    change = _with_fields(scaling, fraction=min((turning + 0.5) / spec.pairs, 1))
    yield _named(behaviour, SCALING_PARAMETER, message, change, 1.3)


def _propose_divisors(behaviour: Behaviour, scaling: LongRope, table: Table) -> Iterator[Cause]:
    """One wrong entry of the list in use, or a list that multiplies."""
    field = "long_factor" if is_extended(behaviour.spec) else "short_factor"
    right = np.array(getattr(scaling, field))
    inverted = _with_fields(scaling, **{field: tuple((1 / right).tolist())})
    message = f"multiplies the frequencies by {field}, where it should divide them"
    yield _named(behaviour, SCALING_PARAMETER, message, inverted, 1.3)
    wrong = np.flatnonzero(table.misfits(behaviour).any(axis=0)).tolist()
    if len(wrong) != 1 or len(right) < 4:
        return
    (pair,), (rates, error) = wrong, measured_rates(behaviour, table)
    used = right[pair] * abs(behaviour.rates()[0][pair] / rates[pair])
    for value, digits in Estimate(used, used * abs(error[pair] / rates[pair])).values(spare=0):
        entries = (*right[:pair].tolist(), value, *right[pair + 1 :].tolist())
        message = f"uses {value:.8g} for {field}[{pair}]; the model has {right[pair]:.8g}"
        change = _with_fields(scaling, **{field: entries})
        yield _named(behaviour, SCALING_PARAMETER, message, change, 1.2 + DIGIT_COST * digits)


def _propose_llama3_ramps(behaviour: Behaviour, scaling: Llama3, ramp: Ramp) -> Iterator[Cause]:
    low, high = scaling.low_freq_factor, scaling.high_freq_factor
    due = f"the model has {low:g} and {high:g}"
    if step := ramp.step():
        at = math.sqrt(step[0] * step[1])
        first = int(np.count_nonzero(ramp.x > at))
        message = (
            f"has no smooth band in Llama 3's scaling: it slows the pairs from {first} on in full, "
            f"and the others not at all. For low_freq_factor and high_freq_factor {due}"
        )
        change = _with_fields(scaling, low_freq_factor=at, high_freq_factor=at)
        yield _named(behaviour, SCALING_RAMP, message, change, 1.5)
        return
    spare = len(ramp.inside) - 1
    for field, estimate in (
        ("high_freq_factor", ramp.end_given(low)),
        ("low_freq_factor", ramp.start_given(high)),
    ):
        for value, digits in estimate.values(spare):
            yield _parameter(behaviour, field, value, digits)
    stretch = ramp.stretch_given(low, high)
    length = Estimate(*(each * scaling.original_max_position for each in stretch))
    for value, digits in length.values(spare, whole=True):
        yield _parameter(behaviour, "original_max_position", round(value), digits)
    for (start, end), digits in ramp.both_ends():
        message = f"uses low_freq_factor {start:.8g} and high_freq_factor {end:.8g}; {due}"
        change = _with_fields(scaling, low_freq_factor=start, high_freq_factor=end)
        if not 0 < start <= end:
            change = _with_shares(behaviour, ramp, np.clip((ramp.x - start) / (end - start), 0, 1))
        yield _named(behaviour, SCALING_RAMP, message, change, 2 + DIGIT_COST * digits)


def _propose_yarn_ramps(behaviour: Behaviour, yarn: Yarn, ramp: Ramp) -> Iterator[Cause]:
    spec = behaviour.spec
    low, high = yarn_ramp(spec, yarn)

    def placed(start: float, end: float, cost: float) -> Cause:
        message = (
            f"runs YaRN's ramp from pair {start:.6g} to {end:.6g}; the model's runs from "
            f"{low:.6g} to {high:.6g}{_yarn_parameter(behaviour, yarn, start, end)}"
        )
        change = _with_shares(behaviour, ramp, np.clip((ramp.x - start) / (end - start), 0, 1))
        if 0 <= min(start, end) <= max(start, end) < spec.rotary_dim - 1:
            change = with_ramp_ends(lambda *_: (start, end))
        return _named(behaviour, SCALING_RAMP, message, change, cost)

    if step := ramp.step():
        first = int(np.count_nonzero(ramp.x < sum(step) / 2))
        what = f"it slows the pairs from {first} on in full, and the others not at all"
        message = f"has no ramp in YaRN: {what}. The model's runs from pair {low:.6g} to {high:.6g}"
        change = with_ramp_ends(lambda *_: (first - 0.75, first - 0.25))
        if not first:
            change = _with_shares(behaviour, ramp, np.ones(spec.pairs))
        yield _named(behaviour, SCALING_RAMP, message, change, 1.5)
        return
    spare, pairs = len(ramp.inside) - 1, ramp.x[ramp.inside]
    # Whole ends next to the pairs on the ramp are as likely as the model's own.
    for start in {low, *(pairs[:1] - 1).tolist()}:
        for end, digits in ramp.end_given(start).values(spare):
            yield placed(start, end, 1.3 + 0.3 * (start != low) + DIGIT_COST * digits)
    for end in {high, *(pairs[-1:] + 1).tolist()}:
        for start, digits in ramp.start_given(end).values(spare):
            yield placed(start, end, 1.3 + 0.3 * (end != high) + DIGIT_COST * digits)
    for (start, end), digits in ramp.both_ends():
        yield placed(start, end, 2 + DIGIT_COST * digits)


def _yarn_parameter(behaviour: Behaviour, yarn: Yarn, start: float, end: float) -> str:
    """A sentence on the one parameter that would move the ends there, if one would."""
    spec = behaviour.spec
    low, high = yarn_ramp(spec, yarn)
    rounds = yarn.truncate and start % 1 == 0 and end % 1 == 0
    if yarn.truncate != rounds or (start <= 0 and low != start) or end >= spec.rotary_dim - 1:
        return ""

    def lengths(pair: float, beta: float, before: int) -> Any:
        """The range of original lengths that put an end at this pair."""
        pairs = np.array([pair - before, pair + 1 - before] if rounds else [pair, pair])
        return beta * math.tau * spec.theta ** (pairs / spec.pairs)

    fast, slow = lengths(start, yarn.beta_fast, 0), lengths(end, yarn.beta_slow, 1)
    original = yarn.original_max_position
    if math.isclose(end, high, abs_tol=STEP_WIDTH / 2):
        key, (least, most) = "a beta_fast", yarn.beta_fast * original / fast[::-1]
    elif math.isclose(start, low, abs_tol=STEP_WIDTH / 2):
        key, (least, most) = "a beta_slow", yarn.beta_slow * original / slow[::-1]
    else:
        key, least, most = "an original length", max(fast[0], slow[0]), min(fast[1], slow[1])
        if least > most * 1.001:
            return ""
    value = f"between {least:.5g} and {most:.5g}" if rounds else f"of {least:.4g}"
    return f". That is the ramp of {key} {value}"


def _propose_empty_ramp(behaviour: Behaviour, yarn: Yarn) -> Iterator[Cause]:
    spec = behaviour.spec
    low, high = yarn_ramp(spec, yarn)
    if math.isclose(high - low, STEP_WIDTH) and low % 1 == 0 and low < spec.pairs:
        multiples = tuple(math.nan if pair == low else 1.0 for pair in range(spec.pairs))
        message = f"gives NaN in pair {low:g}, where both ends of YaRN's ramp lie"
        yield cause(YARN_RAMP_EMPTY, message, setting(multiples=multiples), 1.2)


def _propose_thetas(behaviour: Behaviour, table: Table) -> Iterator[Cause]:
    """Another theta, with each pair's scaling still that of the right one, as a GGUF stores it."""
    spec = behaviour.spec
    if table.misfits(behaviour).any(axis=0).sum() < 3:
        return
    for theta, digits in [(USUAL_THETA, 0), *fit_thetas(behaviour, table)]:
        multiples = (spec.theta / theta) ** (np.arange(spec.pairs) / spec.pairs)
        message = (
            f"uses theta {theta:.10g}; the model has {spec.theta:.10g}. Each pair is still scaled "
            "as for the model's theta"
        )
        kind, change = (
            THETA if digits else THETA_DEFAULT,
            setting(multiples=tuple(multiples.tolist())),
        )
        yield cause(kind, message, change, 1.4 + DIGIT_COST * digits)


def _propose_blends(behaviour: Behaviour, scaling: Yarn | Llama3, ramp: Ramp) -> Iterator[Cause]:
    """The ramp is in place, but the plain and the slowed frequencies get other weights."""
    due = oracle.frequencies(behaviour.spec)
    kept = np.clip((due - ramp.slow) / (ramp.plain - ramp.slow), 0, 1)
    kept = np.nan_to_num(kept, nan=1)
    for (plain, slow), digits in ramp.weights(kept):
        if plain == slow:
            continue  # that is a linear factor
        if plain == 1 and slow > 0 and getattr(scaling, "formula", "published") == "published":
            yield _parameter(behaviour, "factor", float(f"{scaling.factor / slow:.8g}"), digits)
        used = plain * kept * ramp.plain + slow * (1 - kept) * ramp.slow
        parts = [
            f"the {name} frequencies by {weight:.8g}"
            for name, weight in (("unscaled", plain), ("scaled", slow))
            if weight != 1
        ]
        message = f"multiplies {' and '.join(parts)} before it blends them along the ramp"
        change = setting(multiples=tuple((used / due).tolist()))
        yield _named(behaviour, SCALING_BLEND, message, change, 1.6 + DIGIT_COST * digits)
