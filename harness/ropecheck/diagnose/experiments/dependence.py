"""Probes for what a result must not depend on: the token's index, the head, q or k, the layout.

They compare the port with itself, so they hold whatever else is wrong with it.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import first_axis
from ropecheck.core.arrays import Array
from ropecheck.core.calls import Way
from ropecheck.diagnose.describe.wording import spans
from ropecheck.diagnose.evidence import differ, outputs_differ
from ropecheck.diagnose.experiments.probed_port import ProbedPort
from ropecheck.diagnose.experiments.prober import Prober
from ropecheck.diagnose.findings.calls import (
    BATCH_DEPENDENT,
    BATCH_POSITIONS,
    LARGE_CALL,
    RUN_TO_RUN,
    SPLIT_DEPENDENT,
    TOKEN_DEPENDENT,
)
from ropecheck.diagnose.findings.positions import POSITIONS_AS_DENSE
from ropecheck.diagnose.findings.tensors import (
    HEAD_DEPENDENT,
    K_UNROTATED,
    MISALIGNED,
    Q_UNROTATED,
    TENSOR_DEPENDENT,
    VIEW_AS_DENSE,
)
from ropecheck.diagnose.hypothesis.behaviour import Behaviour, Tensor
from ropecheck.diagnose.hypothesis.guess import Cause, cause, setting
from ropecheck.diagnose.hypothesis.position_readings import READINGS, PositionReading
from ropecheck.diagnose.hypothesis.prediction import misfits, sample
from ropecheck.diagnose.search.causes.positions import COUNTS_ON, READING_CAUSES, heads_as_time
from ropecheck.results import Finding

# What it means that a call gives other results when it is made in this way.
WAY_FINDINGS: dict[Way, Finding] = {
    "strided": VIEW_AS_DENSE.finding(
        "gives another result for a strided view than for the same values in a dense array"
    ),
    "misaligned": MISALIGNED.finding(
        "gives another result when q and k do not start at an aligned address"
    ),
    "strided positions": POSITIONS_AS_DENSE.finding(
        "gives another result when the positions are a strided view: it reads them as if they "
        "were dense"
    ),
}
_SPLIT = SPLIT_DEPENDENT.finding(
    "gives another result when the same tokens are cut into shorter runs"
)
BY_NEIGHBOURS = TOKEN_DEPENDENT.finding(
    "gives a token another result when only the other tokens' positions change",
    "Look for a use of the call's first, least or largest position.",
)
_BATCH_ROWS: tuple[Way, ...] = ("batch row 0", "batch row 1")
_TENSORS: tuple[Tensor, Tensor] = ("q", "k")
# Two calls in which each wrong reading makes other tokens equal than the right one does.
_PATTERNS = (np.array([5, 2, 3, 5, 1, 2, 3, 2]), np.array([3, 4, 5, 2, 4, 5, 1, 3]))
_PATTERN_TOKENS = len(_PATTERNS[0])


def observed(shown: Finding) -> Cause:
    """Wrap a finding from an experiment as a cause that predicts nothing."""
    return Cause(shown, lambda behaviour: behaviour)


def run_to_run(detail: str) -> Finding:
    return RUN_TO_RUN.finding(f"gives different results for the same call: {detail}")


def large_call(detail: str) -> Finding:
    return LARGE_CALL.finding(f"goes wrong with the size of the call: {detail}")


def unrotated(name: Tensor) -> Cause:
    return cause(
        Q_UNROTATED if name == "q" else K_UNROTATED, f"leaves {name} unrotated", setting(still=name)
    )


def compare_ways(port: ProbedPort, seen: Observation) -> Iterator[Finding]:
    """Compare the dense call with the same call repeated, strided, split or batched."""
    ways = seen.by_way()
    counts = {way: int(outputs_differ(seen, ways[way]).sum()) for way in seen.other_ways}
    if counts.get("repeat"):
        yield run_to_run(f"at least {counts['repeat']:,} elements changed when it was repeated")
        return
    yield from (shown for way, shown in WAY_FINDINGS.items() if counts.get(way))
    if counts.get("split"):
        # Most often the runs' offsets are misread, which the tokens of one call show too.
        causes = compare_tokens(Prober.like(port, seen.case)) if port.can_probe else ()
        yield from [each.finding for each in causes if each.finding] or [_SPLIT]
    batched = [row for row in _BATCH_ROWS if counts.get(row)]
    if not batched:
        return
    # Beside each token of row 1, row 0 has the next token's position, or else a run from 0.
    first_rows = (np.roll(seen.positions, -1, axis=-1), READINGS["index in run"](seen.positions))
    for positions in first_rows if port.can_probe else ():
        moved = replace(seen.case, positions=positions.astype(seen.positions.dtype))
        if not outputs_differ(port.call(moved), ways[batched[-1]]).any():
            yield BATCH_POSITIONS.finding("gives every batch row the first row's positions")
            return
    yield BATCH_DEPENDENT.finding(
        f"gives another result in {batched[0]} of two than for that row alone"
    )


def compare_tensors(prober: Prober, positions: Array) -> Iterator[Cause]:
    """Send equal values as q and k. If they differ, point the prober at the wrong one."""
    seen = prober.ask(prober.values(len(positions), 1), positions)
    results = {name: prober.result(seen, name) for name in _TENSORS}
    if not differ(seen, results["q"], results["k"]).any():
        return
    for name, other in (_TENSORS, _TENSORS[::-1]):
        if not differ(seen, results[name], seen.before[name]).any():
            prober.tensor = other
            yield unrotated(name)
            return
    wrong = misfits(Behaviour.correct(prober.spec), seen, sample(seen))
    prober.tensor = "q" if wrong["q"].any() else "k"
    yield cause(
        TENSOR_DEPENDENT,
        f"treats q and k differently; the other findings are about {prober.tensor}",
        setting(ignored="k" if prober.tensor == "q" else "q"),
    )


def compare_heads(prober: Prober, case: Case, positions: Array) -> Iterator[Cause]:
    """Send equal values in every head, and report heads whose results differ."""
    q_heads, kv_heads = (max(2, tensor.shape[1]) for tensor in (case.q, case.k))
    x = np.repeat(prober.values(1, 1), max(q_heads, kv_heads), axis=1)
    seen = prober.ask(x, positions, kv_heads)
    for name, result in seen.after.items():
        differs = np.asarray(differ(seen, result, result[:, :1]).any(axis=0))
        heads = np.flatnonzero(differs.any(axis=1))
        if not heads.size:
            continue
        if _counts_heads(prober, seen, name):
            yield observed(heads_as_time("one position after the head before it"))
            return
        how = "differently from head 0"
        if not differ(seen, result[:, heads], seen.before[name][:, :1]).any():
            how = "not at all"
        channels = spans("channel", np.flatnonzero(differs.any(axis=0)).tolist())
        yield observed(
            HEAD_DEPENDENT.finding(
                f"rotates {spans('head', heads.tolist())} of {name} {how}, in {channels}"
            )
        )
        return


def _counts_heads(prober: Prober, seen: Observation, name: str) -> bool:
    """Whether head 1 gives the result that head 0 gives one position later."""
    tokens = seen.tokens - int(prober.spec.depends_on_length)
    later = prober.ask(
        seen.before["q"], seen.positions[..., :tokens] + 1, seen.before["k"].shape[1]
    )
    one, other = seen.after[name][:1, 1:2], later.after[name][:1, :1]
    return not differ(seen, one, other, np.array([0])).any()


def compare_tokens(prober: Prober) -> Iterator[Cause]:
    """Send equal values in every token. Results must then be equal wherever positions are."""
    if prober.call_tokens < _PATTERN_TOKENS:
        return
    x = prober.values(1, 1)
    calls = [prober.ask(x, pattern) for pattern in _PATTERNS]
    results = np.concatenate([prober.result(seen)[:_PATTERN_TOKENS] for seen in calls])
    near = np.zeros(len(results), np.int64)
    same = np.array(
        [~differ(calls[0], results, row[None], near).any(axis=(1, 2)) for row in results]
    )

    def equal_positions(reading: PositionReading) -> Array:
        read = (first_axis(READINGS[reading](seen.positions)) for seen in calls)
        at = np.concatenate([row[:_PATTERN_TOKENS] for row in read])
        return np.asarray(at[:, None] == at)

    if same[equal_positions("given")].all():
        yield from _compare_sizes(prober, x, results[:1])
        return
    for reading, named in READING_CAUSES.items():
        if np.array_equal(same, equal_positions(reading)):
            prober.reading = reading
            yield named
            return
    goes_on = _counts_on(prober, x)
    prober.call_tokens = 1
    if goes_on:
        yield observed(COUNTS_ON)
        return
    yield observed(
        TOKEN_DEPENDENT.finding(
            "gives different results for equal tokens at equal positions, by their place in the "
            "call"
        )
    )


def _counts_on(prober: Prober, x: Array) -> bool:
    """Whether two sequences from position 0 come out as one of twice the length."""
    two, one = (prober.ask(x, np.arange(4) % length) for length in (2, 4))
    results = [prober.result(seen)[:4] for seen in (two, one)]
    turns = differ(one, results[1][:1], results[1][2:3], np.array([2])).any()
    return bool(turns and not differ(one, results[0], results[1], np.arange(4)).any())


def _compare_sizes(prober: Prober, x: Array, alone: Array) -> Iterator[Cause]:
    """Check whether a token's result in a long call differs from `alone`, that in a short one."""

    def changes(tokens: int) -> bool:
        seen = prober.ask(x, np.full(tokens, _PATTERNS[0][0]))
        return bool(differ(seen, prober.result(seen)[:tokens], alone, np.arange(tokens)).any())

    if not changes(prober.call_tokens):
        return
    if changes(_PATTERN_TOKENS):
        yield observed(BY_NEIGHBOURS)
    else:
        tokens = bisect_left(range(prober.call_tokens), True, lo=_PATTERN_TOKENS + 1, key=changes)
        prober.call_tokens = tokens - 1
        in_call = tokens + int(prober.spec.depends_on_length)
        yield observed(large_call(f"its results change in a call of {in_call} tokens"))
