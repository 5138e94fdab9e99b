"""The options that say which cases there are, and which of them are in scope."""

import re

from ropecheck.core.errors import InputError
from ropecheck.options.paths import beside
from ropecheck.options.table import OptionGroup, between, option

_MAX_LENGTH = 2**31
_MAX_JOBS = 256
_MAX_SEARCH_SECONDS = 10**6


class CaseOptions(OptionGroup):
    """With neither `cases` nor a model, the bundled cases are checked."""

    title = "The cases"

    cases: tuple[str, ...] = option(
        (), "A case file, a directory of them, or a suite.", flag="", metavar="PATH", locate=beside
    )
    search: float | None = option(
        None,
        "After a model's fixed sequences of calls, draw further ones for this long.",
        metavar="SECONDS",
        check=between("search", 0, _MAX_SEARCH_SECONDS),
    )
    seed: int | None = option(
        None,
        "The seed that further sequences are drawn from.",
        metavar="N",
        default_text="0",
        check=between("seed", 0, 2**63 - 1),
    )
    calls: str | None = option(
        None,
        "Make only these calls of the model, in order, such as '0-255; 256 steps=300'. A failing "
        "sequence's rerun command uses it.",
        metavar="TEXT",
        in_file=False,
    )


def _check_max_position(limit: int) -> None:
    if limit == 1:
        raise InputError("--max-position 1 leaves only position 0, where nothing turns")
    between("--max-position", 2, _MAX_LENGTH)(limit)


class ScopeOptions(OptionGroup):
    """What these take out is not missed: the run can still pass, and its last line names them."""

    title = "The scope"

    select: tuple[str, ...] = option(
        (),
        "Check only the cases with TEXT in their name, or with this id.",
        flag="-k",
        metavar="TEXT",
        may_be_empty=True,
        in_file=False,
    )
    skip: tuple[str, ...] = option(
        (), "Leave out the cases with TEXT in their name.", metavar="TEXT", describes="port"
    )
    max_tokens: int | None = option(
        None,
        "Leave out the calls with more than N tokens.",
        metavar="N",
        describes="port",
        check=between("max-tokens", 1, _MAX_LENGTH),
    )
    max_position: int | None = option(
        None,
        "Check positions 0 to N − 1 only. The model's rotation is unchanged.",
        metavar="N",
        default_text="the model's context",
        describes="port",
        check=_check_max_position,
    )
    text_only: bool = option(
        False, "Use the same position on every M-RoPE axis, as text does.", describes="port"
    )


def parse_shard(text: str) -> tuple[int, int]:
    """The index and the count in `I/N`."""
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"shard {text!r}: expected I/N with I from 1 to N, such as 1/4")
    return int(match[1]), int(match[2])


class ParallelOptions(OptionGroup):
    title = "Sharing the work"

    jobs: int = option(
        1,
        "Work on N cores. No result depends on it.",
        short_flag="-j",
        metavar="N",
        affects_result=False,
        check=between("jobs", 1, _MAX_JOBS),
    )
    shard: str | None = option(
        None,
        "Check only part I of N, counted from 1. `ropecheck report` merges the parts.",
        metavar="I/N",
        in_file=False,
        affects_result="locally",
        check=parse_shard,
    )
