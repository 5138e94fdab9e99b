"""The frequencies that a case's own outputs show, for setting beside the expected ones."""

import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation, Tensors
from ropecheck.cases.positions import first_axis
from ropecheck.core.arrays import Array
from ropecheck.results import Frequencies

_MAX_PAIRS = 64
_MAX_TOKENS = 64
# A phase is good to 1/256 even in bfloat16, so it fixes the whole turns at 64 times the position.
_REACHES = 64.0 ** np.arange(4)
# In radians: well above what bfloat16 does to a phase, and rarely met by chance.
_CLOSE = 0.05


def pair_turns(observation: Observation) -> Array:
    """Each output times its input's conjugate, summed over heads; complex `[tokens, pairs]`.

    Its phase is the angle that the pair was turned by, and its length the weight of the evidence.
    """
    spec = observation.spec.as_rotation()
    x = _as_complex(observation.before, spec.channels())
    y = _as_complex(observation.after, spec.channels(output=True))
    return np.asarray((y * x.conj()).sum(axis=1))


def observed_frequencies(observation: Observation) -> Frequencies:
    """Read each pair's turn at its smallest position, and refine it at ever larger ones."""
    spec = observation.spec.as_rotation()
    if observation.tokens > _MAX_TOKENS:
        order = np.argsort(np.abs(first_axis(observation.positions)), kind="stable")
        observation = observation.take(
            order[np.geomspace(1, len(order), _MAX_TOKENS).astype(int) - 1]
        )
    pairs = np.arange(0, spec.pairs, -(-spec.pairs // _MAX_PAIRS))
    expected = oracle.frequencies(spec)[pairs]
    with np.errstate(all="ignore"):
        turns = pair_turns(observation)
        steps = oracle.pair_positions(spec, observation.positions) * spec.direction
        steps = np.where(np.isfinite(turns) & (turns != 0), steps, 0)[:, pairs]
        phases, sizes = np.angle(turns[:, pairs]), np.abs(steps)
        nearest = np.where(sizes > 0, sizes, np.inf).min(axis=0)
        found, columns = np.zeros(len(pairs)), np.arange(len(pairs))
        for reach in _REACHES:
            token = np.where(sizes <= nearest * reach, sizes, 0).argmax(axis=0)
            step = steps[token, columns]
            found += _within_half_a_turn(phases[token, columns] - found * step) / step
        # Past half a turn at the smallest position, the whole turns could only be guessed.
        shown = np.isfinite(found) & (nearest * expected < np.pi)
        # A pair that is far too fast has made whole turns by then, which only other positions show.
        misses = np.where(steps == 0, 0, _within_half_a_turn(phases - found * steps))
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


def _within_half_a_turn(angles: Array) -> Array:
    return np.asarray((angles + np.pi) % (2 * np.pi) - np.pi)


def _as_complex(tensors: Tensors, channels: tuple[slice, slice]) -> Array:
    """`[tokens, heads of all tensors, pairs]`."""
    heads = np.concatenate(list(tensors.values()), axis=1).astype(np.float64)
    return heads[..., channels[0]] + 1j * heads[..., channels[1]]
