"""What an audit could not see: short phrases for the last line, and notes with the reasons."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ropecheck.audit.engine import Loaded
from ropecheck.audit.layers import Judged
from ropecheck.audit.reading import Reading
from ropecheck.audit.subject import Subject
from ropecheck.core.layer_ranges import layers_text
from ropecheck.models import Model
from ropecheck.options.settings import Settings

# Less than this is what float32 sums in another order make.
_NOTABLE_NOISE = 1e-4


class Unseen(NamedTuple):
    """Something outside an audit's scope.

    Attributes:
        what: its name in the note.
        why: the reason, if the name does not make it plain.
        phrase: for the last line. It may be empty for something that is no part of the rotation.
    """

    what: str
    why: str = ""
    phrase: str = ""


def asked_scope(settings: Settings) -> Iterator[str]:
    """Phrases for what the user took out."""
    if settings.max_position is not None:
        yield f"positions below {settings.max_position}"
    if settings.text_only:
        yield "text only"
    if settings.layer_type is not None:
        yield f"{settings.layer_type} layers only"


def unseen_in_engine(subject: Subject, loaded: Loaded, lone: Reading) -> Iterator[Unseen]:
    model = subject.model
    if subject.is_own_conversion:
        yield Unseen("what the conversion lost", "--model is the file itself", "engine only")
    if any(attended.q is None for attended in lone.values()):
        yield Unseen("q", phrase="keys only")
    if model.query_scale and model.query_scale_in == "unrotated":
        what = "the factor on q in the layers that do not rotate"
        yield Unseen(what, phrase="without the query scale")
    if not loaded.takes_axes and any(spec.axes for spec in model.specs):
        why = "the engine was given the positions of text"
        yield Unseen("which axis each pair follows", why, "text only")
    if not model.layers and len(model.layer_types) > 1:
        why = "the config does not give their order"
        yield Unseen("which type each layer has", why, "layer types in any order")
    yield from unseen_in_model(model)
    yield from (Unseen("", phrase=phrase) for phrase in loaded.scope)


def unseen_in_model(model: Model) -> Iterator[Unseen]:
    """What the model has, and its specs do not describe."""
    if model.other_parts:
        what = f"the model's {_listed(model.other_parts)}"
        yield Unseen(what, "`ropecheck run --part` checks a port", "text model only")
    elif model.has_unread_parts:
        yield Unseen("", phrase="text model only")
    if model.beyond_context is not None:
        yield Unseen("", phrase=f"without {model.beyond_context.value}")
    yield from (Unseen("", phrase=phrase) for phrase in model.unchecked)


def scope_phrases(unseen: Sequence[Unseen]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.phrase for each in unseen if each.phrase))


def unseen_notes(unseen: Sequence[Unseen]) -> list[str]:
    """One note, in which the things with the same reason stand together."""
    by_reason: dict[str, list[str]] = {}
    for each in unseen:
        if each.what:
            by_reason.setdefault(each.why, []).append(each.what)
    parts = [_listed(names) + (f" ({why})" if why else "") for why, names in by_reason.items()]
    return [f"Not seen: {'; '.join(parts)}."] if parts else []


def _noises(rotations: Sequence[Judged]) -> dict[int, float]:
    """For each layer that passed with an allowance for noise in its input, the largest one."""
    noises = [
        (each.key.layer, seen.repeats.noise)
        for each in rotations
        if each.is_right and (seen := each.record.observation) and seen.repeats
        if seen.repeats.noise > _NOTABLE_NOISE
    ]
    return dict(sorted(noises))


def noise_scope(rotations: Sequence[Judged]) -> list[str]:
    noises = _noises(rotations)
    return [f"input noise of {max(noises.values()):.2%} allowed"] if noises else []


def noise_notes(rotations: Sequence[Judged]) -> list[str]:
    if not (noises := _noises(rotations)):
        return []
    return [
        f"In {layers_text(noises)} the input of the rotation is known only to within "
        f"{max(noises.values()):.2%} of a typical pair's length, which was added to the budget."
    ]


def _listed(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"
