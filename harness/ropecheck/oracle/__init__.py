"""The exact oracle, and the budget of error that a correct evaluation may have against it."""

from ropecheck.oracle.budget import rounding_budget
from ropecheck.oracle.drift import angle_budget, angle_drift
from ropecheck.oracle.frequencies import frequencies, magnitude
from ropecheck.oracle.fused import exact_output, output_bound, query_factors
from ropecheck.oracle.rotation import exact_rotation, exact_tables, pair_positions, turn

__all__ = [
    "angle_budget",
    "angle_drift",
    "exact_output",
    "exact_rotation",
    "exact_tables",
    "frequencies",
    "magnitude",
    "output_bound",
    "pair_positions",
    "query_factors",
    "rounding_budget",
    "turn",
]
