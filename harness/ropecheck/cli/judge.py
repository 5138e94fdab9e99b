"""`ropecheck judge`."""

import re
from typing import Any

import click

from ropecheck.cli.check_options import (
    complete_option,
    contract_option_with,
    diagnose_option,
    model_option,
    no_config_option,
    op_option,
    reference_option,
    settings_from,
)
from ropecheck.cli.model_options import model_options, part_option
from ropecheck.cli.reporting import publish, report_options, take_report_options
from ropecheck.core.errors import InputError
from ropecheck.core.layouts import LAYOUTS
from ropecheck.dumps.driver import run_judge
from ropecheck.dumps.reading import split_name


@click.command()
@model_option
@model_options
@part_option
@click.option(
    "--before",
    metavar="FILE[:NAME]",
    required=True,
    multiple=True,
    help="The tensors before the rotation: .npy, .npz, .safetensors, .pt or raw values. "
    "May be repeated, each time with an --after.",
)
@click.option(
    "--after",
    metavar="FILE[:NAME]",
    required=True,
    multiple=True,
    help="The same tensors after it.",
)
@click.option(
    "--positions",
    metavar="FILE|START:STOP",
    required=True,
    help="The tokens' positions. STOP is left out.",
)
@click.option(
    "--layout", type=click.Choice(LAYOUTS), help="The order of the tensors' axes.  [default: thd]"
)
@click.option("--shape", metavar="N,N,…", help="The shape of raw values. One length may be -1.")
@click.option(
    "--dtype",
    type=click.Choice(["float32", "float16", "bfloat16"]),
    help="The type that the rotation ran in, and that of raw values.  [default: as the values say]",
)
@op_option
@contract_option_with("rounding")
@reference_option
@complete_option
@diagnose_option
@no_config_option
@report_options
def judge(
    before: tuple[str, ...],
    after: tuple[str, ...],
    positions: str,
    shape: str | None,
    **options: Any,
) -> None:
    """Judge tensors that were dumped before and after a rotation."""
    if len(before) != len(after):
        raise InputError("give as many --after as --before")
    reports = take_report_options(options)
    # A settings file's layout, type and operation are its port's, and not those of a dump.
    of_dump = {name: options[name] for name in ("layout", "dtype", "op")}
    settings = settings_from(default_contract="rounding", **options).replace(**of_dump)
    lengths = None if shape is None else _parse_shape(shape)
    dumps = list(zip(before, after, strict=True))
    inputs = {split_name(text)[0]: "a file of tensors" for text in (*before, *after, positions)}
    publish(lambda: run_judge(settings, dumps, positions, lengths), reports, settings, inputs)


def _parse_shape(text: str) -> list[int]:
    words = re.split(r"[\s,x×]+", text.strip(" ,()[]"))
    if not all(re.fullmatch(r"-1|[1-9]\d{0,9}", word) for word in words) or words.count("-1") > 1:
        raise InputError(f"--shape {text!r}: expected lengths such as 16,8,128, at most one -1")
    return [int(word) for word in words]
