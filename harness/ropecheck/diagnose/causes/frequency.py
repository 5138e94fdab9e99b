"""Causes that change the frequencies of any spec."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np

from ropecheck import oracle
from ropecheck.arrays import Floats
from ropecheck.diagnose.behaviour import NARROW, Behaviour, rounded
from ropecheck.diagnose.guess import Cause, Change, cause, roundest, setting, spans
from ropecheck.diagnose.table import Table
from ropecheck.oracle.frequencies import effective_theta, is_extended
from ropecheck.scaling import DynamicNTK, Linear, LongRope, Scaling
from ropecheck.spec import RopeSpec

DIGIT_COST = 0.2


def on_spec(**changes: Any) -> Change:
    return lambda behaviour: behaviour.on(**changes)


def on_scaling(kind: type[Scaling], changes: Callable[[Any, RopeSpec], dict[str, Any]]) -> Change:
    """Change a scaling of this kind, and leave any other."""

    def change(behaviour: Behaviour) -> Behaviour:
        scaling = behaviour.spec.scaling
        if not isinstance(scaling, kind):
            return behaviour
        fields = msgspec.structs.asdict(scaling) | changes(scaling, behaviour.spec)
        return behaviour.on(scaling=kind(**fields))

    return change


def of_rotation(behaviour: Behaviour, table: Table) -> Iterator[Cause]:
    """What even a port that is given its tables can get wrong."""
    spec = behaviour.spec
    yield cause(
        "direction",
        "turns backwards, by the negative of each angle",
        "Compute y0 = x0·cos − x1·sin and y1 = x0·sin + x1·cos. If the model was trained with the "
        f"other sign: --set direction={-spec.direction}",
        lambda behaviour: behaviour.on(direction=-behaviour.spec.direction),
    )
    yield cause(
        "applied-twice",
        "applies the rotation twice: every angle is doubled",
        "Rotate once. Look for a second call, or a cache that holds rotated keys.",
        setting(times=2),
        1.05,
    )
    moves = (np.abs(np.angle(table.values)) > table.noise * (not table.from_basis)) & table.known
    turning = int(np.flatnonzero(moves.any(axis=0)).max(initial=-1)) + 1
    kept = tuple(float(pair < turning) for pair in range(spec.pairs))
    for change in (setting(turning=turning), setting(multiples=kept)):
        if turning == 0:
            yield cause(
                "frequencies-zero",
                "turns no pair at any position, as if every frequency were zero",
                "See that the frequency table is filled before it is used, and the result stored.",
                change,
                0.9,
            )
        elif turning < spec.pairs:
            yield cause(
                "tail-unrotated",
                f"leaves {spans('pair', range(turning, spec.pairs))} unrotated",
                f"Handle the pairs that are left after the vector loop: there are {spec.pairs}.",
                change,
                1.1,
            )


def of_theta(behaviour: Behaviour, table: Table, others: Sequence[RopeSpec]) -> Iterator[Cause]:
    """`others` are the specs of the model's other layer types."""
    spec = behaviour.spec
    due = f"the model has {spec.theta:.10g}"
    for other in others:
        what = f"uses theta {other.theta:.10g}, which is that of the {other.layer_type} layers"
        fix = "Choose theta and the scaling by the layer's type."
        here = f"{spec.layer_type} layers have {spec.theta:.10g}"
        if other.theta != spec.theta:
            yield cause(
                "theta-other-layer", f"{what}; {here}", fix, on_spec(theta=other.theta), 0.95
            )
            both = on_spec(theta=other.theta, scaling=other.scaling, seq_len=other.seq_len)
            yield cause("theta-other-layer", f"{what}, and their scaling; {here}", fix, both)
    yield cause(
        "theta-default",
        f"uses theta 10000; {due}",
        "10000 is the usual default. Read theta from the config: it may be in rope_parameters.",
        on_spec(theta=10000.0),
    )
    yield from _of_exponent(spec)
    for theta, digits in _fitted_thetas(behaviour, table):
        yield cause(
            "theta",
            f"uses theta {theta:.10g}; {due}",
            f"Use theta {spec.theta:.10g}.",
            on_spec(theta=theta),
            1 + DIGIT_COST * digits,
        )


def _with_divisor(divisor: Callable[[RopeSpec], int], behaviour: Behaviour) -> Behaviour:
    spec = behaviour.spec
    exponents = np.arange(spec.pairs) * (2 / spec.rotary_dim - 2 / divisor(spec))
    return behaviour.replace(multiples=tuple((float(effective_theta(spec)) ** exponents).tolist()))


def _of_exponent(spec: RopeSpec) -> Iterator[Cause]:
    divisors: dict[str, Callable[[RopeSpec], int]] = {
        f"2i / head_dim ({spec.head_dim})": lambda spec: spec.head_dim,
        "i / rotary_dim": lambda spec: 2 * spec.rotary_dim,
        "4i / rotary_dim": lambda spec: spec.pairs,
    }
    for wrong, divisor in divisors.items():
        if divisor(spec) == spec.rotary_dim:
            continue
        named = partial(
            cause,
            "exponent-divisor",
            f"takes the exponent of theta as {wrong}, not as 2i / rotary_dim ({spec.rotary_dim})",
            f"Give pair i the frequency theta^(−2i / {spec.rotary_dim}).",
            cost=1.02,
        )
        yield named(partial(_with_divisor, divisor))
        if spec.scaling is not None:  # a ramp may have moved with the exponent
            yield named(on_spec(theta=spec.theta ** (spec.rotary_dim / divisor(spec))))


