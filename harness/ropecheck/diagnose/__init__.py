"""Naming a fault from outputs alone. `diagnose` is the one way in."""

from ropecheck.diagnose.entry import Explanation, diagnose

__all__ = ["Explanation", "diagnose"]
