"""Causes that show only once many keys are pooled, as in a quantised cache or a real prompt.

Each is only proposed by a fit. It is named if the judge then finds no fault left in the keys.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import Array, Floats
from ropecheck.core.scalings import Linear, Yarn
from ropecheck.core.spec import MAX_THETA, RopeSpec
from ropecheck.diagnose.findings.saved_cache import MAGNITUDE_REAPPLIED
from ropecheck.diagnose.findings.scalings import SCALING_DROPPED, SCALING_FACTOR, SCALING_STRAY
from ropecheck.diagnose.findings.theta import THETA, THETA_DEFAULT
from ropecheck.judge import is_rounding
from ropecheck.judge.turning import pair_turns
from ropecheck.results import Finding

# With less noise, and one input, the usual diagnosis sees more than a pooled fit does.
_NOTABLE_NOISE = 1e-3
_DEFAULT_THETA = 10000
# A fit searches this far each way, in the logarithm of its value, and narrows in on its best.
_REACH, _STEPS, _NARROWING, _ROUNDS = 12.0, 48, 8, 6
_COARSE_ROUNDS = 2
_FITTED_TOKENS = 256
# A rounder value is preferred if it is within so many standard errors of the fitted one.
_STANDARD_ERRORS = 4
_USUAL_YARN_FACTORS = (2, 4, 8, 16, 32)


class _Proposal(NamedTuple):
    spec: RopeSpec
    finding: Finding


def pooled_causes(observations: Sequence[Observation], magnitude: float) -> list[Finding | None]:
    """The cause of each layer's fault, if it is one of those tried here.

    A cause that one layer showed is tried first on the next, so that they name the same value.

    Args:
        observations: of faulty layers, each with `repeats`.
        magnitude: the model's, which each key should have exactly once.
    """
    shown: dict[RopeSpec, _Proposal] = {}
    with np.errstate(all="ignore"):
        return [
            _reapplied_magnitude(seen, magnitude) or _frequency_cause(seen, shown)
            for seen in observations
        ]


def _frequency_cause(seen: Observation, shown: dict[RopeSpec, _Proposal]) -> Finding | None:
    """`shown` has the latest cause for each right rotation, and gains the one that is found."""
    repeats = seen.repeats
    if repeats is None:
        return None
    is_noisy = repeats.key_spread.any() or repeats.noise > _NOTABLE_NOISE
    if not is_noisy and (repeats.ids == repeats.ids[0]).all():
        return None
    if (known := shown.get(seen.spec)) and is_rounding(replace(seen, spec=known.spec)):
        return known.finding
    for spec, finding in _wrong_frequencies(seen):
        if is_rounding(replace(seen, spec=spec)):
            shown[seen.spec] = _Proposal(spec, _with_effect(finding, seen.spec, spec))
            return shown[seen.spec].finding
    return None


def _with_effect(finding: Finding, right: RopeSpec, used: RopeSpec) -> Finding:
    from ropecheck.diagnose.describe.effect import effect_between

    return msgspec.structs.replace(finding, effect=effect_between(right, used))


def _reapplied_magnitude(seen: Observation, magnitude: float) -> Finding | None:
    """Each token's key is the magnitude to some whole power times the first one's."""
    if magnitude == 1:
        return None
    spec = seen.spec
    block = slice(spec.rotary_offset, spec.rotary_offset + spec.rotary_dim)
    got, first = (side["k"].astype(np.float64) for side in (seen.after, seen.before))
    ratios = np.linalg.norm(got[..., block], axis=(1, 2)) / np.linalg.norm(
        first[..., block], axis=(1, 2)
    )
    powers = np.rint(np.log(ratios) / math.log(magnitude))
    if not np.isfinite(powers).all() or not powers.any():
        return None
    got[..., block] /= (magnitude**powers)[:, None, None]
    if not is_rounding(replace(seen, after={**seen.after, "k": got.astype(seen.after["k"].dtype)})):
        return None
    return MAGNITUDE_REAPPLIED.finding(
        f"multiplies cached keys by the magnitude {magnitude:.5g} again when it moves them, as at "
        "a context shift or cache reuse: keys of the same token differ by whole powers of it"
    )


def _wrong_frequencies(seen: Observation) -> Iterator[_Proposal]:
    spec = seen.spec
    if spec.exponents is not None or not oracle.frequencies(spec).any():
        return
    plain = spec.replace(scaling=None)
    if spec.scaling is not None:
        message = f"ignores the {spec.scaling.kind} scaling, and uses the plain frequencies"
        yield _Proposal(plain, SCALING_DROPPED.finding(message))

    sample = seen.take(slice(None, None, math.ceil(seen.tokens / _FITTED_TOKENS)))
    turns = np.nan_to_num(pair_turns(sample), posinf=0, neginf=0)
    steps = oracle.pair_positions(spec, sample.positions) * spec.direction
    angles, exponents = steps * oracle.frequencies(spec), np.arange(spec.pairs) / spec.pairs
    # Theta moves the ends of a ramp too, so it is fitted to the pairs that are scaled alike.
    ratios = oracle.frequencies(spec) / oracle.frequencies(plain)
    alike = np.isclose(ratios, ratios[0])
    for theta in _fitted(spec.theta, turns * alike, angles, exponents):
        if 1 < theta <= MAX_THETA:
            kind = THETA_DEFAULT if theta == _DEFAULT_THETA else THETA
            message = f"uses theta {theta:.10g}, not {spec.theta:.10g}"
            yield _Proposal(spec.replace(theta=theta), kind.finding(message))
    if spec.scaling is None or isinstance(spec.scaling, Linear):
        due = spec.scaling.factor if spec.scaling else 1
        for factor in _fitted(due, turns, angles, np.ones(spec.pairs)):
            message = f"divides every frequency by {factor:.6g}" + (
                f", not {due:.6g}" if spec.scaling else ", though the model has no scaling"
            )
            if 1e-3 <= factor <= 1e3:
                yield _Proposal(
                    spec.replace(scaling=Linear(factor)), SCALING_FACTOR.finding(message)
                )
    if spec.scaling is None and spec.max_position:
        for factor in _USUAL_YARN_FACTORS:
            message = f"applies YaRN with a factor of about {factor}, which the model does not have"
            for length in (spec.max_position, max(spec.max_position // factor, 1)):
                yarn = Yarn(factor, length, attention_factor=1.0)
                yield _Proposal(spec.replace(scaling=yarn), SCALING_STRAY.finding(message))


def _fitted(due: float, turns: Array, angles: Floats, powers: Floats) -> Iterator[float]:
    """The value v at which `angles` · (v / due) ** −powers best fits the turns, the roundest first.

    Each round looks only at the turns that its steps are fine enough to follow.
    """
    turns = turns / np.sqrt(np.abs(turns).mean(axis=0).clip(1e-30))
    best, step = 0.0, _REACH / _STEPS
    for done in range(_ROUNDS):
        trials = best + step * np.arange(-_STEPS, _STEPS + 1)
        is_followed = np.exp(-((angles * np.exp(-best * powers) * powers * step) ** 2))
        turned_back = turns * np.exp(-1j * angles * np.exp(-trials[:, None, None] * powers))
        by_pair = (turned_back * is_followed).sum(axis=1)
        # The first key's noise turns all of a pair alike. Once close, the fit ignores such a turn.
        agreement = by_pair.real if done < _COARSE_ROUNDS else np.abs(by_pair)
        best, step = float(trials[agreement.sum(axis=1).argmax()]), step / _NARROWING
    fitted, weights = angles * np.exp(-best * powers), np.abs(turns)
    turned_back = turns * np.exp(-1j * fitted)
    misses = np.angle(turned_back * turned_back.sum(axis=0).conj())
    slopes = (fitted - fitted.mean(axis=0)) * powers
    error = math.sqrt(np.sum((weights * slopes * misses) ** 2)) / np.sum(weights * slopes**2)
    value, tolerance = due * math.exp(best), _STANDARD_ERRORS * error + step * _NARROWING
    rounded = dict.fromkeys(float(f"{value:.{digits}g}") for digits in range(1, 7))
    yield from [each for each in rounded if abs(each / value - 1) <= tolerance and each != due][:2]
