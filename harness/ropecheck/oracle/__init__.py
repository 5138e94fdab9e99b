"""The exact oracle, and the budget of error that an honest evaluation may have against it."""

from ropecheck.oracle.budget import angle_budget, rounding_budget
from ropecheck.oracle.frequencies import frequencies, magnitude
from ropecheck.oracle.rotation import exact_rotation, exact_tables, pair_positions, turn

__all__ = [
    "angle_budget",
    "exact_rotation",
    "exact_tables",
    "frequencies",
    "magnitude",
    "pair_positions",
    "rounding_budget",
    "turn",
]
