"""The note for a port that has no fault only because a fast sine is allowed for."""

from collections.abc import Iterable

import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import first_axis
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.judge.rounding import GRANTED
from ropecheck.judge.scores import score_tensor
from ropecheck.judge.yardstick import Yardstick

NOTE_ID = "argument-reduction"
# An error that is outside every other allowance must come from the sine.
_ALL_BUT_THE_SINE = GRANTED.replace(math="rounded", frequency="iterated", store="truncate")
# Its error grows with the position, so the farthest tokens show it.
_TOKENS = 256


def fast_sine_note(observations: Iterable[Observation]) -> str | None:
    """`observations` have no fault."""
    shown = next(filter(_needs_fast_sine, observations), None)
    if shown is None:
        return None
    spec = shown.spec
    end = spec.max_position - 1 if spec.max_position else np.abs(shown.positions).max().item()
    fast, accurate = (
        oracle.angle_drift(spec, each)[1] for each in (Profile(math="fast-sine"), ROUNDED)
    )
    where = f"position {end:,}" + (", the end of the context" if spec.max_position else "")
    return (
        "The errors are those of a fast sine, such as a GPU's, which takes whole turns off the "
        f"angle in float32. That is rounding, and no fault. At {where}, it costs the fastest pair "
        f"up to {end * (fast - accurate).max():.2g} radians. [{NOTE_ID}]"
    )


def _needs_fast_sine(observation: Observation) -> bool:
    if observation.tables is not None:
        return False
    farthest = observation.take(np.argsort(np.abs(first_axis(observation.positions)))[-_TOKENS:])
    yardstick = Yardstick("budget", profile=_ALL_BUT_THE_SINE)
    return any(score_tensor(farthest, name, yardstick).over for name in farthest.after)
