"""Basic checks on observations, which every step of a diagnosis uses."""

import numpy as np

from ropecheck import oracle
from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import Array, bits, same_bits
from ropecheck.core.profile import Profile
from ropecheck.diagnose.hypothesis.behaviour import Behaviour, correct_port_budget
from ropecheck.diagnose.hypothesis.prediction import (
    SAMPLE_ELEMENTS,
    agrees,
    sample,
    storage_error,
    token_size,
    unpredicted,
)
from ropecheck.judge import is_rounding

# A larger call is slow to look into, and can have a fault that only its size brings out.
LARGE_TOKENS = 4096


def faulty_tokens(seen: Observation, profile: Profile) -> Array | None:
    """The first tokens that are clearly wrong, or None if the dense call has no fault.

    There are none of those if the fault shows only when the evidence is pooled.
    """
    if is_rounding(seen.by_way()["dense"], profile):
        return None
    correct = Behaviour.correct(seen.spec)
    size = max(1, SAMPLE_ELEMENTS // token_size(seen))
    for start in range(0, seen.tokens, size):
        if (wrong := unpredicted(correct, seen.take(slice(start, start + size)))).size:
            return np.asarray(start + wrong)
    return np.arange(0)


def is_faulty(seen: Observation, profile: Profile) -> bool:
    if not seen.after:
        return seen.failure is not None
    return not all(is_rounding(each, profile) for each in seen.by_way().values())


def differ(seen: Observation, a: Array, b: Array, tokens: Array | None = None) -> Array:
    """A mask of the elements in which two results differ by more than rounding allows."""
    honest = Behaviour.correct(seen.spec, iterated=True)
    positions = seen.positions if tokens is None else seen.positions[..., tokens]
    lost = honest.table(oracle.pair_positions(seen.spec, positions), seen.dtype)[1].max(axis=1)
    share = 4 * (lost / honest.m + seen.input_error)
    one, other = (side.astype(np.float64) for side in (a, b))
    # The largest value in the head stands for a pair's length, since the pairs are not yet known.
    size = np.fmin(*(np.nan_to_num(np.abs(side), posinf=0).max(axis=-1) for side in (one, other)))
    floor = correct_port_budget(seen.spec, seen.dtype).floor + 2 * seen.input_noise
    return ~agrees(one, other, (share[:, None] * size)[..., None] + floor)


def outputs_differ(a: Observation, b: Observation) -> Array:
    """Apply `differ` to two calls of one case: q's heads, then k's, on a sample of tokens."""
    if all(map(same_bits, a.got, b.got)):
        return np.zeros((0, 0, 0), bool)
    q, k = ((bits(x) != bits(y)).any(axis=(1, 2)) for x, y in zip(a.got, b.got, strict=True))
    tokens = sample(a, np.flatnonzero(q | k))
    one, other = (np.hstack([x[tokens] for x in side.got]) for side in (a, b))
    differs = differ(a, one, other, tokens)
    if a.stored_range is not None:
        # A value near the edge of a code may be stored as either neighbour.
        keys = slice(-a.got[1].shape[1], None)
        gap = np.abs(one[:, keys].astype(np.float64) - other[:, keys])
        differs[:, keys] &= ~(gap <= 3 * storage_error(a, tokens))
    return differs


def alike(a: Observation, b: Observation) -> bool:
    """Whether two calls of one case came out the same, as far as rounding allows."""
    if a.failure or b.failure:
        return (a.failure and a.failure.kind) == (b.failure and b.failure.kind)
    return not outputs_differ(a, b).any()


def some_tokens(case: Case, tokens: Array) -> Case:
    """Cut a case down to these tokens, keeping the last position if it sets the length."""
    largest = np.atleast_2d(case.positions).max(axis=0)
    if case.spec.depends_on_length and largest[tokens].max() < largest.max():
        tokens = np.append(tokens, largest.argmax())
    return case.take(tokens)
