"""Calls that give nothing to measure, or leave outputs unwritten."""

from contextlib import suppress

import numpy as np

from ropecheck.arrays import bits, unwritten_bits
from ropecheck.calls import PortFailure
from ropecheck.diagnose.dependence import VIEW_AS_DENSE, large_call
from ropecheck.diagnose.evidence import Port
from ropecheck.diagnose.guess import spans
from ropecheck.diagnose.meter import meter_for
from ropecheck.diagnose.misreads import padded_width
from ropecheck.errors import Unsupported
from ropecheck.observation import Observation
from ropecheck.results import Finding


def failed(failure: PortFailure) -> Finding:
    """No more than the failure itself says."""
    return Finding(id="failed", message=f"gives no result to measure: {failure}")


def of_failure(port: Port, case_seen: Observation, failure: PortFailure) -> Finding:
    if failure.kind == "input-changed":
        return Finding(
            id="input-changed",
            message=failure.deed,
            fix="Work on a copy, or else work wholly in place and return None.",
        )
    if failure.way == "strided" and failure.kind == "stray-write":
        return VIEW_AS_DENSE
    if failure.kind == "stray-write":
        return padded_width(port, case_seen.case) or Finding(
            id="stray-write",
            message=failure.deed,
            fix="Check the bounds of the loops over tokens, heads and pairs.",
        )
    if not failure.completed and failure.kind != "timeout" and port.can_probe:
        with suppress(Unsupported):
            return _of_crash(port, case_seen, failure) or failed(failure)
    return failed(failure)


def _of_crash(port: Port, seen: Observation, failure: PortFailure) -> Finding | None:
    """Whether it is a position that the port cannot take, or the size of the call."""
    case, meter = seen.case, meter_for(port, seen.case)

    def fails(position: int) -> bool:
        probe = meter.case(meter.values(1, 1), np.array([position]))
        return port.observe(probe, thorough=False).failure is not None

    good, bad, lowest = 0, int(case.positions.max()), int(case.positions.min())
    if fails(good):
        return None
    if fails(bad):
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (good, middle) if fails(middle) else (middle, bad)
        return Finding(
            id="table-short",
            message=f"takes position {good} but fails at {bad}, as if its table ended there",
            fix="Size the table for the whole context, extension included, or let it grow.",
        )
    if lowest < 0 and fails(lowest):
        return Finding(
            id="negative-positions",
            message=f"fails at the negative position {lowest}",
            fix="Turn such tokens backwards, or decline them with ropecheck.Unsupported.",
        )
    if case.tokens > 32 and port.observe(case.take(slice(-8, None))).failure is None:
        return large_call(f"it takes 8 tokens, but with {case.tokens:,} {failure}")
    return None


def unwritten(seen: Observation) -> Finding | None:
    """Outputs that still hold the poison of a fresh buffer."""
    case, positions = seen.case, np.atleast_2d(seen.case.positions)
    for name, result, given in zip("qk", seen.got, (case.q, case.k), strict=True):
        poisoned = (bits(result) == unwritten_bits(result)) & (bits(result) != bits(given))
        # A 16-bit result can be that pattern by chance, but not several on end.
        if np.count_nonzero(poisoned) < (1 if result.itemsize == 4 else 4):
            continue
        tokens, heads, channels = (
            np.flatnonzero(poisoned.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))
        )
        whole = (len(heads), len(channels)) == result.shape[1:]
        if whole and tokens[0] >= 32 and len(tokens) == case.tokens - tokens[0]:
            return large_call(f"it never writes the tokens from index {tokens[0]:,} on")
        where = [
            spans(noun, found.tolist())
            for noun, found, size in zip(
                ("token", "head", "channel"), (tokens, heads, channels), result.shape, strict=True
            )
            if len(found) < size
        ]
        if (positions[:, tokens] < 0).any(axis=0).all():
            where = ["the tokens at negative positions"]
        return Finding(
            id="unwritten",
            message=f"never writes {', '.join(where) or 'any element'} of the output {name}",
            fix="Write every element of the outputs, the channels that are not rotated too.",
        )
    return None