def ratios(behaviour: Behaviour, table: Table) -> Iterator[tuple[Floats, Floats]]:
    """Measured over supposed frequencies, and the relative error: from near rows, then all."""
    due, drift = behaviour.rates()
    for values, error in (table.near.rates, table.rates):
        yield np.abs(values / due), np.abs(error / values) + np.abs(drift / due) / 2


def _fitted_thetas(behaviour: Behaviour, table: Table) -> list[tuple[float, int]]:
    """From the slope of the log frequencies, over ever more of the fast pairs that ramps spare."""
    spec, fitted = behaviour.spec, []
    for ratio, error in ratios(behaviour, table):
        usable = np.flatnonzero(np.isfinite(ratio) & (ratio > 0))
        for pair in {
            int(usable[len(usable) * eighths // 9]) for eighths in (1, 2, 8) if usable.size
        }:
            if pair > usable[0]:
                power = spec.pairs / (pair - usable[0])
                estimate = float(spec.theta * (ratio[usable[0]] / ratio[pair]) ** power)
                uncertainty = float(power * (error[pair] + error[usable[0]]))
                fitted += [roundest(estimate, uncertainty / by) for by in (1, 8)]
    return [each for each in dict.fromkeys(fitted) if 1 < each[0] <= 1e20]


def of_scaling(behaviour: Behaviour, table: Table) -> Iterator[Cause]:
    scaling = behaviour.spec.scaling
    if scaling is not None:
        yield cause(
            "scaling-dropped",
            f"ignores the {scaling.kind} scaling, and uses the plain frequencies",
            "Apply the scaling. A config has it under rope_scaling or rope_parameters, and its "
            "kind under type or rope_type.",
            on_spec(scaling=None),
            0.98,
        )
    kind = Linear if scaling is None else type(scaling)
    for factor, digits in _fitted_factors(behaviour, table):
        due = f"has {scaling.factor:g}" if scaling else "has no scaling"
        yield cause(
            "scaling-factor",
            f"uses the {scaling.kind if scaling else 'linear'} factor {factor:g}; the model {due}",
            f"Use the factor {scaling.factor:g}." if scaling else "Leave the positions unscaled.",
            partial(_with_factor, kind, factor),
            1 + DIGIT_COST * digits,
        )


def _with_factor(kind: type[Scaling], factor: float, behaviour: Behaviour) -> Behaviour:
    if behaviour.spec.scaling is None and kind is Linear:
        return behaviour.on(scaling=Linear(factor))
    return on_scaling(kind, lambda *_: {"factor": factor})(behaviour)


def _fitted_factors(behaviour: Behaviour, table: Table) -> list[tuple[float, int]]:
    """From the slowest pair, which every scaling moves the most."""
    spec, scaling, fitted = behaviour.spec, behaviour.spec.scaling, []
    now = oracle.frequencies(spec)
    if isinstance(scaling, LongRope) or not now.any():
        return []
    pair = int(np.flatnonzero(now)[-1])
    plain = spec.theta ** (-pair / spec.pairs)
    for ratio, error in ratios(behaviour, table):
        measured, factor = ratio[pair] * now[pair], scaling.factor if scaling else 1
        if isinstance(scaling, DynamicNTK):
            if not (is_extended(spec) and pair):
                continue
            stretch = (plain / measured) ** ((spec.pairs - 1) / pair)
            estimate = (stretch - 1) / ((spec.seq_len or 0) / scaling.original_max_position - 1)
            gain = stretch / (stretch - 1)
        else:
            # The frequency is plain · (1 − weight + weight / factor).
            weight = 1 if factor == 1 else (1 - now[pair] / plain) / (1 - 1 / factor)
            slow = measured / plain - (1 - weight)
            estimate, gain = weight / slow, measured / plain / slow
        if 1e-3 < estimate < 1e9:
            fitted += [roundest(estimate, abs(gain) * error[pair] / by) for by in (1, 8)]
    return list(dict.fromkeys(fitted))


def of_precision(behaviour: Behaviour, table: Table) -> Iterator[Cause]:
    due = np.abs(behaviour.rates()[0])
    for name in ("bfloat16", "float16"):
        named = partial(
            cause,
            "frequencies-narrow",
            f"holds its frequencies in {name}",
            "Keep the frequencies in float32, also when the model is cast to a narrower type.",
        )
        yield named(setting(frequency_type=name))
        if behaviour.spec.scaling is not None:
            yield named(partial(_narrow_before_scaling, name), 1.1)
        # Computed in the narrow type, each is some value of that type near the right one.
        held = np.where(due > 0, rounded(np.abs(table.near.rates.values), name) / due, 1)
        if behaviour.multiples is None and (np.abs(held - 1) < 32 * NARROW[name].roundoff).all():
            yield named(setting(multiples=tuple(held.tolist()), frequency_type=name), 1.9)


def _narrow_before_scaling(name: str, behaviour: Behaviour) -> Behaviour:
    plain = oracle.frequencies(behaviour.spec.replace(scaling=None))
    return behaviour.replace(multiples=tuple((rounded(plain, name) / plain).tolist()))
