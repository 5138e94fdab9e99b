"""From settings to a runner."""

from pathlib import Path

from ropecheck.errors import InputError
from ropecheck.files import naming
from ropecheck.runners.protocol import Runner
from ropecheck.runners.target import Target, parse_target, port_name
from ropecheck.settings import Settings


def open_runner(settings: Settings, *, poison: bool = True) -> Runner:
    """Start the settings' port. `poison` fills a worker's new allocations, which takes time."""
    port = settings.port
    name = port_name(port)
    flags = {"framework": settings.framework, "device": settings.device, "tables": settings.tables}
    overrides = {trait: value for trait, value in flags.items() if value}
    with naming(f"port {name}"):
        if not isinstance(port, str):
            from ropecheck.runners.in_process import in_process_runner
            from ropecheck.runners.python_port import python_kernel

            return in_process_runner(lambda: python_kernel(port, overrides))
        target = parse_target(port)
        if target.kind != "python" and (settings.framework or settings.device):
            raise InputError("--framework and --device are for Python ports")
        if target.kind in ("command", "directory"):
            return _outside(target, settings)
        if settings.in_process:
            from ropecheck.runners.in_process import in_process_runner
            from ropecheck.runners.worker import load_kernel

            return in_process_runner(lambda: load_kernel(target, overrides))
        from ropecheck.runners.isolated import WorkerRunner

        return WorkerRunner(name, target, overrides, settings.timeout, poison)


def _outside(target: Target, settings: Settings) -> Runner:
    from ropecheck.runners.outside import CommandRunner, DirectoryRunner

    if target.kind == "command":
        return CommandRunner(target.location, settings.tables, settings.timeout)
    return DirectoryRunner(Path(target.location), settings.tables)
