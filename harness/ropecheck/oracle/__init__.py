"""The exact oracle, and the budget of error that an honest evaluation may have against it."""

from ropecheck.oracle.frequencies import frequencies, magnitude
from ropecheck.oracle.rotation import exact_rotation, exact_tables, pair_positions

__all__ = ["exact_rotation", "exact_tables", "frequencies", "magnitude", "pair_positions"]
