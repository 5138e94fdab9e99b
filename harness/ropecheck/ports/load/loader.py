"""Loading a Python or library port into the process that will call it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ropecheck.core.port_target import Target
from ropecheck.ports.call.kernel import Kernel
from ropecheck.ports.declare.prototype import Prototype
from ropecheck.ports.declare.signature import parse_signature
from ropecheck.ports.load.python_import import load_function
from ropecheck.ports.load.python_port import python_kernel


class PortRequest(NamedTuple):
    """What a host needs to load a port.

    Attributes:
        overrides: the traits that the user's settings give.
        compiled: the function's prototype, if the library was built from a source file.
    """

    port: Target | Callable[..., Any]
    overrides: dict[str, Any]
    header: str | None = None
    compiled: Prototype | None = None


def load_kernel(request: PortRequest) -> Kernel:
    target, overrides, header, compiled = request
    if not isinstance(target, Target):
        return python_kernel(target, overrides)
    if target.kind == "python":
        return python_kernel(load_function(target.location, target.function), overrides)
    # These need cffi, which another interpreter's environment may lack.
    library = Path(target.location)
    if not target.function:
        from ropecheck.ports.load.library import library_kernel

        return library_kernel(library, overrides)
    from ropecheck.ports.load.c_function import c_kernel
    from ropecheck.ports.load.native_function import compiled_function, library_function

    if compiled is not None:
        return c_kernel(compiled_function(library, compiled), overrides)
    signature = parse_signature(overrides["args"]) if "args" in overrides else None
    declared_in = None if header is None else Path(header)
    return c_kernel(library_function(library, target.function, declared_in, signature), overrides)
