"""The options that say what to check and how. Each is a field of `Settings`."""

from collections.abc import Callable
from typing import Any, get_args

import click

from ropecheck.cli.model_options import model_options, part_option, together
from ropecheck.core.layouts import Layout
from ropecheck.core.spec import NormOrder, Operation
from ropecheck.options.file import find_settings_file
from ropecheck.options.settings import Framework, Settings
from ropecheck.render.text import printable

_COMMANDS_OF_ONE_PORT = ("run", "sweep", "diagnose")


def _last_given(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> object:
    """The value of an option that takes one, though a user may well expect it to take several."""
    if len(set(values)) > 1:
        warning = f"warning: only the last {option.opts[0]} is used, {printable(values[-1])}"
        if context.command.name in _COMMANDS_OF_ONE_PORT:
            warning += "; `ropecheck matrix` checks several"
        click.echo(warning, err=True)
    return values[-1] if values else None


model_option = click.option(
    "--model",
    metavar="MODEL",
    multiple=True,
    callback=_last_given,
    help="A config.json, model directory, GGUF file, Hugging Face id or preset.",
)
dtype_option = click.option(
    "--dtype",
    type=click.Choice(["float32", "float16", "bfloat16"]),
    multiple=True,
    callback=_last_given,
    help="The type of a model's cases.  [default: float32]",
)
port_option = click.option(
    "--port",
    metavar="PORT",
    multiple=True,
    callback=_last_given,
    help="module:function, file.py:function, a shared library, cmd:COMMAND, a directory of "
    "outputs, or the name of an adapter, such as transformers.  [default: numpy]",
)
tables_option = click.option(
    "--tables", is_flag=True, default=None, help="The port takes cos and sin tables, not positions."
)
layout_option = click.option(
    "--layout",
    type=click.Choice(get_args(Layout)),
    help="The order of a tensor's axes: batch, tokens, heads and head_dim; flat joins the last "
    "two.  [default: thd]",
)
timeout_option = click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    help="The time that the port gets for each call.  [default: 60]",
)
in_process_option = click.option(
    "--in-process",
    is_flag=True,
    default=None,
    help="Use no worker, so that a debugger works. A crash or a hang then ends the run.",
)
python_option = click.option(
    "--python", metavar="PATH", help="The interpreter that runs a Python port.  [default: this one]"
)
no_config_option = click.option(
    "--no-config", is_flag=True, help="Ignore ropecheck.toml and pyproject.toml."
)

# How the port is called.
calling_options = together(
    click.option(
        "--args",
        metavar="WORDS",
        help="The function's parameters in order, such as q,k,cos,sin; name=word passes one by "
        "keyword.  [default: q,k,positions,spec]",
    ),
    layout_option,
    click.option(
        "--header", metavar="FILE.h", help="The header that declares the function of a library."
    ),
    click.option(
        "--framework",
        type=click.Choice(get_args(Framework)),
        help="The arrays that a Python port takes.",
    ),
    click.option("--device", metavar="NAME", help="Where those arrays live, such as cuda."),
    tables_option,
    python_option,
    timeout_option,
    in_process_option,
)
op_option = click.option(
    "--op",
    type=click.Choice(get_args(Operation)),
    help="The rotation, its gradient, or moving keys that are already rotated.  [default: forward]",
)
# What the port computes, which shapes the cases.
operation_options = together(
    op_option,
    click.option(
        "--norm",
        type=click.Choice(get_args(NormOrder)),
        help="The port also applies RMSNorm with a weight, before or after the rotation.",
    ),
    click.option(
        "--query-scale",
        is_flag=True,
        default=None,
        help="The port also applies the model's query scale, which grows with position.",
    ),
    click.option(
        "--heads",
        type=click.Choice(["model"]),
        help="Give every case the model's own head counts, for a kernel that has them built in.",
    ),
)
port_options = together(
    model_option,
    model_options,
    part_option,
    dtype_option,
    port_option,
    calling_options,
    operation_options,
    no_config_option,
)

select_option = click.option(
    "-k", "select", metavar="TEXT", help="Keep the cases with TEXT in their name, or with this id."
)
skip_options = together(
    click.option(
        "--skip",
        metavar="TEXT",
        multiple=True,
        help="Count the cases with TEXT in their name as unchecked. May be repeated.",
    ),
    click.option(
        "--max-tokens",
        type=int,
        metavar="N",
        help="Count the cases with more than N tokens as unchecked.",
    ),
)


def contract_option_with(default: str) -> Callable[[Any], Any]:
    """`default` is only shown: `settings_from` applies it, after the settings file."""
    return click.option(
        "--contract",
        metavar="METRIC[:LIMIT]",
        help="ulp, pair-ulp or budget, and its limit; or rounding, which holds if no case is a "
        f"fault.  [default: {default}]",
    )


contract_option = contract_option_with(Settings().contract)
complete_option = click.option(
    "--complete/--no-complete",
    default=None,
    help="Fail if a case is skipped or an element is unchecked.  [default: off]",
)
reference_option = click.option(
    "--reference",
    metavar="PROFILE",
    help="Words from `ropecheck profiles`, or your own .c or .so file.  [default: rounded]",
)
jobs_option = click.option(
    "--jobs", "-j", type=int, metavar="N", help="Work on N cores.  [default: 1]"
)
shard_option = click.option(
    "--shard", metavar="I/N", help="Check only part I of N, counted from 1."
)
diagnose_option = click.option(
    "--diagnose/--no-diagnose",
    default=None,
    help="Name the fault of a failing port.  [default: on]",
)
judging_options = together(
    contract_option,
    complete_option,
    reference_option,
    click.option("--cc", metavar="COMPILER", help="Rebuild the reference with this compiler."),
    click.option("--cflags", metavar="FLAGS", help="Rebuild the reference with these flags."),
    jobs_option,
    shard_option,
    diagnose_option,
)


def settings_from(
    no_config: bool = False, default_contract: str | None = None, **options: Any
) -> Settings:
    """The options that were given, over the settings file's, over the defaults."""
    file = find_settings_file(ignore=no_config)
    if options.get("contract") is None and "contract" not in file.values:
        options["contract"] = default_contract
    return file.settings(**options)
