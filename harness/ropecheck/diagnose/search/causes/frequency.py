"""Causes that change the frequencies of any spec."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np

from ropecheck.core.scalings import DynamicNTK, Linear, Llama3, Proportional, Scaling, Yarn
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.describe.formulas import scaling_formula
from ropecheck.diagnose.findings.scalings import (
    DYNAMIC_STRETCH,
    SCALING_DROPPED,
    SCALING_FACTOR,
    SCALING_PARAMETER,
)
from ropecheck.diagnose.findings.theta import (
    THETA,
    THETA_DEFAULT,
    THETA_OTHER_LAYER,
    UNWANTED_ROTATION,
)
from ropecheck.diagnose.findings.width import EXPONENT_DIVISOR
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import (
    DIGIT_COST,
    Cause,
    Modification,
    cause,
    on_spec,
    setting,
)
from ropecheck.diagnose.measure.table import Table
from ropecheck.diagnose.search.fitting import fit_divisors, fit_factors, fit_thetas
from ropecheck.oracle.frequencies import effective_theta, is_extended

USUAL_THETA = 10000.0
# A ratio that is a few ULP off gives the frequencies of a theta that is off by up to this share.
_AS_FAST_POW = 5e-5


def on_scaling(
    kind: type[Scaling], changes: Callable[[Any, RopeSpec], dict[str, Any]]
) -> Modification:
    """A modification that changes the fields of a scaling of this kind, and leaves any other."""

    def change(behaviour: Behaviour) -> Behaviour:
        scaling = behaviour.spec.scaling
        if not isinstance(scaling, kind):
            return behaviour
        fields = msgspec.structs.asdict(scaling) | changes(scaling, behaviour.spec)
        return behaviour.on(scaling=kind(**fields))

    return change


def _is_still(spec: RopeSpec) -> bool:
    """Whether it is the spec of a layer that has no rotation."""
    scaling = spec.scaling
    return isinstance(scaling, Proportional) and not scaling.turning_pairs(spec.rotary_dim)


def propose_other_layers(model: RopeSpec, others: Sequence[RopeSpec]) -> Iterator[Cause]:
    """Causes that take theta or the scaling from `others`, the model's other layer types."""
    for each in _borrow_from(model, [other for other in others if not _is_still(other)]):
        yield each.only_like(model, lambda spec: spec.layer_type)


def _borrow_from(model: RopeSpec, others: Sequence[RopeSpec]) -> Iterator[Cause]:
    fix = "Choose theta and the scaling by the layer's type."
    unwanted = partial(
        cause, UNWANTED_ROTATION, "rotates in a layer that has no rotation", cost=0.9
    )
    if _is_still(model):
        yield unwanted(lambda now: now.on(scaling=None) if _is_still(now.model) else now)
    for other in others:
        both = on_spec(theta=other.theta, scaling=other.scaling, seq_len=other.seq_len)
        what = f"uses theta {other.theta:.10g}, which is that of the {other.layer_type} layers"
        here = f"{model.layer_type} layers have {model.theta:.10g}"
        if _is_still(model):
            yield unwanted(both)
        elif other.theta != model.theta:
            yield cause(
                THETA_OTHER_LAYER, f"{what}; {here}", on_spec(theta=other.theta), 0.95, fix=fix
            )
            yield cause(THETA_OTHER_LAYER, f"{what}, and their scaling; {here}", both, fix=fix)
        else:
            message = f"uses the {other.layer_type} layers' scaling in {model.layer_type} layers"
            yield cause(THETA_OTHER_LAYER, message, both, fix=fix)


def propose_thetas(behaviour: Behaviour, table: Table) -> Iterator[Cause]:
    model = behaviour.model
    due = f"the model has {model.theta:.10g}"
    yield cause(THETA_DEFAULT, f"uses theta 10000; {due}", on_spec(theta=USUAL_THETA))
    if model.exponents is None:
        yield from _propose_exponents(behaviour.spec)
    for theta, digits in fit_thetas(behaviour, table):
        fix = f"Use theta {model.theta:.10g}."
        if abs(theta / model.theta - 1) < _AS_FAST_POW:
            fix += (
                " If the kernel takes pow(ratio, i) with a fast pow, declare it with "
                "--reference pow-ratio."
            )
        yield cause(
            THETA,
            f"uses theta {theta:.10g}; {due}",
            on_spec(theta=theta),
            1 + DIGIT_COST * digits,
            fix=fix,
        ).only_like(model, lambda spec: spec.theta)
        for each in _propose_stretches(behaviour.spec, theta):
            yield each._replace(cost=each.cost + DIGIT_COST * digits)


