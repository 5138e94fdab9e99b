"""The options that say what to check and how. Each is a field of `Settings`."""

from typing import Any

import click

from ropecheck.cli.model_options import Command, model_options
from ropecheck.settings import Settings
from ropecheck.settings_file import find_settings_file

model_option = click.option(
    "--model",
    metavar="MODEL",
    help="A config.json, model directory, GGUF file, Hugging Face id or preset.",
)
dtype_option = click.option(
    "--dtype",
    type=click.Choice(["float32", "float16", "bfloat16"]),
    help="The type of a model's cases.  [default: float32]",
)
select_option = click.option(
    "-k", "select", metavar="TEXT", help="Keep the cases with TEXT in their name, or with this id."
)
tables_option = click.option(
    "--tables", is_flag=True, default=None, help="The port takes cos and sin tables, not positions."
)
no_config_option = click.option(
    "--no-config", is_flag=True, help="Ignore ropecheck.toml and pyproject.toml."
)

_PORT = (
    click.option(
        "--port",
        metavar="PORT",
        help="module:function, file.py:function, a shared library, cmd:COMMAND, a directory of "
        "outputs, or numpy, transformers, onnxruntime or ggml.  [default: numpy]",
    ),
    click.option(
        "--framework",
        type=click.Choice(["numpy", "torch", "jax"]),
        help="The arrays that a Python port takes.",
    ),
    click.option("--device", metavar="NAME", help="Where those arrays live, such as cuda."),
    tables_option,
    click.option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="The time that the port gets for one case.  [default: 60]",
    ),
    click.option(
        "--in-process",
        is_flag=True,
        default=None,
        help="Use no worker, so that a debugger works. A crash or a hang then ends the run.",
    ),
    no_config_option,
)
contract_option = click.option(
    "--contract",
    metavar="METRIC[:LIMIT]",
    help="ulp, pair-ulp or budget, and its limit.  [default: ulp:4]",
)
reference_option = click.option(
    "--reference",
    metavar="PROFILE",
    help="Words from `ropecheck profiles`, or your own .c or .so file.  [default: rounded]",
)
_JUDGING = (
    contract_option,
    reference_option,
    click.option("--cc", metavar="COMPILER", help="Rebuild the reference with this compiler."),
    click.option("--cflags", metavar="FLAGS", help="Rebuild the reference with these flags."),
    click.option("--jobs", "-j", type=int, metavar="N", help="Work on N cores.  [default: 1]"),
    click.option("--shard", metavar="I/N", help="Check only part I of N, counted from 1."),
    click.option(
        "--diagnose/--no-diagnose",
        default=None,
        help="Name the fault of a failing port.  [default: on]",
    ),
)


def _add(options: tuple[Any, ...], command: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def port_options(command: Command) -> Command:
    """The model and the port."""
    return _add((model_option, model_options, dtype_option, *_PORT), command)


def judging_options(command: Command) -> Command:
    return _add(_JUDGING, command)


def settings_from(no_config: bool = False, **options: Any) -> Settings:
    """The options that were given, over the settings file's, over the defaults."""
    return find_settings_file(ignore=no_config).settings(**options)
