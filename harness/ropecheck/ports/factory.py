"""Choosing and starting the runner for the port that the settings name."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.core.port_target import Target, parse_target, port_name
from ropecheck.options.settings import Settings
from ropecheck.ports.declare.signature import parse_signature
from ropecheck.ports.declare.traits import Traits
from ropecheck.ports.load.loader import PortRequest
from ropecheck.ports.process.hosted_runner import HostedRunner
from ropecheck.ports.protocol import Runner

# The settings that override what a port declares.
_TRAITS = (
    *("framework", "device", "tables", "args", "layout"),
    *("heads", "op", "norm", "query_scale", "max_tokens", "max_position", "text_only"),
)


def open_runner(settings: Settings, *, poison: bool = True) -> Runner:
    """`poison` fills a worker's new allocations to reveal unwritten results, at some cost."""
    port = settings.port
    name = port_name(port)
    overrides: dict[str, Any] = {
        trait: getattr(settings, trait) for trait in _TRAITS if getattr(settings, trait)
    }
    if settings.args is not None:
        parse_signature(settings.args)
    with naming(f"port {name}"):
        target = parse_target(port) if isinstance(port, str) else Target("python", name)
        _reject_unused_flags(target, settings)
        if target.kind in ("command", "directory"):
            return _external_runner(target, Traits(**overrides), settings.timeout)
        if target.is_source:
            return _compiled_runner(name, target, overrides, settings, poison)
    request = PortRequest(target if isinstance(port, str) else port, overrides, settings.header)
    return HostedRunner(name, request, settings, poison)


def _compiled_runner(
    name: str, target: Target, overrides: dict[str, Any], settings: Settings, poison: bool
) -> Runner:
    """The source is compiled once, however often its worker is replaced."""
    from ropecheck.ports.load.native_function import compile_source

    signature = None if settings.args is None else parse_signature(settings.args)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ropecheck-"))
        library = Path(folder, "port.so")
        prototype = compile_source(target, signature, library)
        built = PortRequest(target._replace(location=str(library)), overrides, compiled=prototype)
        runner = HostedRunner(name, built, settings, poison)
        runner.resources.push(stack.pop_all())
    return runner


def _reject_unused_flags(target: Target, settings: Settings) -> None:
    """A flag that changed nothing would let the user believe that it had been tested."""
    is_python = target.kind == "python"
    is_c_function = target.kind == "library" and bool(target.function)
    if not is_python and (settings.framework or settings.device or settings.python):
        raise InputError("--framework, --device and --python are for Python ports")
    if settings.python and settings.in_this_process:
        raise InputError("--python needs a worker: name the port as text, without --in-process")
    if settings.header and (target.is_source or not is_c_function):
        raise InputError("--header is for a function in a library, named as ./library.so:function")
    if not (is_python or is_c_function) and (settings.args or settings.layout not in (None, "thd")):
        raise InputError(
            "--args and --layout are for Python functions, and for C functions named as "
            "file.c:function or ./library.so:function"
        )


def _external_runner(target: Target, traits: Traits, timeout: float) -> Runner:
    from ropecheck.ports.process.command import CommandRunner
    from ropecheck.ports.process.directory import DirectoryRunner
    from ropecheck.ports.process.streaming import StreamingRunner, is_streaming

    if target.kind == "directory":
        return DirectoryRunner(Path(target.location), traits)
    if is_streaming(target.location):
        return StreamingRunner(target.location, traits, timeout)
    return CommandRunner(target.location, traits, timeout)
