"""Describing which observations have a fault, by a feature that they share."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from ropecheck.cases.observation import Observation
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.describe.wording import listed, spans

_MAX_NAMES = 3


class Feature(NamedTuple):
    """A property of an observation. `words` phrases its values, as in "with yarn scaling"."""

    value: Callable[[Observation], Hashable]
    words: Callable[[Sequence[Hashable]], str]

    def values(self, observations: Iterable[Observation]) -> list[Hashable]:
        return list(dict.fromkeys(map(self.value, observations)))


def _feature(value: Callable[[Observation], Hashable], phrase: str) -> Feature:
    return Feature(value, lambda values: phrase.format(listed(values, "or")))


def _layers(values: Sequence[Hashable]) -> str:
    indices = sorted(value for value in values if isinstance(value, int))
    return f"in {spans('layer', indices)}" if indices else "where no layer is given"


def _names(values: Sequence[Hashable]) -> str:
    more = [f"{len(values) - _MAX_NAMES} more"] if len(values) > _MAX_NAMES else []
    return f"in {listed([*values[:_MAX_NAMES], *more])}"


def _width(spec: RopeSpec) -> str:
    return "the whole head" if spec.rotary_dim == spec.head_dim else "a part of the head"


def _storage(spec: RopeSpec) -> str:
    return "in place" if spec.pairing == spec.output_pairing else "in the other pairing"


# Each is something on which a port's code may well branch.
FEATURES = (
    _feature(lambda seen: seen.spec.layer_type or "untyped", "in {} layers"),
    _feature(lambda seen: seen.spec.scaling.kind if seen.spec.scaling else "no", "with {} scaling"),
    _feature(lambda seen: "one token" if seen.tokens == 1 else "several tokens", "in calls of {}"),
    _feature(lambda seen: seen.spec.pairing, "with {} pairing"),
    _feature(lambda seen: "several axes" if seen.spec.axes else "one axis", "with positions on {}"),
    _feature(lambda seen: _width(seen.spec), "where {} turns"),
    _feature(lambda seen: seen.spec.direction, "with direction {}"),
    _feature(lambda seen: _storage(seen.spec), "where results are stored {}"),
    _feature(lambda seen: seen.dtype, "in {}"),
    Feature(lambda seen: seen.spec.layer_index, _layers),
)
NAME = Feature(lambda seen: seen.name, _names)


def without_length(spec: RopeSpec) -> RopeSpec:
    """The spec with its sequence length removed, which is the same for all calls of a layer."""
    return spec.replace(seq_len=1) if spec.depends_on_length else spec


def describe_extent(
    own: Observation, wrong: Sequence[Observation], right: Sequence[Observation]
) -> str | None:
    """What the `wrong` observations, `own` among them, have that the `right` ones lack."""
    family = without_length(own.spec)
    bad, good = (
        {seen.spec.seq_len or 0 for seen in side if without_length(seen.spec) == family}
        for side in (wrong, right)
    )
    if own.spec.depends_on_length and good and bad.isdisjoint(good):
        return (
            f"It is wrong at {spans('length', sorted(bad))}, and right at "
            f"{spans('length', sorted(good))}"
        )

    def exceptions(feature: Feature) -> int:
        values = feature.values(wrong)
        return sum(feature.value(seen) in values for seen in right)

    narrow = [feature for feature in FEATURES if len(feature.values(wrong)) == 1]
    best = min(narrow, key=exceptions, default=None)
    # A feature that most of the right ones have as well tells nothing.
    if best is None or not right or exceptions(best) > len(right) / 2:
        return None
    return f"That was seen only {best.words(best.values(wrong))}"
