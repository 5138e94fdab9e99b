"""Causes of a wrong magnitude."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from ropecheck import oracle
from ropecheck.diagnose.behaviour import Behaviour
from ropecheck.diagnose.guess import Cause, cause, roundest, setting
from ropecheck.scaling import LongRope, Yarn
from ropecheck.spec import RopeSpec


def _without(spec: RopeSpec, *fields: str) -> float:
    scaling: Any = spec.scaling
    if not isinstance(scaling, Yarn | LongRope):
        return 1.0
    absent = {field: None for field in fields if hasattr(scaling, field)}
    return oracle.magnitude(spec.replace(scaling=msgspec.structs.replace(scaling, **absent)))


def of_magnitude(spec: RopeSpec, measured: float, noise: float) -> Iterator[Cause]:
    """`spec` is the model's. The last cause is the measured value itself, and so always fits."""
    m = oracle.magnitude(spec)
    # A port with wrong frequencies may still have the model's magnitude.
    yield Cause(None, setting(magnitude=m), 0)

    def named(id: str, what: str, fix: str, value: Callable[[RopeSpec], float]) -> Cause:
        def change(behaviour: Behaviour) -> Behaviour:
            return behaviour.replace(magnitude=value(behaviour.spec) ** behaviour.times)

        return cause(id, f"{what}: its magnitude is {value(spec):.5g}, not {m:.5g}", fix, change)

    yield named(
        "magnitude-missing",
        "leaves out the magnitude m",
        "Multiply cos and sin by m. If the engine folds m² into its softmax scale: "
        "--set mscale_in=softmax",
        lambda _: 1.0,
    )
    yield named(
        "magnitude-twice",
        "applies the magnitude m twice",
        "Multiply by m once, in the tables or in the result.",
        lambda spec: oracle.magnitude(spec) ** 2,
    )
    yield named(
        "attention-factor-ignored",
        "ignores attention_factor",
        "Where the config has attention_factor, that is m.",
        lambda spec: _without(spec, "attention_factor"),
    )
    yield named(
        "mscale-ignored",
        "ignores the config's mscale keys",
        "With mscale and mscale_all_dim, m is the ratio of their two scales. LongRoPE's "
        "short_mscale and long_mscale are m itself.",
        lambda spec: _without(spec, "mscale", "mscale_all_dim", "short_mscale", "long_mscale"),
    )
    value = roundest(measured, noise)[0]
    yield cause(
        "magnitude",
        f"scales every pair by {value:.8g}; the model's magnitude is {m:.8g}",
        "Look at what cos and sin, or the results, are multiplied by.",
        setting(magnitude=value),
    )
