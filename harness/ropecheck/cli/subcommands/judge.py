"""`ropecheck judge`."""

import re
from typing import Any

import click

from ropecheck.cli.flags import command
from ropecheck.cli.publish import publish
from ropecheck.core.errors import InputError
from ropecheck.dumps.driver import run_judge
from ropecheck.options.commands import JUDGE


@command(JUDGE)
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
@click.option("--shape", metavar="N,N,…", help="The shape of raw values. One length may be -1.")
def judge(
    before: tuple[str, ...],
    after: tuple[str, ...],
    positions: str,
    shape: str | None,
    **flags: Any,
) -> None:
    """Judge tensors that were dumped before and after a rotation."""
    if len(before) != len(after):
        raise InputError("give as many --after as --before")
    lengths = None if shape is None else _parse_shape(shape)
    dumps = list(zip(before, after, strict=True))
    publish(JUDGE, flags, lambda settings: run_judge(settings, dumps, positions, lengths))


def _parse_shape(text: str) -> list[int]:
    words = re.split(r"[\s,x×]+", text.strip(" ,()[]"))
    if not all(re.fullmatch(r"-1|[1-9]\d{0,9}", word) for word in words) or words.count("-1") > 1:
        raise InputError(f"--shape {text!r}: expected lengths such as 16,8,128, at most one -1")
    return [int(word) for word in words]
