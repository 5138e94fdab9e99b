"""The thread's rounding mode and flush-to-zero setting, which any code in the process may change.

Loading a library that was linked with `-ffast-math` is enough. If the reference and the judge ran
under the mode that a port set, they would share its errors.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ropecheck._native import lib


class FloatMode(NamedTuple):
    """As `rc_float_mode` in float_mode.h."""

    rounding: int = 0
    flush: int = 0


STANDARD = FloatMode()
_CALLERS_MODE: ContextVar[FloatMode] = ContextVar("callers_mode")


def current_mode() -> FloatMode:
    mode = lib.rc_get_float_mode()
    return FloatMode(mode.rounding, mode.flush)


def set_mode(mode: FloatMode) -> None:
    lib.rc_set_float_mode(mode)


def callers_mode() -> FloatMode:
    """The mode of the program that called ropecheck, from before any `standard_mode`."""
    return _CALLERS_MODE.get(current_mode())


@contextmanager
def standard_mode() -> Iterator[None]:
    """Round to nearest and keep subnormals, then go back to the mode that was found."""
    found = current_mode()
    token = _CALLERS_MODE.set(callers_mode())
    set_mode(STANDARD)
    try:
        yield
    finally:
        set_mode(found)
        _CALLERS_MODE.reset(token)
