"""The conventions that a user declares for their engine, where engines rightly differ."""

from typing import Literal

import msgspec

from ropecheck.core.errors import InputError
from ropecheck.core.scalings import Formula, LongRope, Scaling, Yarn, require_range
from ropecheck.core.spec import Pairing, RopeSpec
from ropecheck.models.config.layer_keys import LayerKeys
from ropecheck.models.keys import TRANSFORMERS, VLLM, format_value


class Conventions(msgspec.Struct, frozen=True, kw_only=True):
    """None means "not declared"."""

    pairing: Pairing | None = None
    output_pairing: Pairing | None = None
    direction: Literal[1, -1] | None = None
    length: Literal["call", "configured"] | None = None
    mscale_in: Literal["tables", "softmax"] | None = None
    formula: Formula | None = None


CHOICES: dict[str, tuple[str | int, ...]] = {
    "pairing": ("half", "interleaved"),
    "output_pairing": ("half", "interleaved"),
    "direction": (1, -1),
    "length": ("call", "configured"),
    "mscale_in": ("tables", "softmax"),
    "formula": ("published", "scaled-base"),
}


def declare(conventions: Conventions, name: str, value: object) -> Conventions:
    if type(value) not in (str, int) or value not in CHOICES[name]:
        choices = " or ".join(map(str, CHOICES[name]))
        raise InputError(f"--set {name} must be {choices}, got {format_value(value)}")
    return msgspec.structs.replace(conventions, **{name: value})


def with_pairing(conventions: Conventions, pairing: Pairing | None) -> Conventions:
    """--pairing is short for --set pairing."""
    if pairing is None:
        return conventions
    if conventions.pairing not in (None, pairing):
        raise InputError(f"--pairing {pairing} contradicts --set pairing={conventions.pairing}")
    return declare(conventions, "pairing", pairing)


def declared_scaling(keys: LayerKeys, spec: RopeSpec, conventions: Conventions) -> Scaling | None:
    """The spec's scaling with the declared formula, and with its magnitude where declared."""
    scaling = spec.scaling
    if isinstance(scaling, Yarn) and conventions.formula:
        keys.record("formula", conventions.formula, "--set formula")
        scaling = msgspec.structs.replace(scaling, formula=conventions.formula)
    if not isinstance(scaling, Yarn | LongRope):
        return scaling
    extra = keys.scaling_key("attn_factor") if isinstance(scaling, Yarn) else None
    if conventions.mscale_in == "softmax":
        keys.record("mscale_in", "softmax", "--set mscale_in")
        _warn_of_unchecked_magnitude(keys, spec)
        if isinstance(scaling, LongRope):
            scaling = msgspec.structs.replace(scaling, short_mscale=None, long_mscale=None)
        return msgspec.structs.replace(scaling, attention_factor=1.0)
    if extra and extra.overridden:
        from ropecheck.oracle import magnitude

        require_range(extra.origin, extra.to(float), 1e-3, 1e3)
        keys.record("attn_factor", extra.to(float), extra.origin)
        return msgspec.structs.replace(scaling, attention_factor=magnitude(spec) * extra.to(float))
    if extra and extra.to(float) != 1:
        keys.config.warn(
            f"{extra.origin} is ignored, as in {TRANSFORMERS} and {VLLM}. Earlier releases of "
            "vLLM multiplied it into m; for that reading, pass "
            f"--set attn_factor={format_value(extra.to(float))}"
        )
    return scaling


def _warn_of_unchecked_magnitude(keys: LayerKeys, spec: RopeSpec) -> None:
    from ropecheck.oracle import magnitude

    m = magnitude(spec)
    if m != 1 or isinstance(spec.scaling, LongRope):
        keys.config.unchecked.append("no magnitude")
        keys.config.warn(
            f"under mscale_in=softmax the magnitude goes unchecked: nothing here shows that the "
            f"engine multiplies its softmax scale by m² = {m * m:.6g}"
        )
