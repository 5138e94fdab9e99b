"""The command line. It parses, and calls the Python API."""

import atexit
import gc
import os
import signal
from importlib import import_module
from pathlib import Path

import click

from ropecheck import __version__
from ropecheck.cli import subcommands
from ropecheck.cli.process import INTERRUPTED, NO_VERDICT, complain, guarded
from ropecheck.core.errors import InputError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        folder = Path(subcommands.__file__).parent
        return sorted(path.stem for path in folder.glob("[a-z]*.py"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = import_module(f"{subcommands.__name__}.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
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

    \b
    The last line of a check is its outcome, which gives the exit status:
      PASS        0  everything in scope was checked, and holds
      FAIL        1  a broken contract, a fault, a failed call, or a regression
      INCOMPLETE  2  nothing failed, but something in scope was not checked
      ERROR       2  bad input, or ropecheck could not finish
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
