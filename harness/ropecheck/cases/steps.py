"""`Step`: one call of a sequence, as a description, and the text that `--calls` takes.

0-255; 256 steps=300          a prefill of 256 tokens, then 300 decoding steps
7,90,41 rows=3 heads=4/1      three sequences of one token each, on a shard's heads
"""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from ropecheck.core.arrays import Positions
from ropecheck.core.errors import InputError

# `few-zeros` has some exact zeros, and `zeros` also has whole heads and tokens of them. With
# `nan-first` or `nan-last`, that token is padding.
Values = Literal["normal", "few-zeros", "zeros", "nan-first", "nan-last"]
Heads = tuple[int, int]
MAX_STEPS = 100_000
_NUMBER = r"[0-9]{1,10}"
_RUN = re.compile(rf"({_NUMBER})(?:-({_NUMBER}))?")
_WORD = re.compile(
    rf"(?:steps|rows|layer|seed)={_NUMBER}|heads={_NUMBER}/{_NUMBER}|image|all-ways"
    rf"|values=(?:{'|'.join(get_args(Values))})"
)


class Step(NamedTuple):
    """One call.

    Attributes:
        runs: its tokens' positions, as runs of consecutive ones. On a grid they count its tokens.
        heads: the head counts of q and k. None stands for the model's.
        rows: its tokens are this many sequences of one length, in a batch.
        layer: the layer that makes the call. None stands for the first of the sequence's type.
        image: the M-RoPE axes have different positions.
        all_ways: it is also made in each other way that the port opts in to.
        seed: changes the values, which otherwise depend on the first position alone.
    """

    runs: tuple[range, ...]
    heads: Heads | None = None
    rows: int = 1
    layer: int | None = None
    values: Values = "normal"
    image: bool = False
    all_ways: bool = False
    seed: int = 0

    @property
    def tokens(self) -> int:
        return sum(map(len, self.runs))

    @property
    def start(self) -> int:
        return self.runs[0].start

    @property
    def stop(self) -> int:
        """The largest position plus one."""
        return max(run.stop for run in self.runs)

    def positions(self) -> Positions:
        """int64 `[tokens]`."""
        return np.concatenate([np.arange(run.start, run.stop, dtype=np.int64) for run in self.runs])

    def advanced(self, distance: int = 1) -> "Step":
        runs = tuple(range(run.start + distance, run.stop + distance) for run in self.runs)
        return self._replace(runs=runs)


def span(start: int, tokens: int = 1) -> tuple[range, ...]:
    """The `runs` of consecutive tokens."""
    return (range(start, start + tokens),)


def runs_of(positions: Iterable[int]) -> tuple[range, ...]:
    runs: list[range] = []
    for position in positions:
        start = runs.pop().start if runs and runs[-1].stop == position else position
        runs.append(range(start, position + 1))
    return tuple(runs)


def loop(first: Step, steps: int) -> list[Step]:
    """A decoding loop: every position advances by one in each step."""
    return [first.advanced(distance) for distance in range(steps)]


def format_runs(runs: Sequence[range]) -> str:
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def format_steps(steps: Sequence[Step]) -> str:
    """The text that `parse_steps` reads. Ids are hashes of it, so it must never change."""
    loops: list[tuple[Step, int]] = []
    for step in steps:
        if loops and step == loops[-1][0].advanced(loops[-1][1]):
            loops[-1] = (loops[-1][0], loops[-1][1] + 1)
        else:
            loops.append((step, 1))
    return "; ".join(_format_loop(*each) for each in loops)


def _format_loop(step: Step, count: int) -> str:
    words = {
        format_runs(step.runs): True,
        "heads={}/{}".format(*step.heads or (0, 0)): step.heads is not None,
        f"rows={step.rows}": step.rows > 1,
        f"layer={step.layer}": step.layer is not None,
        f"values={step.values}": step.values != "normal",
        "image": step.image,
        "all-ways": step.all_ways,
        f"seed={step.seed}": step.seed > 0,
        f"steps={count}": count > 1,
    }
    return " ".join(word for word, applies in words.items() if applies)


def parse_steps(text: str) -> list[Step]:
    steps: list[Step] = []
    for part in filter(str.strip, re.split(r"[;\n]", text)):
        try:
            step, count = _parse_loop(part)
        except InputError as error:
            raise InputError(f"--calls: in {part.strip()!r}: {error}") from error
        if len(steps) + count > MAX_STEPS:
            raise InputError(f"--calls: more than the limit of {MAX_STEPS:,} calls")
        steps += loop(step, count)
    if not steps:
        raise InputError("--calls names no call; an example is '0-255; 256 steps=300'")
    return steps


def _parse_loop(text: str) -> tuple[Step, int]:
    positions, *words = re.sub(r"\s*([,=/])\s*", r"\1", text).split()
    runs = tuple(map(_parse_run, positions.split(",")))
    for word in words:
        if not _WORD.fullmatch(word):
            raise InputError(
                f"{word!r} is none of steps=N, heads=Q/K, rows=N, layer=N, seed=N, image, "
                f"all-ways and values={'|'.join(get_args(Values))}"
            )
    given = {key: value for key, _, value in (word.partition("=") for word in words)}
    if len(given) < len(words):
        raise InputError("a word is given twice")
    q_heads, _, kv_heads = given.get("heads", "").partition("/")
    step = Step(
        runs,
        heads=(int(q_heads), int(kv_heads)) if q_heads else None,
        rows=int(given.get("rows", 1)),
        layer=int(given["layer"]) if "layer" in given else None,
        values=next(kind for kind in get_args(Values) if kind == given.get("values", "normal")),
        image="image" in given,
        all_ways="all-ways" in given,
        seed=int(given.get("seed", 0)),
    )
    count = int(given.get("steps", 1))
    if 0 in (count, step.rows, *(step.heads or ())):
        raise InputError("steps, rows and heads must be at least 1")
    if step.tokens % step.rows:
        raise InputError(f"{step.tokens} tokens do not make {step.rows} rows of one length")
    if step.values.startswith("nan") and step.tokens == 1:
        raise InputError("its only token would be padding")
    return step, count


def _parse_run(text: str) -> range:
    match = _RUN.fullmatch(text)
    if match is None or int(match[2] or match[1]) < int(match[1]):
        raise InputError(f"{text!r} is not a position, or a rising range such as 0-255")
    return range(int(match[1]), int(match[2] or match[1]) + 1)
