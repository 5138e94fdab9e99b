"""Causes of a wrong magnitude."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from ropecheck import oracle
from ropecheck.core.scalings import LongRope, Yarn
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.describe.effect import predicted_effect
from ropecheck.diagnose.findings import FindingKind
from ropecheck.diagnose.findings.magnitude import (
    ATTENTION_FACTOR_IGNORED,
    MAGNITUDE,
    MAGNITUDE_MISSING,
    MAGNITUDE_TWICE,
    MSCALE_IGNORED,
)
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import Cause, cause, roundest, setting
from ropecheck.results import Finding


def _without(spec: RopeSpec, *fields: str) -> float:
    scaling: Any = spec.scaling
    if not isinstance(scaling, Yarn | LongRope):
        return 1.0
    absent = {field: None for field in fields if hasattr(scaling, field)}
    return oracle.magnitude(spec.replace(scaling=msgspec.structs.replace(scaling, **absent)))


def _stated(value: Callable[[RopeSpec], float]) -> Callable[[Behaviour], Behaviour]:
    return lambda now: now.replace(magnitude=value(now.model) ** now.times)


def propose_magnitudes(model: RopeSpec, measured: float, noise: float) -> Iterator[Cause]:
    """The usual mistakes, and last the measured value itself, which always fits."""
    m = oracle.magnitude(model)
    # A port with wrong frequencies may still have the model's magnitude.
    yield Cause(None, _stated(oracle.magnitude), 0)

    def named(kind: FindingKind, what: str, fix: str, value: Callable[[RopeSpec], float]) -> Cause:
        message = f"{what}: its magnitude is {value(model):.5g}, not {m:.5g}"
        return cause(kind, message, _stated(value), fix=fix)

    if model.op == "shift":
        yield named(
            MAGNITUDE_TWICE,
            "applies the magnitude m a second time, to keys that already have it",
            "Shift with tables of length 1: divide m out of cos and sin.",
            lambda spec: oracle.magnitude(spec.replace(op="forward")),
        )
    yield named(
        MAGNITUDE_MISSING,
        "leaves out the magnitude m",
        "Multiply cos and sin by m. If the engine folds m² into its softmax scale, "
        "--set mscale_in=softmax declares that, but the magnitude then goes unchecked.",
        lambda _: 1.0,
    )
    yield named(
        MAGNITUDE_TWICE,
        "applies the magnitude m twice",
        "Multiply by m once, in the tables or in the result.",
        lambda spec: oracle.magnitude(spec) ** 2,
    )
    yield named(
        ATTENTION_FACTOR_IGNORED,
        "ignores attention_factor",
        "Where the config has attention_factor, that is m.",
        lambda spec: _without(spec, "attention_factor"),
    )
    yield named(
        MSCALE_IGNORED,
        "ignores the config's mscale keys",
        "With mscale and mscale_all_dim, m is the ratio of their two scales. LongRoPE's "
        "short_mscale and long_mscale are m itself.",
        lambda spec: _without(spec, "mscale", "mscale_all_dim", "short_mscale", "long_mscale"),
    )
    yield wrong_magnitude(model, roundest(measured, noise)[0])


def wrong_magnitude(model: RopeSpec, value: float, what: str = "every pair") -> Cause:
    return cause(
        MAGNITUDE,
        f"scales {what} by {value:.8g}; the model's magnitude is {oracle.magnitude(model):.8g}",
        setting(magnitude=value),
    ).only_like(model, lambda spec: (spec.scaling, oracle.magnitude(spec)))


def name_magnitude(model: RopeSpec, measured: float, tolerance: float) -> Finding:
    """The finding for a magnitude that is wrong, and was measured to a relative `tolerance`."""
    correct = Behaviour.correct(model)
    *usual, fitted = (c for c in propose_magnitudes(model, measured, tolerance) if c.finding)
    near = (c for c in usual if math.isclose(c.change(correct).m, measured, rel_tol=tolerance))
    named = next(near, fitted)
    assert named.finding is not None
    return msgspec.structs.replace(named.finding, effect=predicted_effect(named.change(correct)))
