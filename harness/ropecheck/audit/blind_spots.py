"""What an audit could not see, as the notes of its run."""

from collections.abc import Iterator, Mapping, Sequence

from ropecheck.audit.engine import Loaded, Reading
from ropecheck.audit.layers import Judged
from ropecheck.audit.softmax import SOFTMAX_SCALE
from ropecheck.audit.source import MAGNITUDE, ORDER
from ropecheck.audit.subject import Subject
from ropecheck.core.layer_ranges import layers_text

# Less than this is what float32 sums in another order make.
_NOTABLE_NOISE = 1e-4


def notes_on(
    subject: Subject, loaded: Loaded, lone: Reading, made: set[str], declined: Mapping[str, str]
) -> list[str]:
    """
    Args:
        made: the checks that have a case, of those that compare no tensors.
        declined: why each way of feeding was left out.
    """
    notes = []
    if subject.is_own_source:
        notes.append(
            "The target was judged against its own config, so a value that a conversion lost or "
            "added goes unseen. Give the original as --model."
        )
    if not subject.model.layers and len(subject.model.layer_types) > 1:
        notes.append("The order of the layer types is not known, so a layer may have any of them.")
    unseen = [*_of_engine(subject, loaded, lone, made), *_of_weights(subject, loaded, made)]
    for reason in dict.fromkeys(declined.values()):
        ways = _listed([way for way, why in declined.items() if why == reason])
        unseen.append(f"the engine's own positions in {ways} ({reason})")
    if unseen:
        notes.append(f"Not seen: {'; '.join(unseen)}.")
    return notes


def on_noise(rotations: Sequence[Judged]) -> Iterator[str]:
    """Of the layers that passed with an allowance which could hide a slight fault."""
    noises = {
        each.place.layer: each.sighting.noise
        for each in rotations
        if each.is_right and each.sighting and each.sighting.noise > _NOTABLE_NOISE
    }
    if noises:
        yield (
            f"In {layers_text(noises)} the input of the rotation is known only to within "
            f"{max(noises.values()):.2%} of a typical pair's length. A smaller fault goes unseen."
        )


def _of_engine(subject: Subject, loaded: Loaded, lone: Reading, made: set[str]) -> Iterator[str]:
    model = subject.model
    if any(attended.q is None for attended in lone.values()):
        yield "q"
    if SOFTMAX_SCALE not in made:
        yield "the softmax scale"
    if model.query_scale and model.query_scale_in == "unrotated":
        yield "the factor on q in the layers that do not rotate"
    if not loaded.takes_axes and any(spec.axes for spec in model.specs):
        yield "which axis each pair follows (the engine was given the positions of text)"
    if subject.expectation.layer_type is not None:
        yield f"the layers other than {subject.expectation.layer_type}"
    if model.other_parts:
        yield f"the model's {_listed(model.other_parts)} (`ropecheck run --part` checks a port)"


def _of_weights(subject: Subject, loaded: Loaded, made: set[str]) -> Iterator[str]:
    missing = [f"the {name}" for name in (MAGNITUDE, ORDER) if name not in made]
    if missing and loaded.token is None:
        yield f"{_listed(missing)} (the function's token is not known)"
    elif missing:
        yield f"{_listed(missing)} (give a --model that has the original weights)"


def _listed(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"
