"""Causes in the position that a port uses, and in the precision of its tables."""

from collections.abc import Iterator

import numpy as np

from ropecheck.diagnose.findings import FindingKind
from ropecheck.diagnose.findings.positions import (
    NEGATIVE_POSITIONS,
    OFFSET_IGNORED,
    OFFSET_NOT_ADVANCED,
    OFFSET_SHARED,
    POSITION_OFFSET,
    POSITION_SHARED,
    POSITIONS_CONSECUTIVE,
    POSITIONS_INT32,
    POSITIONS_WHOLE,
    SEQUENCE_NOT_RESET,
    TABLE_SHORT,
    TOKEN_INDEX,
)
from ropecheck.diagnose.findings.precision import POSITIONS_NARROW, TABLES_NARROW
from ropecheck.diagnose.findings.tensors import HEADS_AS_TIME, UNWRITTEN
from ropecheck.diagnose.hypothesis.behaviour import NARROW, Behaviour, Beyond
from ropecheck.diagnose.hypothesis.guess import Cause, cause, setting
from ropecheck.diagnose.hypothesis.position_readings import HeadReading, PositionReading
from ropecheck.diagnose.measure.table import Bracket, Table
from ropecheck.results import Finding

_BEYOND: dict[Beyond, str] = {
    "clamped": "get its last row",
    "wrapped": "wrap round to its start",
    "unrotated": "are left unrotated",
    "zeroed": "give zeros",
}
# Farther out an angle is known so poorly that an offset would fit almost anything.
_LARGEST_OFFSET = 1 << 20
_NEGATIVE_FIX = "Turn them backwards, or decline them with ropecheck.Unsupported."
_READINGS: dict[PositionReading, tuple[FindingKind, str]] = {
    "index": (TOKEN_INDEX, "uses the token's index in place of its position"),
    "consecutive": (
        POSITIONS_CONSECUTIVE,
        "counts up from the first token's position, and ignores the others",
    ),
    "first": (POSITION_SHARED, "gives every token the first one's position"),
    "int32": (
        POSITIONS_INT32,
        "reads the int64 positions as int32, so that every second token gets position 0",
    ),
    "index in run": (
        OFFSET_IGNORED,
        "ignores the offset: it counts every run of tokens from position 0",
    ),
    "first of run": (
        OFFSET_NOT_ADVANCED,
        "gives every token of a run the run's offset as its position",
    ),
    "first offset": (
        OFFSET_SHARED,
        "starts every sequence at the first sequence's offset",
    ),
}
COUNTS_ON = SEQUENCE_NOT_RESET.finding(
    "goes on counting tokens from one sequence of a call into the next"
)
READING_CAUSES = {
    reading: cause(*words, setting(reading=reading))._replace(is_path_specific=True)
    for reading, words in _READINGS.items()
}
READING_CAUSES["offset and index"] = Cause(COUNTS_ON, setting(reading="offset and index"))
_HEAD_POSITIONS: dict[HeadReading, str] = {
    "own and head": "one position after the head before it",
    "first and head": "at the offset plus its own index",
    "head": "at its own index as its position",
    "head's token": "at the position of the token that has its index",
}
WHOLE_POSITIONS = cause(POSITIONS_WHOLE, "drops the fraction of each position", setting(whole=True))


def heads_as_time(how: str) -> Finding:
    return HEADS_AS_TIME.finding(f"takes the heads for time: it turns each head {how}")


def propose_head_readings() -> Iterator[Cause]:
    for reading, how in _HEAD_POSITIONS.items():
        yield Cause(heads_as_time(how), setting(head_reading=reading))


def propose_offsets(table: Table) -> Iterator[Cause]:
    """Try offsets of ±1, and those implied by the phases at the lowest position."""
    rates, shifts = table.rates.values, [1, -1]
    for pair in np.linspace(0, len(rates) - 1, 5).astype(int):
        row = int(np.abs(table.positions[:, pair]).argmin())
        used = np.angle(table.values[row, pair]) / rates[pair]
        if np.abs(used) <= _LARGEST_OFFSET:
            shifts.append(round(used - table.positions[row, pair]))
    for shift in dict.fromkeys(filter(None, shifts)):
        yield position_offset(shift)


def position_offset(shift: int) -> Cause:
    return cause(
        POSITION_OFFSET,
        f"uses position p {'+' if shift > 0 else '−'} {abs(shift)} in place of p. That leaves "
        "q·k unchanged only while every key, cached ones too, has the same offset",
        setting(shift=shift),
        1.1,
    )._replace(is_path_specific=True)


def propose_far_positions(behaviour: Behaviour, bracket: Bracket | None) -> Iterator[Cause]:
    """Causes that show only at large or negative positions. `bracket` is where they start."""
    for name, form in NARROW.items():
        for cut in (False, True):
            yield cause(
                POSITIONS_NARROW,
                f"holds positions in {name}, which is exact only up to {2**form.precision}",
                setting(position_type=name, cut=cut),
            )
    if bracket is not None and bracket.good >= 0:
        yield from _propose_short_tables(*(end + behaviour.shift for end in bracket))
    for negative in ("unrotated", "zeroed"):
        yield cause(
            UNWRITTEN,
            f"skips tokens at negative positions: they come back {negative}",
            setting(negative=negative),
            fix=_NEGATIVE_FIX,
        )
    for negative, what in (("clamped", "as position 0"), ("mirrored", "as positive")):
        change = setting(negative=negative)
        yield cause(NEGATIVE_POSITIONS, f"takes negative positions {what}", change, 1.1)


def _propose_short_tables(good: int, bad: int) -> Iterator[Cause]:
    """Of the lengths that the bracket allows, the one with the most factors of 2 is tried."""
    if bad < 1:
        return
    multiples = (bad >> power << power for power in range(bad.bit_length()))
    rows = min(multiple for multiple in multiples if multiple > good)
    for beyond, what in _BEYOND.items():
        message = f"has a table of {rows} positions: those from {rows} on {what}"
        # Only the rows that are used in place of the missing ones give the length away.
        if bad > good + 1 and beyond in ("unrotated", "zeroed"):
            message = f"has a table that ends between {good} and {bad}: positions past it {what}"
        yield cause(TABLE_SHORT, message, setting(rows=rows, beyond=beyond), 1.1)


def narrow_tables(name: str, dtype: str) -> Cause:
    return cause(
        TABLES_NARROW,
        f"holds cos and sin, or its results, in {name} although the data is {dtype}",
        setting(table_type=name),
        fix=f"Keep the tables and the products in float32. If the engine runs in {name}, check it "
        "on cases of that type.",
    )
