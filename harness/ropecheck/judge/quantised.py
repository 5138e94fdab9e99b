"""Noticing that a port's keys were quantised, when the user has not said so."""

from dataclasses import replace

from ropecheck.cases.observation import Observation
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.judge.stored import grid_formats
from ropecheck.judge.verdict import is_rounding


def quantised_format(observation: Observation, profile: Profile = ROUNDED) -> str | None:
    """The format that k's outputs appear to be stored in, if they do and none was declared.

    Of several formats with the same grid, one in which the rotation is right is preferred.
    """
    if "k" not in observation.after or observation.stored_as or observation.repeats:
        return None
    formats = grid_formats(observation.after["k"])
    if formats:
        # Inputs that lie on the grid themselves, as basis vectors do, show nothing.
        of_inputs = grid_formats(observation.before["k"])
        formats = [name for name in formats if name not in of_inputs]
    right = (name for name in formats if is_rounding(replace(observation, stored_as=name), profile))
    return next(right, formats[0] if formats else None)
