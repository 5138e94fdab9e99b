"""Measuring: pure functions from arrays to figures and verdicts."""

from ropecheck.measure.trial import Trial
from ropecheck.measure.ulp import UNBOUNDED_ULP, UlpSummary, compare, ulp_distance

__all__ = ["UNBOUNDED_ULP", "Trial", "UlpSummary", "compare", "ulp_distance"]
