"""Choosing the cases of one run from its settings."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ropecheck.cases.case import Source, digest
from ropecheck.cases.limits import PositionLimits
from ropecheck.cases.narrowing import LeftOut, narrow
from ropecheck.cases.operation import USUAL_QUERY_SCALE, OperationRequest
from ropecheck.cases.paths import find_cases
from ropecheck.core.errors import InputError
from ropecheck.core.installed import BUNDLED_CASES
from ropecheck.options.settings import Settings
from ropecheck.results import Shard

if TYPE_CHECKING:
    from ropecheck.models.model import Model

# A left-out case up to this size is built for its id, which takes a few milliseconds.
_QUICKLY_BUILT = 2**20


class Selection(NamedTuple):
    """`sources` and `left_out` are this shard's. `names` are those of all cases, before `-k`.

    `notes` say what else was not checked. The model's warnings are not among them. `all_sources`
    holds every case, before `-k` and sharding.
    """

    sources: list[Source]
    names: list[str]
    model: "Model | None"
    shard: Shard | None
    left_out: list[LeftOut]
    notes: list[str]
    all_sources: list[Source]


def select_cases(settings: Settings, *, sequences: bool = False) -> Selection:
    """With `sequences`, a model's single calls are followed by its sequences of calls."""
    _reject_unused_sequence_options(settings)
    model = settings_model(settings)
    found, notes = find_cases([Path(path) for path in settings.cases])
    if model is None and not settings.cases:
        if settings.heads:
            raise InputError("--heads model needs --model: the bundled cases have many head counts")
        found = [replace(source, path=None) for source in find_cases([BUNDLED_CASES]).sources]
    found = [fitted_source(source, settings) for source in found]
    if model is not None:
        if settings.calls is None:
            found += model_sources(model, settings)
        if sequences:
            found += sequence_sources(model, settings)
        notes += model_notes(model, settings)
    chosen = narrow(found, settings, lambda source: source.id, _left_out_id)
    names = [source.name for source in found]
    notes += chosen.notes
    return Selection(chosen.kept, names, model, chosen.shard, chosen.left_out, notes, found)


def sequence_sources(model: "Model", settings: Settings) -> list[Source]:
    from ropecheck.cases.model_sequences import model_sequences

    request = settings_request(settings, model)
    return [sequence.source() for sequence in model_sequences(model, settings, request)]


def _reject_unused_sequence_options(settings: Settings) -> None:
    given = {"--calls": settings.calls, "--search": settings.search, "--seed": settings.seed}
    flags = [flag for flag, value in given.items() if value is not None]
    if flags and settings.model is None:
        raise InputError(f"{flags[0]} needs --model: sequences of calls are made for a model")
    if settings.calls is not None and len(flags) > 1:
        raise InputError(f"--calls makes only the given calls, so it cannot go with {flags[1]}")
    if flags == ["--seed"]:
        raise InputError("--seed needs --search: the other sequences are fixed, to keep their ids")


def settings_limits(settings: Settings) -> PositionLimits:
    return PositionLimits(settings.max_position, settings.text_only)


def fitted_source(source: Source, settings: Settings) -> Source:
    """A case of a file or a suite, cut to the settings' limits and converted to their operation."""
    return settings_request(settings).source(settings_limits(settings).cut_source(source))


def _left_out_id(source: Source) -> str:
    """The case's own id, or a placeholder if the case is too large to build just for its id."""
    if source.sequence is not None or source.elements <= _QUICKLY_BUILT:
        return source.id
    return digest("left out", source.name, source.tokens, source.elements)


def settings_request(settings: Settings, model: "Model | None" = None) -> OperationRequest:
    """The operation that the settings ask for. With a model, its own eps and query scale apply."""
    asked = OperationRequest(
        op=settings.op,
        norm=settings.norm,
        query_scale=USUAL_QUERY_SCALE if settings.query_scale else None,
    )
    return asked if model is None else replace(asked, eps=model.norm_eps, query_scale=None)


def model_sources(model: "Model", settings: Settings) -> list[Source]:
    from ropecheck.cases.for_model import model_recipes

    recipes = model_recipes(
        model,
        settings.dtype or "float32",
        own_heads=settings.heads == "model",
        query_scale=settings.query_scale,
        limits=settings_limits(settings),
    )
    request = settings_request(settings, model)
    return [request.source(recipe.source()) for recipe in recipes]


def model_notes(model: "Model", settings: Settings) -> list[str]:
    """Notes on what the model has but the run does not check, and on flags that it does not use."""
    notes = []
    if model.other_parts:
        flags = " or ".join(f"--part {name}" for name in model.other_parts)
        notes.append(
            f"Only the {model.part} part of the model was checked. "
            f"Left out: {', '.join(model.other_parts)}; use {flags}."
        )
    if settings.query_scale and model.query_scale is None:
        notes.append("This model has no query scale, so --query-scale changed no case.")
    if model.query_scale is not None and not settings.query_scale and settings.op != "shift":
        notes.append(
            "The model also scales q by its position. That was not checked: "
            "--query-scale declares it as part of the port."
        )
    return notes


def settings_model(settings: Settings) -> "Model | None":
    if settings.model is None:
        given = {
            "--set": settings.overrides,
            "--pairing": settings.pairing,
            "--layer-type": settings.layer_type,
            "--part": settings.part,
            "--dtype": settings.dtype,
        }
        for flag in filter(given.get, given):
            raise InputError(f"{flag} needs --model: a case file has its own spec and dtype")
        return None
    from ropecheck.models import load_model

    return load_model(
        settings.model,
        overrides=settings.overrides,
        pairing=settings.pairing,
        layer_type=settings.layer_type,
        part=settings.part,
    )
