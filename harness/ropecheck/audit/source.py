"""The checks that need the source's weights: the magnitude, and the order of Q and K."""

from collections.abc import Iterator
from pathlib import Path

from ropecheck.audit.engine import Reading
from ropecheck.audit.expectation import as_rotated
from ropecheck.audit.first_key import KeyCheck, check_first_key
from ropecheck.audit.results import checked, unchecked
from ropecheck.audit.subject import Subject
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.models.weights.checkpoint import Checkpoint, open_checkpoint
from ropecheck.models.weights.row_order import OrderCheck, check_order
from ropecheck.results import CaseResult

MAGNITUDE, ORDER = "magnitude", "order of Q and K"
_NOT_REPRODUCED = "layer 0's key could not be reproduced from the model's weights"


def check_source(
    subject: Subject, token: int | None, lone: Reading, seq_len: int | None
) -> Iterator[CaseResult]:
    """What can be checked. Weights that were given, and turn out of no use, leave a skipped case.

    The first token of `lone` is at position 0.
    """
    source = subject.source
    if not isinstance(source, str | Path) or (token is None and subject.own is None):
        return
    key, why_not = KeyCheck(), _NOT_REPRODUCED
    try:
        with naming(source):
            checkpoint = open_checkpoint(source)
            if checkpoint is None:
                return
            if token is not None:
                key = _first_key(subject, checkpoint, token, lone, seq_len)
    except InputError as error:
        why_not = str(error)
    is_due = token is not None and not subject.is_own_source
    if key.magnitude_is_known:
        description = f"Layer 0's key is {key.gain:.4g} times the one that the weights give."
        yield checked(MAGNITUDE, description, key.magnitude)
    elif is_due:
        yield unchecked(MAGNITUDE, why_not)
    if subject.is_own_source:
        return
    rows = _compare_rows(subject, source)
    if rows is not None and rows.status != "skip" and (rows.finding or not key.order):
        yield checked(ORDER, rows.message, rows.finding)
    elif key.gain is not None:
        yield checked(ORDER, "Layer 0's key against the one that the weights give.", key.order)
    elif is_due:
        yield unchecked(ORDER, why_not)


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
