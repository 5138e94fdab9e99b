"""The note on a verdict that owes its `rounding` to the allowance for a fast sine."""

from collections.abc import Iterable

import numpy as np

from ropecheck import oracle
from ropecheck.judge.rounding import score_as_rounding
from ropecheck.judge.scores import score_tensor
from ropecheck.judge.yardstick import Yardstick
from ropecheck.observation import Observation
from ropecheck.profile import ROUNDED, Profile

NOTE_ID = "argument-reduction"


def fast_sine_note(observations: Iterable[Observation], profile: Profile) -> str | None:
    """`observations` have no fault."""
    shown = next((each for each in observations if _needs_fast_sine(each, profile)), None)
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


def _needs_fast_sine(observation: Observation, profile: Profile) -> bool:
    if observation.tables is not None:
        return False
    for name in observation.after:
        allowed = score_as_rounding(observation, name, profile).yardstick.profile
        accurate = Yardstick("budget", profile=allowed.replace(math="rounded"))
        if score_tensor(observation, name, accurate).over:
            return True
    return False
