"""Causes in how the pairs are turned, which even a port that is given its tables can have."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ropecheck import oracle
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.describe.wording import spans
from ropecheck.diagnose.findings.pairs import APPLIED_TWICE, COS_SIN_SWAPPED, DIRECTION
from ropecheck.diagnose.findings.theta import FREQUENCIES_ZERO
from ropecheck.diagnose.findings.width import TAIL_UNROTATED
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import Cause, Modification, cause, setting
from ropecheck.diagnose.measure.table import Table

_FORMULA = "Compute y0 = x0·cos − x1·sin and y1 = x0·sin + x1·cos."
# The pairs that one step of a vector loop may take.
_LANES = (64, 32, 16, 8, 4, 2)


def propose_rotations(behaviour: Behaviour, table: Table) -> Iterator[Cause]:
    yield _reversed(behaviour.model)
    yield cause(
        APPLIED_TWICE, "applies the rotation twice: every angle is doubled", setting(times=2), 1.05
    )
    yield cause(
        COS_SIN_SWAPPED,
        "takes the sine for the cosine and the cosine for the sine",
        setting(swapped=True),
    )
    yield from _propose_still_pairs(behaviour, table)


def _reversed(model: RopeSpec) -> Cause:
    if model.op == "backward":
        message = "turns the gradient the way the forward rotation turns, and not back"
        fix = "The backward is the transpose: negate the sine, dx0 = dy0·cos + dy1·sin."
    elif model.direction == 1:
        message = "turns backwards, by the negative of each angle"
        fix = f"{_FORMULA} If the model was trained with the other sign: --set direction=-1"
    else:
        message = "turns forwards, but the model turns by the negative of each angle"
        fix = "Multiply each angle by the spec's direction, which is -1."
    return cause(DIRECTION, message, lambda now: now.on(direction=-now.spec.direction), fix=fix)


def _still_from(first: int, pairs: int) -> tuple[Modification, Modification]:
    """Pairs that do not turn are passed through, or else still get the magnitude."""
    kept = tuple(float(pair < first) for pair in range(pairs))
    return setting(turning=first), setting(multiples=kept)


def propose_no_turn(behaviour: Behaviour) -> Iterator[Cause]:
    for change in _still_from(0, behaviour.spec.pairs):
        yield cause(
            FREQUENCIES_ZERO,
            "turns no pair at any position that was tried, as if every frequency were zero",
            change,
            0.9,
        )


def _propose_still_pairs(behaviour: Behaviour, table: Table) -> Iterator[Cause]:
    pairs, least = behaviour.spec.pairs, 0 if table.from_basis else table.noise
    moves = (np.abs(np.angle(table.values)) > least) & table.known
    turning = int(np.flatnonzero(moves.any(axis=0)).max(initial=-1)) + 1
    if turning == 0:
        yield from propose_no_turn(behaviour)
    elif turning < pairs and oracle.frequencies(behaviour.model)[turning:].any():
        named = partial(
            cause,
            TAIL_UNROTATED,
            f"leaves {spans('pair', range(turning, pairs))} unrotated",
            fix=f"Handle the pairs that are left after the vector loop: there are {pairs}.",
        )
        for lanes in _LANES:
            if pairs - pairs % lanes == turning:
                yield named(partial(_without_tail, lanes), 1.08)
        for change in _still_from(turning, pairs):
            yield named(change, 1.1).only_like(behaviour.model, lambda spec: spec.pairs)


def _without_tail(lanes: int, behaviour: Behaviour) -> Behaviour:
    pairs = behaviour.spec.pairs
    return behaviour.replace(turning=pairs - pairs % lanes)
