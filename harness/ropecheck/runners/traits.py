"""What a port declares about how it is to be called."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from ropecheck.errors import InputError
from ropecheck.settings import Framework

Function = TypeVar("Function", bound=Callable[..., Any])
_ATTRIBUTE = "ropecheck_traits"


class Traits(msgspec.Struct, frozen=True, kw_only=True):
    """The options of `port`. `recorded` marks a directory of outputs, which takes no new call."""

    framework: Framework = "numpy"
    device: str | None = None
    tables: bool = False
    batch: bool = False
    strided: bool = False
    outputs: bool = False
    recorded: bool = False

    def __post_init__(self) -> None:
        if self.framework not in ("numpy", "torch", "jax"):
            raise InputError(f"framework must be numpy, torch or jax, got {self.framework!r}")
        if self.framework == "jax" and (self.strided or self.outputs):
            raise InputError("jax arrays have no strides and cannot be written to")


def port(
    *,
    framework: Framework = "numpy",
    device: str | None = None,
    tables: bool = False,
    batch: bool = False,
    strided: bool = False,
    outputs: bool = False,
) -> Callable[[Function], Function]:
    """Declare how a Python port is to be called.

    Args:
        framework, device: the kind of array that it takes, and where they live.
        tables: call it as `port(q, k, cos, sin, spec)`, with float32 `[tokens, pairs]` tables.
        batch: give every array a batch axis before the tokens.
        strided: also call it with views into a packed QKV buffer whose gaps are poisoned.
        outputs: pass poisoned buffers as `out=(out_q, out_k)`, for it to fill.
    """
    traits = Traits(
        framework=framework,
        device=device,
        tables=tables,
        batch=batch,
        strided=strided,
        outputs=outputs,
    )

    def declare(function: Function) -> Function:
        setattr(function, _ATTRIBUTE, traits)
        return function

    return declare


def declared_traits(function: Callable[..., Any]) -> Traits:
    traits: Traits = getattr(function, _ATTRIBUTE, Traits())
    return traits
