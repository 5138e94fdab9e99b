"""Probes for what a result must not depend on: the token's index, the head, the tensor, the layout.

They compare the port with itself, so they hold whatever else is wrong with it.
"""

from collections.abc import Iterator

import numpy as np

from ropecheck.arrays import Array
from ropecheck.calls import Way
from ropecheck.cases.case import Case
from ropecheck.diagnose.behaviour import READINGS, Behaviour, Tensor, misfits
from ropecheck.diagnose.evidence import Port, apart, outputs_apart, sample
from ropecheck.diagnose.guess import Cause, cause, setting, spans
from ropecheck.diagnose.meter import Meter
from ropecheck.observation import Observation
from ropecheck.results import Finding

_PASS_POSITIONS = "Give each token the position that is passed for it."
READING_CAUSES = {
    name: cause(id, message, fix, setting(reading=name))
    for name, (id, message, fix) in {
        "index": (
            "token-index",
            "uses the token's index in place of its position",
            _PASS_POSITIONS,
        ),
        "consecutive": (
            "positions-consecutive",
            "counts up from the first token's position, and ignores the others",
            _PASS_POSITIONS,
        ),
        "first": ("position-shared", "gives every token the first one's position", _PASS_POSITIONS),
        "int32": (
            "positions-int32",
            "reads the int64 positions as int32, so that every second token gets position 0",
            "Read positions as int64, or convert them before the call.",
        ),
    }.items()
}
VIEW_AS_DENSE = Finding(
    id="view-as-dense",
    message="gives another result for a strided view than for the same values in a dense array",
    fix="Step from token to token and from head to head by the strides of the view.",
)
_SIZE_FIX = "Look at the launch grid, the block size and the width of the token index."
_PATTERNS = (np.array([5, 2, 5, 9, 2, 7]), np.array([3, 5, 2, 4, 5, 1]))


def observed(finding: Finding) -> Cause:
    """A cause that an experiment showed, and that no behaviour can predict."""
    return Cause(finding, lambda behaviour: behaviour)


def run_to_run(detail: str) -> Finding:
    return Finding(
        id="run-to-run",
        message=f"gives different results for the same call: {detail}",
        fix="Look for a race, a read of uninitialised memory, or a counter that outlasts the call.",
    )


def large_call(detail: str) -> Finding:
    return Finding(
        id="large-call", message=f"is wrong only in large calls: {detail}", fix=_SIZE_FIX
    )


def of_layouts(port: Port, seen: Observation) -> Iterator[Finding]:
    """What sets the repeated, strided and batched calls apart from the dense one."""
    case, ways = seen.case, seen.by_way()
    counts = {way: int(outputs_apart(seen, ways[way]).sum()) for way in seen.other_ways}
    if counts.get("repeat"):
        yield run_to_run(f"at least {counts['repeat']:,} elements changed when it was repeated")
        return
    if counts.get("strided"):
        yield VIEW_AS_DENSE
    rows: tuple[Way, ...] = ("batch row 0", "batch row 1")
    batched = [row for row in rows if counts.get(row)]
    if not batched:
        return
    if port.can_probe:
        # Row 1 holds each token one place later, where row 0 has the next token's position.
        moved = Case(case.name, case.spec, case.q, case.k, np.roll(case.positions, -1, axis=-1))
        if not outputs_apart(port.call(moved), ways[batched[-1]]).any():
            yield Finding(
                id="batch-positions",
                message="gives every batch row the first row's positions",
                fix="Index the positions by the batch row as well as by the token.",
            )
            return
    yield Finding(
        id="batch-dependent",
        message=f"gives another result in {batched[0]} of two than for that row alone",
        fix="Look at the stride from one batch row to the next.",
    )


