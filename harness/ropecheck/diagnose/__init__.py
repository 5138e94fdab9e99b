"""Naming a fault from a port's outputs. `diagnose` is the one way in.

It is imported on first use, so that `ropecheck.diagnose.findings` stays cheap to import.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ropecheck.diagnose.pipeline import Explanation, diagnose

__all__ = ["Explanation", "diagnose"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.pipeline"), name)
