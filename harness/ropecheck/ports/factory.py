"""From settings to a runner."""

from functools import partial
from pathlib import Path
from typing import Any

from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.core.port_target import Target, parse_target, port_name
from ropecheck.options.settings import Settings
from ropecheck.ports.declare.signature import parse_signature
from ropecheck.ports.declare.traits import Traits
from ropecheck.ports.load.loader import Request, load_kernel
from ropecheck.ports.load.python_port import python_kernel
from ropecheck.ports.protocol import Runner

# The settings that stand in for what a port declares.
_TRAITS = (
    *("framework", "device", "tables", "args", "layout"),
    *("heads", "op", "norm", "query_scale", "max_tokens"),
)


def open_runner(settings: Settings, *, poison: bool = True) -> Runner:
    """Start the settings' port. `poison` fills a worker's new allocations, which takes time."""
    port = settings.port
    name = port_name(port)
    overrides: dict[str, Any] = {
        trait: getattr(settings, trait) for trait in _TRAITS if getattr(settings, trait)
    }
    if settings.args is not None:
        parse_signature(settings.args)
    with naming(f"port {name}"):
        target = parse_target(port) if isinstance(port, str) else Target("python", name)
        _refuse_other_kinds_flags(target, settings)
        if target.kind in ("command", "directory"):
            return _outside(target, Traits(**overrides), settings.timeout)
        request = Request(target, overrides, settings.header)
        if settings.in_this_process:
            from ropecheck.ports.process.in_process import InProcessRunner

            if isinstance(port, str):
                return InProcessRunner(name, port, partial(load_kernel, request))
            return InProcessRunner(name, port, partial(python_kernel, port, overrides))
    from ropecheck.ports.process.worker_runner import WorkerRunner

    return WorkerRunner(name, request, settings.timeout, settings.python, poison)


def _refuse_other_kinds_flags(target: Target, settings: Settings) -> None:
    """A flag that changed nothing would let the user believe that it had been tested."""
    is_python = target.kind == "python"
    is_c_function = target.kind == "library" and bool(target.function)
    if not is_python and (settings.framework or settings.device or settings.python):
        raise InputError("--framework, --device and --python are for Python ports")
    if settings.python and settings.in_this_process:
        raise InputError("--python needs a worker: name the port as text, without --in-process")
    if settings.header and not is_c_function:
        raise InputError("--header is for a function in a library, named as ./library.so:function")
    if not (is_python or is_c_function) and (settings.args or settings.layout not in (None, "thd")):
        raise InputError(
            "--args and --layout are for Python functions, and for C functions named as "
            "./library.so:function"
        )


def _outside(target: Target, traits: Traits, timeout: float) -> Runner:
    from ropecheck.ports.process.command import CommandRunner
    from ropecheck.ports.process.directory import DirectoryRunner

    if target.kind == "command":
        return CommandRunner(target.location, traits, timeout)
    return DirectoryRunner(Path(target.location), traits)
