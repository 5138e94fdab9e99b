"""From models, ports and types to the tasks that fill a grid."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec

from ropecheck.cases.selection import model_sources, settings_model
from ropecheck.core.errors import InputError
from ropecheck.models import DoesNotRotate, Model
from ropecheck.options.settings import Settings
from ropecheck.run.matrix.results import Place

# The cases that have a model's own head counts are no longer than this.
FEW_TOKENS = 8
# All that `settings_model` and `model_sources` read, but the model's name and the type.
_OF_CASES = ("overrides", "pairing", "layer_type", "part", "heads", "op", "norm", "query_scale")


class Entry(NamedTuple):
    """A cell that is yet to be filled: its model, or else why that could not be read."""

    place: Place
    settings: Settings
    model: Model | InputError


# One port's entries whose models have one rotation.
Task = tuple[Entry, ...]


def plan_tasks(
    models: Sequence[str], dtypes: Sequence[str], ports: Mapping[str, Settings]
) -> Iterator[Task]:
    """Port by port, so that a worker is kept for as long as it can be."""
    read = lru_cache(maxsize=None)(_read)
    for port, settings in ports.items():
        of_cases = Settings(**{name: getattr(settings, name) for name in _OF_CASES})
        alike: dict[bytes, list[tuple[str, Model | InputError]]] = {}
        for name in models:
            model, key = read(of_cases.replace(model=name))
            alike.setdefault(key, []).append((name, model))
        for group in alike.values():
            for dtype in dtypes:
                yield tuple(
                    Entry(Place(name, dtype, port), _for_cell(settings, name, dtype), model)
                    for name, model in group
                )


def _for_cell(settings: Settings, model: str, dtype: str) -> Settings:
    return settings.replace(model=model, dtype=dtype, cases=(), shard=None)


def _read(settings: Settings) -> tuple[Model | InputError, bytes]:
    """The model, and a key that those with the same rotation and longer cases share."""
    try:
        model = _model(settings)
        sources = model_sources(model, settings)
    except InputError as error:
        return error, repr(settings.model).encode()
    rotation = (
        [spec.identity() for spec in model.specs],
        (model.length, model.grid, model.parts, model.query_scale),
        [(each.name, each.tokens, each.elements) for each in sources if each.tokens > FEW_TOKENS],
    )
    return model, msgspec.json.encode(rotation)


def _model(settings: Settings) -> Model:
    try:
        model = settings_model(settings)
    except InputError:
        if settings.part is not None:
            _require_part(settings)
        raise
    assert model is not None
    return model


def _require_part(settings: Settings) -> None:
    """Among many models, one that lacks the part is no mistake."""
    whole = settings_model(Settings(model=settings.model, pairing=settings.pairing))
    if whole is not None and settings.part not in whole.parts:
        raise DoesNotRotate(f"it has no {settings.part} part that rotates")
