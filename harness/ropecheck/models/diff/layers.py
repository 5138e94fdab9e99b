"""Compares one part of two models, layer by layer."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ropecheck.core.spec import RopeSpec
from ropecheck.models import TEXT, Layer, Model
from ropecheck.models.config.layer_types import WITHOUT_ROTATION
from ropecheck.models.diff.results import Difference, LayerDiff, Side
from ropecheck.models.diff.specs import SourcedSpec, compare_specs

_UNROTATED = Layer(None, None)


class _LayerMatch(NamedTuple):
    first: Layer
    second: Layer
    indices: tuple[int, ...] = ()


def compare_parts(first: Model, second: Model) -> list[LayerDiff]:
    """The groups of layers that differ, and any difference in the part as a whole."""
    by_index = first.layers and second.layers
    matches = list(_by_index(first, second) if by_index else _by_type(first, second))
    end = max(_last_position(first), _last_position(second))
    found = [_compare(first, second, match, end) for match in matches]
    found.append(
        LayerDiff(part=first.part, differences=tuple(_whole_part_differences(first, second)))
    )
    return [each for each in found if each.differences]


def is_reordered(first: Model, second: Model) -> bool:
    """Whether the pairings differ only as a conversion makes them, by reordering Q and K.

    No converter reorders an indexer, or MLA's block at the end of the head.
    """
    a, b = first.specs[0], second.specs[0]
    converts = first.file_format != second.file_format and first.part == TEXT
    return converts and a.pairing != b.pairing and not a.rotary_offset


def _by_index(first: Model, second: Model) -> Iterator[_LayerMatch]:
    groups: dict[tuple[Layer, Layer], list[int]] = defaultdict(list)
    for index, (a, b) in enumerate(zip(first.layers, second.layers, strict=False)):
        groups[_layer_of(first, a), _layer_of(second, b)].append(index)
    for (ours, theirs), indices in groups.items():
        yield _LayerMatch(ours, theirs, tuple(indices))


def _layer_of(model: Model, spec: RopeSpec | None) -> Layer:
    return next((layer for layer in model.layer_types if spec and layer.spec == spec), _UNROTATED)


def _by_type(first: Model, second: Model) -> Iterator[_LayerMatch]:
    """Pairs types that share a name; failing that, each type of one with each of the other."""
    ours, theirs = _attention_layers(first), _attention_layers(second)
    if ours.keys() == theirs.keys():
        yield from (_LayerMatch(layer, theirs[name]) for name, layer in ours.items())
    elif len(first.specs) == len(second.specs) == 1 and len(ours) == len(theirs):
        yield _LayerMatch(_layer_of(first, first.specs[0]), _layer_of(second, second.specs[0]))
    else:
        yield from (_LayerMatch(a, b) for a in ours.values() for b in theirs.values())


def _attention_layers(model: Model) -> dict[str | None, Layer]:
    layers = model.layer_types
    return {each.layer_type: each for each in layers if each.layer_type not in WITHOUT_ROTATION}


def _last_position(model: Model) -> float:
    if model.grid:
        return max(abs(value) for axis in model.grid.coordinates for value in axis)
    return max(spec.max_position or 1 for spec in model.specs) - 1


def _compare(first: Model, second: Model, match: _LayerMatch, end: float) -> LayerDiff:
    a, b = match.first, match.second
    differences: list[Difference] = []
    drift = None
    if a.spec and b.spec:
        differences, drift = compare_specs(
            SourcedSpec(a.spec, a.sources),
            SourcedSpec(b.spec, b.sources),
            end,
            pairing_may_differ=is_reordered(first, second),
        )
    elif a.spec or b.spec:
        differences = [Difference("rotates", *(Side("yes" if x.spec else "no") for x in (a, b)))]
    return LayerDiff(
        part=first.part,
        layer_type=a.layer_type or b.layer_type,
        indices=match.indices,
        differences=tuple(differences),
        drift=drift,
    )


def _whole_part_differences(first: Model, second: Model) -> Iterator[Difference]:
    for field, describe in (
        ("query scale", _query_scale),
        ("scaling", _scaling_past_context),
        ("grid", _grid),
    ):
        a, b = describe(first), describe(second)
        if a.value != b.value:
            yield Difference(field, a, b)


def _query_scale(model: Model) -> Side:
    scale = model.query_scale
    if scale is None:
        return Side("none")
    return Side(f"beta {scale.beta:.6g} every {scale.length}", f"{model.query_scale_in} layers")


def _scaling_past_context(model: Model) -> Side:
    source = model.beyond_context
    return Side(source.value, source.origin) if source else Side("none")


def _grid(model: Model) -> Side:
    return Side(model.grid.describe() if model.grid else "none")
