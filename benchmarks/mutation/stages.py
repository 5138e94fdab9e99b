"""Whether outputs contradict the stage that a description names.

Nothing here uses the diagnosis.
"""

import numpy as np

from mutation.distance import trial_of
from ropecheck.cases.observation import Observation
from ropecheck.results.case import Stage


def refutes(stage: Stage, seen: Observation) -> bool:
    """Whether no change to that stage alone could give these outputs. Each check is necessary."""
    if seen.failure:
        return True
    spec, trial = seen.spec, trial_of(seen.spec, seen.case)
    given, got = (
        np.hstack([*side.values()]).astype(np.float64) for side in (seen.before, seen.after)
    )
    rotated = np.r_[spec.channels(output=True)]
    if stage != "wiring" and np.delete(got != given, rotated, -1).any():
        return True
    if stage in ("wiring", "rotation"):
        return False
    first, second = spec.channels(output=True)
    y, right = (x[..., first] + 1j * x[..., second] for x in (got, trial.exact))
    # What each pair is multiplied by, beyond the right rotation, and what rounding adds to that.
    error = y / right
    slack = trial.allowed[seen.dtype][..., first] / np.abs(right)  # type: ignore[index]
    steady = slack.min()
    checks = [np.abs(error - error[:, :1]) > 2 * steady * np.maximum(np.abs(error), 1)]
    if stage in ("frequencies", "positions", "angles"):
        checks.append(np.abs(np.abs(error) - 1) > steady)
    if stage == "magnitude":
        checks.append(np.abs(error.imag) > slack * np.abs(error))
    if stage == "frequencies":
        checks.append(_breaks_from_steady_rate(error[:, 0], slack[:, 0], seen))
    return any(check.any() for check in checks)


def _breaks_from_steady_rate(error: np.ndarray, slack: np.ndarray, seen: Observation) -> np.ndarray:
    """Near position 0, the error at position p must be the p-th power of that at position 1."""
    spec = seen.spec
    at = seen.positions[:, None] if spec.axes is None else seen.positions[list(spec.axes)].T
    at = np.broadcast_to(at, error.shape)
    at_one = np.take_along_axis(error, (at == 1).argmax(axis=0)[None], 0)
    # The true frequency is unknown, and so is the rounding of its product with the position.
    allowed = slack + at * (slack.min() + np.abs(np.angle(at_one)) / 16)
    is_checked = (at == 1).any(axis=0)
    return np.asarray(is_checked & (np.abs(error - np.exp(1j * at * np.angle(at_one))) > allowed))
