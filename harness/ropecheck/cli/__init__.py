"""The command line. It parses, and calls the Python API."""

import atexit
import gc
import os
import signal
from importlib import import_module

import click

from ropecheck import __version__
from ropecheck.cli.process import INTERRUPTED, NO_VERDICT, complain, guarded
from ropecheck.core.errors import InputError

# Each command's module, imported only when it is needed.
_COMMANDS = {
    "run": "run",
    "diagnose": "diagnose",
    "sweep": "sweep",
    "audit": "audit",
    "judge": "judge",
    "matrix": "matrix",
    "report": "report",
    "generate": "generate",
    "export": "generate",
    "spec": "spec",
    "diff": "diff",
    "presets": "spec",
    "profiles": "info",
    "include": "info",
    "schema": "report",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(
            import_module(f"{__name__}.{_COMMANDS[cmd_name]}"), cmd_name
        )
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except InputError as error:
            complain(str(error))
            ctx.exit(NO_VERDICT)
        except KeyboardInterrupt:
            complain("interrupted")
            ctx.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ropecheck")
def commands() -> None:
    """Check a port of rotary position embeddings against a compiled C reference.

    Exit status: 0 the contract holds; 1 it is broken, or the port failed; 2 bad usage, bad input,
    nothing was checked, or ropecheck could not finish, as on a full disk.
    """


def _import_numpy() -> None:
    """Without its BLAS threads, which ropecheck never uses and which spin while a worker starts."""
    name = "OPENBLAS_NUM_THREADS"
    if name not in os.environ:
        os.environ[name] = "1"
        import_module("numpy")
        del os.environ[name]  # ports get the user's environment


def main() -> None:
    with guarded():
        _import_numpy()
        # The collector would otherwise walk every module's objects as they load, and again at exit.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        # A cancelled CI job then stops its workers and removes its drafts, as Ctrl-C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        commands(prog_name="ropecheck")
