"""`diff_models`: reads two models, and compares every part that both have."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ropecheck.core.errors import InputError
from ropecheck.core.spec import Pairing
from ropecheck.models import TEXT, DoesNotRotate, Model, naming_model
from ropecheck.models.diff.layers import compare_parts, is_reordered
from ropecheck.models.diff.results import Difference, LayerDiff, ModelDiff, Side, WeightOrder
from ropecheck.models.document import Document
from ropecheck.models.parts import part_names, read_other_parts, read_part
from ropecheck.models.read_options import ReadOptions
from ropecheck.models.sources import ModelSource, find_document, source_name
from ropecheck.results.outcome import Outcome, overall

_EXPORT_ADVICE = {"GGUF": "name that file to compare it", "ONNX": "`ropecheck audit` can run it"}


class _LoadedModel(NamedTuple):
    """One of the two models. `parts` has each part or the error that it raised, the main first."""

    source: ModelSource
    document: Document
    parts: dict[str, Model | InputError]

    @property
    def main_part(self) -> str:
        return next(iter(self.parts))


@dataclass
class _Findings:
    """The fields of a `ModelDiff`, while they are being gathered."""

    layers: list[LayerDiff] = field(default_factory=list)
    weights: WeightOrder | None = None
    unchecked: list[str] = field(default_factory=list)
    scope: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def diff_models(
    first: ModelSource,
    second: ModelSource,
    *,
    overrides: Sequence[str] = (),
    pairing: Pairing | None = None,
    part: str | None = None,
    complete: bool = True,
) -> ModelDiff:
    """How two models' rotations differ. Each is anything that `load_model` takes.

    Args:
        overrides, pairing: as `load_model` takes them, for the first model.
        part: compare only this one.
        complete: if False, what could not be compared does not make the outcome INCOMPLETE.

    Raises:
        InputError: either model's main part, or the part that was asked for, cannot be read.
    """
    a, b = _read(first, part, ReadOptions(overrides, pairing)), _read(second, part, ReadOptions())
    names = source_name(first), source_name(second)
    if a.main_part != b.main_part:
        raise InputError(
            f"{names[0]} is a {a.main_part} model and {names[1]} a {b.main_part} one; pass --part"
        )
    found = _Findings(scope=[f"the {part} part only"] if part else [])
    read = (*a.parts.values(), *b.parts.values())
    if not part and any(isinstance(model, Model) and model.has_unread_parts for model in read):
        found.scope.append("without a vision or audio part that is not known")
    for name in a.parts | b.parts:
        _compare_part(name, a.parts.get(name), b.parts.get(name), found)
    _compare_weights(a, b, found)
    _report_export("A", a, b, found)
    _report_export("B", b, a, found)

    is_misordered = found.weights is not None and found.weights.status == "fail"
    outcomes: list[Outcome] = ["FAIL" if found.layers or is_misordered else "PASS"]
    if found.unchecked and complete:
        outcomes.append("INCOMPLETE")
    return ModelDiff(
        first=names[0],
        second=names[1],
        outcome=overall(outcomes),
        same=overall(outcomes) == "PASS",
        layers=tuple(found.layers),
        weights=found.weights,
        unchecked=tuple(found.unchecked),
        scope=tuple(found.scope),
        notes=tuple(dict.fromkeys(found.notes)),
        warnings=(*_warnings("A", a), *_warnings("B", b)),
    )


def _read(source: ModelSource, part: str | None, options: ReadOptions) -> _LoadedModel:
    with naming_model(source_name(source)):
        try:
            document = find_document(source)
        except DoesNotRotate as error:  # A GGUF's header says so before any part is read.
            return _LoadedModel(source, Document(source_name(source), {}), {part or TEXT: error})
        name = part or part_names(document)[0]
        main: Model | InputError
        try:
            main = read_part(document, part, options)
        except DoesNotRotate as error:
            main = error
        others = {} if part else read_other_parts(document, name, options)
        return _LoadedModel(source, document, {name: main} | others)


def _compare_part(
    name: str, a: Model | InputError | None, b: Model | InputError | None, found: _Findings
) -> None:
    """A side is None if that model has no such part."""
    sides = {"A": a, "B": b}
    errors = {label: side for label, side in sides.items() if isinstance(side, InputError)}
    unread = [label for label, error in errors.items() if not isinstance(error, DoesNotRotate)]
    if a is None or b is None:
        found.scope.append(f"without the {name} part, which only {'B' if a is None else 'A'} has")
    elif isinstance(a, Model) and isinstance(b, Model):
        found.layers += compare_parts(a, b)
        if name == TEXT:
            _describe_extent(a, b, found)
    elif unread:
        found.unchecked.append(f"the {name} part of {unread[0]}: {errors[unread[0]]}")
    else:
        found.notes += [f"{label}: {error}" for label, error in errors.items()]
        if len(errors) == 1:
            rotates = (Side("no" if label in errors else "yes") for label in sides)
            found.layers.append(
                LayerDiff(part=name, differences=(Difference("rotates", *rotates),))
            )


def _describe_extent(a: Model, b: Model, found: _Findings) -> None:
    """Say which positions and layers were compared, where the two models' do not match."""
    contexts = a.specs[0].max_position, b.specs[0].max_position
    if contexts[0] != contexts[1]:
        found.notes.append(
            f"the contexts are {contexts[0]:,} and {contexts[1]:,}; the longer is compared"
        )
    counts = len(a.layers), len(b.layers)
    if not all(counts):
        found.scope.append("by layer type, since the order of the layers is not known")
    elif counts[0] != counts[1]:
        found.scope.append(f"the first {min(counts)} layers, of {counts[0]} and {counts[1]}")


