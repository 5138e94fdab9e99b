"""The checks that need the source's weights: the magnitude, and the order of Q and K."""

from collections.abc import Iterator
from pathlib import Path

from ropecheck.audit.expectation import as_rotated
from ropecheck.audit.first_key import KeyCheck, check_first_key, is_plain
from ropecheck.audit.reading import Reading
from ropecheck.audit.results import checked, unchecked
from ropecheck.audit.scope import Unseen
from ropecheck.audit.subject import Subject
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.models.weights.checkpoint import Checkpoint, open_checkpoint
from ropecheck.models.weights.row_order import OrderCheck, check_order
from ropecheck.results import CaseResult

MAGNITUDE, ORDER = "magnitude", "order of Q and K"
_NO_WEIGHTS = "give a --model that has the original weights"
_NO_MATCH = "layer 0's key could not be reproduced from the model's weights"


def check_source(
    subject: Subject, token: int | None, lone: Reading, seq_len: int | None
) -> Iterator[CaseResult | Unseen]:
    """For the magnitude and for the order, a result or the reason that there is none.

    The first token of `lone` is at position 0.
    """
    source, key, rows = subject.source, KeyCheck(), None
    why_not = _NO_WEIGHTS if token is not None else "the function's token is not known"
    is_due = False
    if isinstance(source, str | Path) and (token is not None or subject.own is not None):
        try:
            with naming(source):
                checkpoint = open_checkpoint(source)
                if checkpoint is not None and token is not None:
                    key, why_not = _first_key(subject, checkpoint, token, lone, seq_len), _NO_MATCH
                    is_due = is_plain(subject.model) and 0 in lone and not subject.is_own_source
        except InputError as error:
            checkpoint, why_not, is_due = None, str(error), not subject.is_own_source
        if checkpoint is not None and not subject.is_own_source:
            rows = _compare_rows(subject, source)

    def missing(name: str) -> CaseResult | Unseen:
        """Weights that were given, and should have been of use, leave a skip."""
        return unchecked(name, why_not) if is_due else Unseen(f"the {name}", why_not, f"no {name}")

    if key.magnitude_is_known:
        description = f"Layer 0's key is {key.gain:.4g} times the one that the weights give."
        yield checked(MAGNITUDE, description, key.magnitude)
    else:
        yield missing(MAGNITUDE)
    if rows is not None and rows.status != "skip" and (rows.finding or not key.order):
        yield checked(ORDER, rows.message, rows.finding)
    elif key.gain is not None and not subject.is_own_source:
        yield checked(ORDER, "Layer 0's key against the one that the weights give.", key.order)
    elif not subject.is_own_source:
        yield missing(ORDER)


def _first_key(
    subject: Subject, checkpoint: Checkpoint, token: int, lone: Reading, seq_len: int | None
) -> KeyCheck:
    specs = subject.expectation.specs_of(0)
    if 0 not in lone or len(specs) != 1 or specs[0] is None:
        return KeyCheck()
    spec = specs[0]
    attended = as_rotated(lone[0], spec)
    cached = subject.expectation.as_cached(0, spec, attended, seq_len)
    spec = spec.replace(seq_len=cached.seq_len)
    return check_first_key(checkpoint, subject.model, token, attended.k[0, 0], spec, cached)


def _compare_rows(subject: Subject, source: str | Path) -> OrderCheck | None:
    target = subject.request.target
    if subject.own is None or not isinstance(target, str | Path):
        return None
    return check_order(source, target, subject.model, subject.own)
