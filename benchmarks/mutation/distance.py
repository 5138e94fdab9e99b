"""Whether a mutant differs by more than rounding, decided with no help from ropecheck's budget."""

import sys
from typing import Any, NamedTuple

import numpy as np

from mutation import port
from mutation.operators import Rotate
from ropecheck.cases.case import Case
from ropecheck.core.arrays import FORMATS, DType
from ropecheck.core.spec import RopeSpec

DTYPES: tuple[DType, ...] = ("float32", "bfloat16")
# It does if, in float64, a pair moves by more than this many roundings: of its length, in the
# data's type and in float32, and of its unscaled angle.
DATA_ROUNDINGS, FLOAT32_ROUNDINGS, ANGLE_ROUNDINGS = 6, 32, 128


class Trial(NamedTuple):
    """A drawn model's case, its float64 result, and how far each element may be from that."""

    model: RopeSpec
    case: Case
    exact: Any
    allowed: dict[DType, Any]


def trial_of(model: RopeSpec, case: Case) -> Trial:
    spec, x = case.spec, np.hstack((case.q, case.k)).astype(np.float64)
    steps = case.positions[:, None] if spec.axes is None else case.positions[list(spec.axes)].T
    fastest = np.maximum(port.frequencies(spec), port.powers(spec.theta, spec.rotary_dim))
    single = FLOAT32_ROUNDINGS + ANGLE_ROUNDINGS * (steps * fastest)[:, None]
    length = port.magnitude(spec) * np.hypot(*(x[..., member] for member in spec.channels()))
    allowed = {}
    for dtype in DTYPES:
        share = single * FORMATS["float32"].roundoff + DATA_ROUNDINGS * FORMATS[dtype].roundoff
        allowed[dtype] = np.full(x.shape, sys.float_info.min)
        for member in spec.channels(output=True):
            allowed[dtype][..., member] = length * share
    return Trial(model, case, in_float64(port.rotate, case), allowed)


def in_float64(rotate: Rotate, case: Case) -> Any:
    q, k = case.q.astype(np.float64), case.k.astype(np.float64)
    return np.hstack(rotate(q, k, case.positions, case.spec, np.float64))


def excesses(rotate: Rotate, trial: Trial) -> dict[DType, float]:
    """How many times the allowed distance the mutant is off, at most. Failing is infinitely far."""
    try:
        distance = np.abs(in_float64(rotate, trial.case) - trial.exact)
    except Exception:
        return dict.fromkeys(DTYPES, np.inf)
    distance[np.isnan(distance)] = np.inf
    return {dtype: float((distance / trial.allowed[dtype]).max()) for dtype in DTYPES}