def of_tensor(meter: Meter, positions: Array) -> Iterator[Cause]:
    """q against k. The meter is turned to the one that is worth measuring."""
    seen = meter.ask(meter.values(len(positions), 1), positions)
    if not apart(seen.case, *seen.got).any():
        return
    names: tuple[Tensor, Tensor] = ("q", "k")
    for name, other, result in zip(names, names[::-1], seen.got, strict=True):
        if not apart(seen.case, result, seen.case.q).any():
            meter.tensor = other
            yield unrotated(name)
            return
    wrong = misfits(Behaviour(spec=meter.spec), seen.case, seen.got, sample(seen.case))
    meter.tensor = "q" if wrong[:, 0].any() else "k"
    yield cause(
        "tensor-dependent",
        f"treats q and k differently; what follows is about {meter.tensor}",
        "Rotate both with the same tables and the same code.",
        setting(ignored="k" if meter.tensor == "q" else "q"),
    )


def unrotated(name: Tensor) -> Cause:
    return cause(
        f"{name}-unrotated", f"leaves {name} unrotated", "Rotate q and k.", setting(still=name)
    )


def of_head(meter: Meter, case: Case, positions: Array) -> Iterator[Cause]:
    """Equal values in every head, with at least as many heads as the case has."""
    q_heads, kv_heads = (max(2, tensor.shape[1]) for tensor in (case.q, case.k))
    x = np.repeat(meter.values(len(positions), 1), max(q_heads, kv_heads), axis=1)
    seen = meter.ask(x, positions, kv_heads)
    for name, result in zip("qk", seen.got, strict=True):
        differs = np.asarray(apart(seen.case, result, result[:, :1]).any(axis=0))
        heads = np.flatnonzero(differs.any(axis=1))
        if not heads.size:
            continue
        how = "differently from head 0"
        if not apart(seen.case, result[:, heads], seen.case.q[:, :1]).any():
            how = "not at all"
        channels = spans("channel", np.flatnonzero(differs.any(axis=0)).tolist())
        yield observed(
            Finding(
                id="head-dependent",
                message=f"rotates {spans('head', heads.tolist())} of {name} {how}, in {channels}",
                fix="Look at the count of heads, and at the stride from one head to the next.",
            )
        )
        return


def of_token(meter: Meter) -> Iterator[Cause]:
    """Equal values in every token, so that two results are equal just where the positions are."""
    x = np.repeat(meter.values(1, 1), meter.call_tokens, axis=0)
    calls = [meter.ask(x[: len(pattern)], pattern) for pattern in _PATTERNS]
    results = np.concatenate([meter.result(seen)[: len(_PATTERNS[0])] for seen in calls])
    near = np.zeros(len(results), np.int64)
    same = np.array(
        [~apart(calls[0].case, results, row[None], near).any(axis=(1, 2)) for row in results]
    )

    def equal_positions(reading: str) -> Array:
        read = (np.atleast_2d(READINGS[reading](seen.case.positions))[0] for seen in calls)
        at = np.concatenate([row[: len(_PATTERNS[0])] for row in read])
        return np.asarray(at[:, None] == at)

    if same[equal_positions("given")].all():
        yield from _of_size(meter, x, results[:1])
        return
    for reading, named in READING_CAUSES.items():
        if np.array_equal(same, equal_positions(reading)):
            meter.reading = reading
            yield named
            return
    meter.call_tokens = 1
    yield observed(
        Finding(
            id="token-dependent",
            message="gives different results for equal tokens at equal positions, by their place "
            "in the call",
            fix="Look at how a token's position and its offset in the buffer are found.",
        )
    )


def _of_size(meter: Meter, x: Array, alone: Array) -> Iterator[Cause]:
    """`alone` is the result for such a token in a short call."""

    def changed(tokens: int) -> bool:
        seen = meter.ask(x[:tokens], np.full(tokens, _PATTERNS[0][0]))
        return bool(apart(seen.case, meter.result(seen)[:tokens], alone, np.arange(tokens)).any())

    good, bad = len(_PATTERNS[0]), len(x)
    if not changed(bad):
        return
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if changed(middle) else (middle, bad)
    meter.call_tokens = good
    yield observed(large_call(f"its results change in a call of {bad} tokens"))
