"""The widest budget that rounding can claim, and the position from which outputs leave it."""

from itertools import product

import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.core.profile import RATIO_FORMULAS, ROUNDED, Profile
from ropecheck.judge.bias import is_shortened
from ropecheck.judge.channels import damaged_elements
from ropecheck.judge.heatmap import Rows
from ropecheck.judge.scores import score_tensor
from ropecheck.judge.yardstick import Scores, Yardstick
from ropecheck.reference import Plan

# The arithmetic that any port is granted, with no evidence of how it computes.
GRANTED = Profile(math="fast-sine", flush="on", narrow="mscale")
# The budget of a ratio's powers would also admit a theta off by 0.001%. So it is granted only to
# outputs that have exactly the errors of one of these. Another `powf` can move the ratio by an ULP.
RATIO_PROFILES = tuple(
    Profile(frequency=formula, step_ulps=step_ulps)
    for step_ulps, formula in product((0, -1, 1), RATIO_FORMULAS)
)
# Most guesses at the arithmetic fail on the worst few tokens, which saves trying the rest.
_TRIED_FIRST = 8


def granted(profile: Profile) -> Profile:
    """`GRANTED`, with what `profile` declares beyond it."""
    return GRANTED.replace(frequency=profile.frequency, store=profile.store, sine=profile.sine)


def score_as_rounding(
    observation: Observation, name: str, profile: Profile, rows: Rows | None = None
) -> Scores:
    """The scores in the widest budget that the outputs show a need for and qualify for."""

    def score(widened: Profile) -> Scores:
        return score_tensor(observation, name, Yardstick("budget", profile=widened), rows)

    allowed = granted(profile)
    scores = score(allowed)
    if scores.over and allowed.store == "nearest" and is_shortened(observation, name):
        # With the magnitude truncated too, the budget would hide a magnitude left off one table.
        allowed = allowed.replace(store="truncate", narrow="products")
        scores = score(allowed)
    if not scores.over or profile.uses_ratio or observation.tables is not None:
        return scores
    worst = observation.take(scores.worst_tokens(_TRIED_FIRST))
    # The budget of repeated multiplication covers the errors of all of `RATIO_PROFILES`.
    widest = Yardstick("budget", profile=allowed.replace(frequency="iterated"))
    if score_tensor(worst, name, widest).over:
        return scores
    for ratio in RATIO_PROFILES:
        if not any(_depart(each, name, ratio, allowed).over for each in (worst, observation)):
            return score(allowed.replace(frequency=ratio.frequency))
    return scores


def _depart(observation: Observation, name: str, ratio: Profile, allowed: Profile) -> Scores:
    """How far the outputs are from those of the reference under `ratio`."""
    plan = Plan(observation.spec, ratio, observation.dtype)
    emulated = plan.rotate_tensor(name, observation.before[name], observation.positions)
    return score_tensor(observation, name, Yardstick("shared", profile=allowed, target=emulated))


def first_failing_position(observation: Observation, name: str, scores: Scores) -> float | None:
    """The position nearest to 0 at which a pair is above the limit."""
    failing = np.flatnonzero(scores.by_token > scores.yardstick.limit)
    if not failing.size:
        return None
    at = oracle.pair_positions(observation.spec, observation.reported_positions[..., failing])
    if observation.spec.axes is not None:
        # Each pair has a position of its own, so score again with a row for each token.
        rows = Rows(((0, 0),) * len(failing), np.arange(len(failing), dtype=np.int32))
        again = score_tensor(observation.take(failing), name, scores.yardstick.take(failing), rows)
        by_pair = again.cells > scores.yardstick.limit
        at = at[by_pair] if by_pair.any() else at
    return nearest_to_zero(at)


def nearest_to_zero(positions: np.ndarray) -> float:
    position: float = positions.flat[np.abs(positions).argmin()].item()
    return position


def first_fault_position(observation: Observation, profile: Profile = ROUNDED) -> float | None:
    """The position nearest to 0 that rounding cannot explain. A bias has none, nor has rounding."""
    found = []
    for name in observation.after:
        if (damaged := damaged_elements(observation, name)) is not None:
            found.append(nearest_to_zero(observation.positions[..., damaged.any(axis=(1, 2))]))
        scores = score_as_rounding(observation, name, profile)
        if not scores.over:
            continue
        # A port that takes a ratio's powers leaves the granted budget long before its fault.
        readings = [scores]
        allowed = scores.yardstick.profile
        widest = Yardstick("budget", profile=allowed.replace(frequency="iterated"))
        under_any = first_failing_position(
            observation, name, score_tensor(observation, name, widest)
        )
        if under_any != first_failing_position(observation, name, scores):
            readings += [_depart(observation, name, ratio, allowed) for ratio in RATIO_PROFILES]
        firsts = (first_failing_position(observation, name, each) for each in readings)
        found.append(max((first for first in firsts if first is not None), key=abs))
    return min(found, key=abs, default=None)
