"""How a run's scope was narrowed, in phrases for its last line."""

import shlex
from typing import TYPE_CHECKING

from ropecheck.options.settings import Settings
from ropecheck.ports.declare.traits import Traits

if TYPE_CHECKING:
    from ropecheck.models.model import Model


def model_phrases(model: "Model", *, checks_query_scale: bool) -> list[str]:
    """What the model has, and a check of its specs does not cover."""
    phrases = []
    if model.other_parts or model.has_unread_parts:
        phrases.append(f"{model.part} part only")
    if model.query_scale is not None and not checks_query_scale:
        phrases.append("without the query scale")
    if model.beyond_context is not None:
        phrases.append(f"without {model.beyond_context.value}")
    return [*phrases, *model.unchecked]


def scope_phrases(
    settings: Settings, model: "Model | None", traits: Traits, newer_cases: int = 0
) -> list[str]:
    """`settings` include what the port declares. `newer_cases` came after a directory's export."""
    phrases = []
    if model is not None:
        # A cache shift moves only keys, so it has no query scale to leave out.
        covered = settings.query_scale or settings.op == "shift"
        phrases += model_phrases(model, checks_query_scale=covered)
    if settings.layer_type is not None:
        phrases.append(f"{settings.layer_type} layers only")
    limits = [settings.max_position]
    if model is not None and model.beyond_context is not None:
        limits += [spec.max_position for spec in model.specs]
    if any(limits):
        phrases.append(f"positions below {min(filter(None, limits))}")
    if settings.text_only:
        phrases.append("text positions only")
    if settings.max_tokens is not None:
        phrases.append(f"calls of up to {settings.max_tokens} tokens")
    phrases += [f"-k {shlex.quote(text)}" for text in settings.select]
    phrases += [f"--skip {shlex.quote(text)}" for text in settings.skip]
    if traits.recorded and model is not None:
        phrases.append("single calls only")
    if newer_cases:
        cases = "1 case that is" if newer_cases == 1 else f"{newer_cases} cases that are"
        phrases.append(f"without {cases} newer than these outputs")
    if traits.tables:
        phrases.append("given cos and sin, so no frequencies")
    elif traits.takes_frequencies:
        phrases.append("given inv_freq, so no frequencies")
    return list(dict.fromkeys(phrases))