def _propose_stretches(spec: RopeSpec, theta: float) -> Iterator[Cause]:
    """Mistakes in dynamic NTK that give the same frequencies as `theta` at this length."""
    scaling, dim, length = spec.scaling, spec.rotary_dim, spec.seq_len or 0
    if not isinstance(scaling, DynamicNTK) or not is_extended(spec) or dim == 2:
        return
    due, fix = float(effective_theta(spec)), f"Use the formula. {scaling_formula(spec)}"
    used = due * theta / spec.theta
    message = f"stretches theta to {used:.7g} at length {length}; dynamic NTK gives {due:.7g}"
    named = cause(DYNAMIC_STRETCH, message, on_spec(theta=theta), 1.3, fix=fix)
    yield named.only_like(spec, lambda at: (at.theta, at.scaling, at.rotary_dim, at.seq_len))
    stretch = (used / spec.theta) ** ((dim - 2) / dim)
    if stretch > 1:
        trained = round(length / (1 + (stretch - 1) / scaling.factor))
        message = (
            f"takes the trained length as {trained}; the model has {scaling.original_max_position}"
        )
        change = on_scaling(DynamicNTK, lambda *_: {"original_max_position": trained})
        named = cause(SCALING_PARAMETER, message, change, 1.2, fix=fix)
        yield named.only_like(spec, lambda other: other.scaling)


Divisor = Callable[[RopeSpec], int]


def _with_divisor(divisor: Divisor, behaviour: Behaviour) -> Behaviour:
    spec = behaviour.spec
    exponents = np.arange(spec.pairs) * (2 / spec.rotary_dim - 2 / divisor(spec))
    return behaviour.replace(multiples=tuple((float(effective_theta(spec)) ** exponents).tolist()))


def _with_divisor_and_ramp(divisor: Divisor, behaviour: Behaviour) -> Behaviour:
    spec = behaviour.spec
    return behaviour.on(theta=spec.theta ** (spec.rotary_dim / divisor(spec)))


def _propose_exponents(spec: RopeSpec) -> Iterator[Cause]:
    divisors: dict[str, Divisor] = {
        f"2i / head_dim ({spec.head_dim})": lambda spec: spec.head_dim,
        "i / rotary_dim": lambda spec: 2 * spec.rotary_dim,
        "4i / rotary_dim": lambda spec: spec.pairs,
    }
    for wrong, divisor in divisors.items():
        if divisor(spec) == spec.rotary_dim:
            continue
        named = partial(
            cause,
            EXPONENT_DIVISOR,
            f"takes the exponent of theta as {wrong}, not as 2i / rotary_dim ({spec.rotary_dim})",
            cost=1.02,
            fix=f"Give pair i the frequency theta^(−2i / {spec.rotary_dim}).",
        )
        yield named(partial(_with_divisor, divisor))
        if spec.scaling is not None:
            yield named(partial(_with_divisor_and_ramp, divisor))


def propose_exponent_slips(behaviour: Behaviour) -> Iterator[Cause]:
    """Slips that make the frequencies far too high. Any scaling is taken to apply as it should."""
    model, fix = behaviour.model, f"Use the formula. {scaling_formula(behaviour.model)}"

    def with_power(power: int, now: Behaviour) -> Behaviour:
        exponents = power * np.arange(now.spec.pairs) / now.spec.pairs
        multiples = float(effective_theta(now.spec)) ** exponents
        return now.replace(multiples=tuple(multiples.tolist()))

    slips = {
        1: "takes the exponent of theta as 0 for every pair, as an integer division of 2i by "
        "rotary_dim does",
        2: "has the wrong sign on the exponent of theta, so later pairs turn faster, not slower",
    }
    for power, message in slips.items() if model.exponents is None else ():
        yield cause(EXPONENT_DIVISOR, message, partial(with_power, power), 1.3, fix=fix)


def propose_factors(behaviour: Behaviour, table: Table) -> Iterator[Cause]:
    model, scaling = behaviour.model, behaviour.model.scaling
    if scaling is not None and not _is_still(model):
        yield cause(
            SCALING_DROPPED,
            f"ignores the {scaling.kind} scaling, and uses the plain frequencies",
            on_spec(scaling=None),
            0.98,
            fix=f"Apply the scaling. {scaling_formula(model)}",
        )
    for each in _propose_fitted_factors(behaviour, table):
        yield each.only_like(model, lambda spec: spec.scaling)


def _with_factor(kind: type[Scaling], factor: float) -> Modification:
    return on_scaling(kind, lambda *_: {"factor": factor})


def _propose_fitted_factors(behaviour: Behaviour, table: Table) -> Iterator[Cause]:
    scaling, is_dropped = behaviour.model.scaling, behaviour.spec.scaling is None
    # At a single position, a factor on every frequency cannot be told from a wrong position.
    if table.distinct_positions < 2 and not isinstance(scaling, Yarn | Llama3 | DynamicNTK):
        return
    if scaling is not None and not is_dropped:
        for factor, digits in fit_factors(behaviour, table):
            yield cause(
                SCALING_FACTOR,
                f"uses the {scaling.kind} factor {factor:.8g}; the model has {scaling.factor:g}",
                _with_factor(type(scaling), factor),
                1 + DIGIT_COST * digits,
                fix=f"Use the factor {scaling.factor:g}.",
            )
    # These two scalings' own factor already divides every frequency.
    if isinstance(scaling, Linear | Proportional) or table.distinct_positions < 2:
        return
    if scaling is None:
        due = "; the model has no scaling"
    else:
        due = f" {'in place of' if is_dropped else 'on top of'} the model's {scaling.kind} scaling"
    for factor, digits in fit_divisors(behaviour, table):
        yield cause(
            SCALING_FACTOR,
            f"uses the linear factor {factor:.8g}{due}",
            setting(multiples=(1 / factor,)),
            1 + DIGIT_COST * digits,
            fix="Leave the positions unscaled.",
        )
