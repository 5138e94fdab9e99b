"""Recovering the frequencies from the angles that a port turned its pairs by."""

from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation, Tensors
from ropecheck.cases.positions import first_axis
from ropecheck.core.arrays import Array, Floats, Positions
from ropecheck.oracle.drift import EPS
from ropecheck.results import Frequencies

# A pair of 1 radian a position, the fastest that models have, turns less than π in this many.
_SURE_STEP = 3
# An angle is off by up to this many roundings: of its product, and in a fast sine.
ANGLE_ROUNDINGS = 5
# A report's chart is drawn from no more pairs, tokens and heads than these.
_MAX_PAIRS, _MAX_TOKENS, _MAX_HEADS = 64, 64, 2
# A phase is good to this even in bfloat16, so it fixes the whole turns at 32 times the position.
_PHASE_NOISE = 2.0**-7
_REACHES = 32.0 ** np.arange(5)
# In radians: well above what bfloat16 does to a phase, and rarely met by chance.
_CLOSE = 0.05


class Rates(NamedTuple):
    """Signed radians per position, and their uncertainty. NaN where there is no measurement."""

    values: Floats
    error: Floats


def recover_rates(
    positions: Positions,
    turns: Array,
    known: Array,
    noise: float,
    *,
    basis_floor: float | None = None,
    sure_step: Floats | float = _SURE_STEP,
) -> Rates:
    """Read each pair's turn between its two lowest positions, and refine it at farther ones.

    A row counts only if it agrees with those before it, so a fault far out does no harm.

    Args:
        positions, turns, known: each `[rows, pairs]`. A turn is a complex number.
        noise: what a turn is typically off by, in radians.
        basis_floor: set if the turns are the port's own table entries, whose small sines keep all
            their digits. It is the least error that they have.
        sure_step: the largest distance over which a pair is known to turn by less than π.
    """
    usable = known & np.isfinite(turns) & (turns != 0)
    order = np.argsort(np.where(usable, np.abs(positions), np.inf), axis=0, kind="stable")
    at, turns, usable = (np.take_along_axis(each, order, 0) for each in (positions, turns, usable))
    rate, error = np.zeros(at.shape[1]), np.full(at.shape[1], np.inf)
    for row in range(1, len(at)):
        steps, phase = at[row] - at[0], np.angle(turns[row] * turns[0].conj())
        turn = wrapped(phase - rate * steps)
        of_row = np.full(len(rate), noise)
        if basis_floor is not None:
            swing = np.abs(rate * steps + turn) + 2 * np.abs(np.angle(turns[0]))
            of_row = of_row * np.minimum(swing, 1) + basis_floor
        angle = np.abs((rate + np.where(np.isinf(error), turn / steps, 0)) * at[row])
        of_row = 2 * of_row + ANGLE_ROUNDINGS * EPS * angle
        first = np.isinf(error) & (np.abs(steps) <= sure_step)
        is_consistent = np.isfinite(error) & (np.abs(turn) <= of_row + error * np.abs(steps))
        better = (of_row < error * np.abs(steps)) & (error * np.abs(steps) < 1)
        taken = usable[row] & (steps != 0) & (first | (is_consistent & better))
        rate = np.where(taken, rate + turn / steps, rate)
        error = np.where(taken, of_row / np.abs(steps), error)
    return Rates(np.where(np.isinf(error), np.nan, rate), error)


def wrapped(angles: Floats) -> Floats:
    """Without whole turns: from −π to π."""
    return (angles + np.pi) % (2 * np.pi) - np.pi


def pair_turns(observation: Observation, heads: int | None = None) -> Array:
    """Each output times its input's conjugate, summed over heads; complex `[tokens, pairs]`.

    Its phase is the angle that the pair was turned by, and its length the weight of the evidence.
    `heads` uses only so many of each tensor.
    """
    spec = observation.spec.as_rotation()
    x = _as_complex(observation.before, spec.channels(), heads)
    y = _as_complex(observation.after, spec.channels(output=True), heads)
    return np.asarray((y * x.conj()).sum(axis=1))


def observed_frequencies(observation: Observation) -> Frequencies:
    """Those that a case's own outputs show, for a report to draw beside the expected ones."""
    spec = observation.spec.as_rotation()
    if observation.tokens > _MAX_TOKENS:
        order = np.argsort(np.abs(first_axis(observation.positions)), kind="stable")
        observation = observation.take(
            order[np.geomspace(1, len(order), _MAX_TOKENS).astype(int) - 1]
        )
    pairs = np.arange(0, spec.pairs, -(-spec.pairs // _MAX_PAIRS))
    expected = oracle.frequencies(spec)[pairs]
    with np.errstate(all="ignore"):
        turns = pair_turns(observation, _MAX_HEADS)
        steps = oracle.pair_positions(spec, observation.positions) * spec.direction
        steps = np.where(np.isfinite(turns) & (turns != 0), steps, 0)[:, pairs]
        phases, sizes = np.angle(turns[:, pairs]), np.abs(steps)
        nearest = np.where(sizes > 0, sizes, np.inf).min(axis=0)
        rows = np.where(sizes <= nearest * _REACHES[:, None, None], sizes, 0).argmax(axis=1)
        rows = rows[np.append(True, (rows[1:] != rows[:-1]).any(axis=1))]
        # Position 0, where nothing turns, is the first row.
        at = np.vstack([np.zeros(len(pairs)), np.take_along_axis(steps, rows, 0)])
        values = np.vstack([np.ones(len(pairs)), np.take_along_axis(turns[:, pairs], rows, 0)])
        known = np.ones(at.shape, bool)
        found = recover_rates(at, values, known, _PHASE_NOISE, sure_step=np.pi / expected).values
        shown = np.isfinite(found)
        # A pair that is far too fast has made whole turns by then, which only other positions show.
        misses = np.where(steps == 0, 0, wrapped(phases - found * steps))
        is_confirmed = (sizes.max(axis=0) > nearest) & (np.abs(misses).max(axis=0) < _CLOSE)
        shown &= (nearest <= 1) | is_confirmed | (np.abs(found - expected) * nearest < _CLOSE)
    return Frequencies(
        pairs=tuple(pairs.tolist()),
        expected=tuple(float(f"{value:.7g}") for value in expected.tolist()),
        recovered=tuple(
            float(f"{value:.7g}") if known else None
            for value, known in zip(found.tolist(), shown.tolist(), strict=True)
        ),
    )


def _as_complex(tensors: Tensors, channels: tuple[slice, slice], count: int | None) -> Array:
    """`[tokens, heads of all tensors, pairs]`."""
    heads = np.concatenate([x[:, :count] for x in tensors.values()], axis=1).astype(np.float64)
    return heads[..., channels[0]] + 1j * heads[..., channels[1]]
