"""Explaining calls that crash, are refused, or leave outputs unwritten."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import on_every_axis, spec_for_call
from ropecheck.core.arrays import bits, unwritten_bits
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import Unsupported
from ropecheck.core.refusal import first_refused
from ropecheck.diagnose.describe.wording import spans
from ropecheck.diagnose.experiments.addressing import padded_width
from ropecheck.diagnose.experiments.dependence import WAY_FINDINGS, large_call
from ropecheck.diagnose.experiments.probed_port import ProbedPort
from ropecheck.diagnose.findings.calls import FAILED
from ropecheck.diagnose.findings.operations import NO_GRADIENT
from ropecheck.diagnose.findings.positions import NEGATIVE_POSITIONS, TABLE_SHORT
from ropecheck.diagnose.findings.tensors import INPUT_CHANGED, STRAY_WRITE, UNWRITTEN
from ropecheck.results import Finding

# No kernel's grid ends before this many tokens, and every kernel takes a call of a few.
_SMALL_CALL, _FEW_TOKENS = 32, 8
# A 16-bit result can be the poison by chance, but not this many in one tensor.
_POISONED_BY_CHANCE = 4


def failed(failure: PortFailure) -> Finding:
    """The finding for a failure whose cause is not known."""
    if failure.kind == "no-gradient":
        return NO_GRADIENT.finding(
            "passes no gradient back to its inputs, so a model that uses it would not train"
        )
    return FAILED.finding(f"gives no result to measure: {failure}")


def explain_failure(port: ProbedPort, case: Case, failure: PortFailure) -> Finding:
    if failure.kind == "input-changed":
        fix = "Work on a copy, or else work wholly in place and return None."
        return INPUT_CHANGED.finding(failure.deed, fix)
    if failure.kind == "stray-write" and failure.way == "strided":
        return WAY_FINDINGS["strided"]
    if failure.kind == "stray-write":
        fix = "Check the bounds of the loops over tokens, heads and pairs."
        return padded_width(port, case) or STRAY_WRITE.finding(failure.deed, fix)
    if not failure.completed and failure.kind != "timeout" and failure.way == "dense":
        with suppress(Unsupported):
            return _explain_crash(port, case, failure) or failed(failure)
    return failed(failure)


def _explain_crash(port: ProbedPort, case: Case, failure: PortFailure) -> Finding | None:
    """Find out whether a position, or the size of the call, makes the port fail."""
    token = case.take(slice(1))

    def fails_at(position: int, length: int | None = None) -> bool:
        at = on_every_axis(np.array([position], case.positions.dtype), case.spec)
        spec = case.spec.replace(seq_len=length) if length else spec_for_call(case.spec, at)
        probe = replace(token, spec=spec, positions=at)
        return port.observe(probe, thorough=False).failure is not None

    lowest, highest = int(case.positions.min()), int(case.positions.max())
    if fails_at(0):
        return None
    if fails_at(highest):
        first = first_refused(range(1, highest + 1), fails_at)
        if case.spec.depends_on_length and fails_at(0, length=first + 1):
            return FAILED.finding(
                f"takes calls up to length {first} but fails from length {first + 1} on, whatever "
                f"the positions: {failure}"
            )
        return _describe_limit(case, first, failure)
    if lowest < 0 and fails_at(lowest):
        return NEGATIVE_POSITIONS.finding(
            f"fails at the negative position {lowest}",
            "Turn such tokens backwards, or decline them with ropecheck.Unsupported.",
        )
    few = case.take(slice(-_FEW_TOKENS, None))
    if case.tokens > _SMALL_CALL and port.observe(few).failure is None:
        return large_call(f"it takes {_FEW_TOKENS} tokens, but with {case.tokens:,} {failure}")
    return None


def _describe_limit(case: Case, first: int, failure: PortFailure) -> Finding:
    """`first` is the lowest position at which a call of one token fails."""
    limit, original = f"takes position {first - 1} but fails at {first}", case.spec.original_length
    if case.spec.depends_on_length and original in (first, first + 1):
        return TABLE_SHORT.finding(
            f"{limit}, where the original context ends and the scaling sets in: {failure}",
            "Size the table for the whole context, and look at the code for longer calls.",
        )
    return TABLE_SHORT.finding(f"{limit}, as if its table ended there")


def unwritten(seen: Observation) -> Finding | None:
    """Find outputs that still hold the marker value that the buffer was filled with."""
    for name, result in seen.after.items():
        poisoned = bits(result) == unwritten_bits(result)
        poisoned &= bits(result) != bits(seen.before[name])
        count = np.count_nonzero(poisoned)
        if not count or (seen.dtype != "float32" and count < _POISONED_BY_CHANCE):
            continue
        tokens, heads, channels = (
            np.flatnonzero(poisoned.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))
        )
        whole = (len(heads), len(channels)) == result.shape[1:]
        if whole and tokens[0] >= _SMALL_CALL and len(tokens) == seen.tokens - tokens[0]:
            return large_call(f"it never writes the tokens from index {tokens[0]:,} on")
        where = [
            spans(noun, found.tolist())
            for noun, found, size in zip(
                ("token", "head", "channel"), (tokens, heads, channels), result.shape, strict=True
            )
            if len(found) < size
        ]
        if (np.atleast_2d(seen.positions)[:, tokens] < 0).any(axis=0).all():
            where = ["the tokens at negative positions"]
        return UNWRITTEN.finding(
            f"never writes {', '.join(where) or 'any element'} of the output {name}"
        )
    return None
