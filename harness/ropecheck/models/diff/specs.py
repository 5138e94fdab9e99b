"""How two specs differ: in their configs' keys, and in radians."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ropecheck.core.scalings import LongRope, Proportional
from ropecheck.core.spec import RopeSpec
from ropecheck.models import FieldSource
from ropecheck.models.diff.results import Difference, Drift, Side
from ropecheck.models.keys import format_value
from ropecheck.oracle import frequencies, magnitude

# A GGUF holds its figures in float32, and its converter rounds a few times on the way.
TOLERANCE = 2e-6
_LAYOUT = ("head_dim", "rotary_dim", "rotary_offset", "direction")
_MAGNITUDE_FIELDS = ("attention_factor", "short_mscale", "long_mscale", "mscale", "mscale_all_dim")
# What `ropecheck spec` calls a field, where that is not its name. The first that it has wins.
_SOURCE_NAMES = {
    "original_max_position": ("original length",),
    "theta": ("stretched theta", "theta"),
    "exponents": ("axes",),
    "m": (*_MAGNITUDE_FIELDS, "factor", "scaling"),
}


class SourcedSpec(NamedTuple):
    spec: RopeSpec
    sources: tuple[FieldSource, ...]

    def side(self, field: str, value: Any) -> Side:
        origins = {source.field: source.origin for source in self.sources}
        names = _SOURCE_NAMES.get(field, (field,))
        origin = next((origins[name] for name in names if name in origins), "default")
        if isinstance(value, float):
            value = float(f"{value:.8g}")
        return Side(value if isinstance(value, str) else format_value(value), origin)


class _SpecPair(NamedTuple):
    first: SourcedSpec
    second: SourcedSpec

    def difference(self, field: str, first: Any, second: Any) -> Difference:
        label = _SOURCE_NAMES.get(field, (field,))[0] if field == "original_max_position" else field
        return Difference(label, self.first.side(field, first), self.second.side(field, second))


def compare_specs(
    first: SourcedSpec, second: SourcedSpec, end: float, *, pairing_may_differ: bool
) -> tuple[list[Difference], Drift | None]:
    """`end` is the last position of the context."""
    both, a, b = _SpecPair(first, second), first.spec, second.spec
    layout = _LAYOUT if pairing_may_differ else (*_LAYOUT, "pairing")
    differences = [
        both.difference(field, getattr(a, field), getattr(b, field))
        for field in layout
        if getattr(a, field) != getattr(b, field)
    ]
    if a.axes != b.axes and (a.pairs == b.pairs or not (a.axes and b.axes)):
        differences.append(both.difference("axes", _axes(first), _axes(second)))
    calls = [(_at(a, last), _at(b, last), last) for last in _last_positions(a, b, end)]
    drifts = [_drift(*call) for call in calls] if a.pairs == b.pairs else []
    drift = max(filter(None, drifts), key=lambda each: each.radians, default=None)
    if drift or a.pairs != b.pairs:
        differences += _frequency_differences(both)
    if drift and not differences:
        # Each figure is within the tolerance, and together they are not.
        differences.append(both.difference("theta", a.theta, b.theta))
    for at_a, at_b, _ in calls:
        if not _close(magnitude(at_a), magnitude(at_b)):
            differences.append(both.difference("m", magnitude(at_a), magnitude(at_b)))
            break
    return differences, drift


def _last_positions(a: RopeSpec, b: RopeSpec, end: float) -> list[float]:
    """The end of the context, and both sides of each length at which a rotation changes."""
    switches = [spec.original_length or 0 for spec in (a, b) if spec.depends_on_length]
    around = [last for length in switches for last in (length - 1, length) if last < end]
    return [end, *around]


def _at(spec: RopeSpec, last: float) -> RopeSpec:
    return spec.replace(seq_len=int(last) + 1) if spec.depends_on_length else spec


def _drift(a: RopeSpec, b: RopeSpec, position: float) -> Drift | None:
    ours, theirs = a.direction * frequencies(a), b.direction * frequencies(b)
    gaps = np.abs(ours - theirs)
    differing = gaps > TOLERANCE * np.maximum(np.abs(ours), np.abs(theirs))
    if not differing.any():
        return None
    pair = int(np.argmax(np.where(differing, gaps, 0)))
    return Drift(
        radians=float(gaps[pair] * position),
        pair=pair,
        position=position,
        pairs_differing=int(differing.sum()),
        pairs=a.pairs,
    )


def _frequency_differences(both: _SpecPair) -> Iterator[Difference]:
    a, b = both.first.spec, both.second.spec
    if not _close(a.theta, b.theta):
        yield both.difference("theta", a.theta, b.theta)
    if a.pairs == b.pairs and not _close(_exponents(a), _exponents(b)):
        yield both.difference("exponents", *_first_differing_entry(_exponents(a), _exponents(b)))
    if a.scaling is None or b.scaling is None or a.scaling.kind != b.scaling.kind:
        if a.scaling or b.scaling:
            yield both.difference("scaling", _scaling(a), _scaling(b))
        return
    others = msgspec.structs.asdict(b.scaling)
    for field, value in msgspec.structs.asdict(a.scaling).items():
        sets_only_m = field in _MAGNITUDE_FIELDS or (field, type(a.scaling)) == ("factor", LongRope)
        if not sets_only_m and not _close(value, others[field]):
            yield both.difference(field, *_first_differing_entry(value, others[field]))


def _exponents(spec: RopeSpec) -> tuple[float, ...]:
    return spec.exponents or tuple(pair / spec.pairs for pair in range(spec.pairs))


def _close(a: Any, b: Any) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_close, a, b))
    if isinstance(a, int | float) and isinstance(b, int | float):
        return math.isclose(a, b, rel_tol=TOLERANCE)
    return bool(a == b)


def _first_differing_entry(a: Any, b: Any) -> tuple[Any, Any]:
    """Of two tables, the first entry in which they differ."""
    if isinstance(a, tuple):
        for pair, (ours, theirs) in enumerate(zip(a, b, strict=False)):
            if not _close(ours, theirs):
                return f"{ours:.7g} for pair {pair}", f"{theirs:.7g} for pair {pair}"
    return a, b


def _scaling(spec: RopeSpec) -> str:
    match spec.scaling:
        case None:
            return "none"
        case LongRope(long_factor=divisors):
            return f"divisors from {min(divisors):.6g} to {max(divisors):.6g}"
        case Proportional(fraction=fraction):
            return f"proportional, fraction {fraction:.6g}"
        case scaling:
            return f"{scaling.kind}, factor {scaling.factor:.6g}"


def _axes(rotation: SourcedSpec) -> str:
    if rotation.spec.axes is None:
        return "one position axis"
    stated = (source.value for source in rotation.sources if source.field == "axes")
    return next(stated, format_value(rotation.spec.axes))
