"""Loading a Python or library port into the process that will call it."""

from pathlib import Path
from typing import Any, NamedTuple

from ropecheck.core.errors import InputError
from ropecheck.core.port_target import Target
from ropecheck.ports.call.kernel import Kernel
from ropecheck.ports.load.python_import import load_function
from ropecheck.ports.load.python_port import python_kernel


class Request(NamedTuple):
    """`overrides` are the traits that the user's settings give."""

    target: Target
    overrides: dict[str, Any]
    header: str | None = None


def load_kernel(request: Request) -> Kernel:
    target, overrides, header = request
    if target.kind == "python":
        return python_kernel(load_function(target.location, target.function), overrides)
    if not target.function:
        from ropecheck.ports.load.library import library_kernel

        return library_kernel(Path(target.location), overrides)
    if header is None:
        raise InputError(f"give the header that declares {target.function}, with --header")
    from ropecheck.ports.load.c_function import c_kernel

    return c_kernel(Path(target.location), target.function, Path(header), overrides)
