"""`ropecheck audit`."""

from pathlib import Path
from typing import Any

import click

from ropecheck.audit.driver import run_audit
from ropecheck.cli.check_options import (
    complete_option,
    contract_option_with,
    diagnose_option,
    in_process_option,
    model_option,
    no_config_option,
    reference_option,
    settings_from,
)
from ropecheck.cli.model_options import model_options
from ropecheck.cli.reporting import publish, report_options, take_report_options
from ropecheck.options.settings import Settings


@click.command()
@click.argument("target", required=False)
@click.option(
    "--engine",
    metavar="ENGINE",
    help="transformers, llama.cpp, onnxruntime, mlx, or file.py:function for any other.  "
    "[default: as TARGET's files suggest]",
)
@model_option
@model_options
@click.option(
    "--dtype",
    type=click.Choice(["float32", "float16", "bfloat16"]),
    help="The type that transformers or MLX loads it in.  [default: the checkpoint's]",
)
@click.option("--device", metavar="NAME", help="Where the engine runs it, such as cuda.")
@click.option(
    "--python", metavar="PATH", help="The interpreter that has the engine.  [default: this one]"
)
@click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    help="The time that the engine gets for one pass, once the model is loaded.  [default: 60]",
)
@in_process_option
@contract_option_with("rounding")
@reference_option
@complete_option
@diagnose_option
@no_config_option
@report_options
def audit(target: str | None, **options: Any) -> None:
    """Check every layer's rotation in a whole model, as an engine runs it.

    TARGET is a model directory, a Hugging Face id, a GGUF file or an ONNX model. It is judged
    against --model: give the original that it was converted from. The default is its own config.
    """
    reports = take_report_options(options)
    settings = settings_from(default_contract="rounding", **options)
    # A settings file's type is that of its cases, and if it names a port, the rest is the port's.
    names = ("dtype",) if settings.port == Settings().port else ("dtype", "device", "python")
    settings = settings.replace(**{name: options[name] for name in names})
    inputs = {Path(target).expanduser(): "the target"} if target else {}
    engine, model = settings.engine, settings.model
    publish(lambda: run_audit(target, engine, model, settings), reports, settings, inputs)
