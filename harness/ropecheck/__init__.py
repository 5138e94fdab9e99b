"""Differential testing of rotary position embeddings."""

from ropecheck.errors import InputError, Unsupported
from ropecheck.spec import RopeSpec

__all__ = ["InputError", "RopeSpec", "Unsupported"]
