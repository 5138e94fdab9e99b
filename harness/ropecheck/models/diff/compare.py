"""`diff_models`: read two models, and compare every part that both have."""

from collections.abc import Sequence
from pathlib import Path

from ropecheck.core.errors import InputError
from ropecheck.core.spec import Pairing
from ropecheck.models import TEXT, DoesNotRotate, Model, naming_model
from ropecheck.models.diff.layers import compare_parts, is_reordered
from ropecheck.models.diff.results import Difference, LayerDiff, ModelDiff, Side, WeightOrder
from ropecheck.models.parts import read_other_parts, read_part
from ropecheck.models.request import Request
from ropecheck.models.sources import ModelSource, find_document, source_name

_Parts = dict[str, Model | InputError]


def diff_models(
    first: ModelSource,
    second: ModelSource,
    *,
    overrides: Sequence[str] = (),
    pairing: Pairing | None = None,
    part: str | None = None,
) -> ModelDiff:
    """How two models' rotations differ. Each is anything that `load_model` takes.

    Args:
        overrides, pairing: as `load_model` takes them, for the first model.
        part: compare only this one.

    Raises:
        InputError: either model cannot be read.
    """
    names = source_name(first), source_name(second)
    ours = _read(first, part, Request(overrides, pairing))
    theirs = _read(second, part, Request())
    if isinstance(ours, DoesNotRotate) or isinstance(theirs, DoesNotRotate):
        return _without_rotation(names, part or TEXT, ours, theirs)
    (a, our_others), (b, their_others) = ours, theirs
    if a.part != b.part:
        raise InputError(
            f"{names[0]} is a {a.part} model and {names[1]} a {b.part} one; pass --part"
        )
    layers, notes = compare_parts(a, b)
    for name in {**our_others, **their_others}:
        x, y = our_others.get(name), their_others.get(name)
        if isinstance(x, Model) and isinstance(y, Model):
            layers += compare_parts(x, y)[0]
        elif x is None or y is None:
            notes.append(f"only {'B' if x is None else 'A'} has the part {name}")
        else:
            notes.append(f"the part {name} is not compared: {y if isinstance(x, Model) else x}")
    weights = _weight_order(first, second, a, b)
    is_misordered = weights is not None and weights.status == "fail"
    if is_reordered(a, b) and not is_misordered:
        notes.append(_pairing_note(a, b, weights))
    return ModelDiff(
        first=names[0],
        second=names[1],
        same=not layers and not is_misordered,
        layers=tuple(layers),
        weights=weights,
        notes=tuple(notes),
        warnings=(*(f"A: {text}" for text in a.warnings), *(f"B: {text}" for text in b.warnings)),
    )


def _read(
    source: ModelSource, part: str | None, request: Request
) -> tuple[Model, _Parts] | DoesNotRotate:
    try:
        with naming_model(source_name(source)):
            document = find_document(source)
            model = read_part(document, part, request)
            return model, {} if part else read_other_parts(document, model, request)
    except DoesNotRotate as error:
        return error


def _without_rotation(names: tuple[str, str], part: str, *readings: object) -> ModelDiff:
    still = [reading for reading in readings if isinstance(reading, DoesNotRotate)]
    sides = [Side("no" if reading in still else "yes") for reading in readings]
    same = len(still) == len(readings)
    layer = LayerDiff(part=part, differences=(Difference("rotates", *sides),))
    return ModelDiff(
        first=names[0],
        second=names[1],
        same=same,
        layers=() if same else (layer,),
        notes=tuple(map(str, still)),
    )


def _weight_order(
    first: ModelSource, second: ModelSource, a: Model, b: Model
) -> WeightOrder | None:
    if not (isinstance(first, str | Path) and isinstance(second, str | Path)) or a.part != TEXT:
        return None
    from ropecheck.models.weights.row_order import check_order

    check = check_order(first, second, a, b)
    return WeightOrder(check.status, check.message) if check else None


def _pairing_note(a: Model, b: Model, weights: WeightOrder | None) -> str:
    note = (
        f"the pairing is {a.specs[0].pairing} in A and {b.specs[0].pairing} in B, "
        "as the conversion means it to be"
    )
    if weights is None:
        note += ". It must reorder Q and K to suit, which is checked only if both have weights"
    return note