def _compare_weights(a: _LoadedModel, b: _LoadedModel, found: _Findings) -> None:
    """Check the order of the rows of Q and K, which only a text model's converters change."""
    ours, theirs = a.parts.get(TEXT), b.parts.get(TEXT)
    if not (isinstance(ours, Model) and isinstance(theirs, Model)):
        return
    check = None
    if isinstance(a.source, str | Path) and isinstance(b.source, str | Path):
        from ropecheck.models.weights.row_order import check_order

        check = check_order(a.source, b.source, ours, theirs)
    if check is not None:
        found.weights = WeightOrder(check.status, check.message)
        if check.status == "skip":
            found.unchecked.append(check.message)
        elif check.unchecked:
            count, first = len(check.unchecked), check.unchecked[0]
            found.unchecked.append(f"the order of the rows of {count} matrices, from {first}")
        else:
            _count_layers(check.checked, ours, theirs, found)
        if check.is_sampled:
            found.scope.append("the weights of one head in each layer")
    elif a.document.has_weights and b.document.has_weights:
        message = "the order of Q and K: they were not found in safetensors or GGUF files of both"
        found.weights = WeightOrder("skip", message)
        found.unchecked.append(message)
    else:
        found.scope.append("configs only, no weights")
    if is_reordered(ours, theirs) and not (check and check.status == "fail"):
        note = (
            f"the pairing is {ours.specs[0].pairing} in A and {theirs.specs[0].pairing} in B, "
            "as their file formats require"
        )
        if found.weights is None:
            note += ". The conversion must reorder Q and K to match; give both with their weights "
            note += "to check that"
        found.notes.append(note)


def _count_layers(checked: Sequence[str], a: Model, b: Model, found: _Findings) -> None:
    """Every layer that rotates must have been compared. Each has a Q, though it may share its K."""
    rotating = sum(all(specs) for specs in zip(a.layers, b.layers, strict=False))
    if (missing := rotating - sum(name.endswith("q") for name in checked)) > 0:
        found.unchecked.append(
            f"the order of Q and K in {missing} layers, whose weights are missing"
        )


def _report_export(label: str, model: _LoadedModel, other: _LoadedModel, found: _Findings) -> None:
    """A folder's config says nothing of the rotation that is built into an export beside it."""
    export = model.document.unread_export
    if export is None:
        return
    path = Path(model.document.name, export.file).expanduser()
    if path.resolve() == Path(other.document.name).expanduser().resolve():
        return
    if model.document.has_weights:  # The folder means its checkpoint, which was compared.
        found.scope.append(f"without {label}'s {export.file}")
        return
    advice = _EXPORT_ADVICE.get(export.engine, "ropecheck cannot read that format")
    found.unchecked.append(
        f"the rotation in {label}'s {export.engine} model, {export.file}: {advice}"
    )


def _warnings(label: str, reading: _LoadedModel) -> list[str]:
    model = reading.parts[reading.main_part]
    return [f"{label}: {text}" for text in model.warnings] if isinstance(model, Model) else []
