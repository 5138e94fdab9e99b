"""How a run's scope was narrowed, in phrases for its last line."""

import shlex
from typing import TYPE_CHECKING

from ropecheck.options.settings import Settings
from ropecheck.ports.declare.traits import Traits

if TYPE_CHECKING:
    from ropecheck.models.model import Model


def scope_phrases(settings: Settings, model: "Model | None", traits: Traits) -> list[str]:
    """`settings` include what the port declares."""
    phrases = []
    if model is not None and len(model.parts) > 1:
        phrases.append(f"{model.part} part only")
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
    if traits.tables:
        phrases.append("given cos and sin, so no frequencies")
    elif traits.takes_frequencies:
        phrases.append("given inv_freq, so no frequencies")
    return phrases
