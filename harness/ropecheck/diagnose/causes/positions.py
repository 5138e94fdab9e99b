"""Causes in the position that a port uses, and in the precision of its angles."""

from collections.abc import Iterator

import numpy as np

from ropecheck.diagnose.behaviour import NARROW, Behaviour, Beyond
from ropecheck.diagnose.guess import Cause, cause, setting
from ropecheck.diagnose.table import Table
from ropecheck.spec import RopeSpec, section_axes

_BEYOND: dict[Beyond, str] = {
    "clamped": "get its last row",
    "wrapped": "wrap round to its start",
    "unrotated": "are left unrotated",
    "zeroed": "give zeros",
}
_NEGATIVE_FIX = "Turn them backwards, or decline them with ropecheck.Unsupported."


def of_offset(table: Table) -> Iterator[Cause]:
    """The phase at the lowest position, over the rate, for a fast pair and for slower ones."""
    rates, shifts = table.rates.values, []
    for pair in np.linspace(0, len(rates) - 1, 5).astype(int):
        row = int(np.abs(table.positions[:, pair]).argmin())
        used = np.angle(table.values[row, pair]) / rates[pair]
        if np.abs(used) < 2**31:
            shifts.append(round(used) - int(table.positions[row, pair]))
    for shift in dict.fromkeys([1, -1, *filter(None, shifts)]):
        yield cause(
            "position-offset",
            f"uses position p {'+' if shift > 0 else '−'} {abs(shift)} in place of p. That leaves "
            "q·k unchanged only while every key, cached ones too, has the same offset",
            "Count positions from 0, and add the length of the cache once.",
            setting(shift=shift),
            1.1,
        )


def of_far_positions(behaviour: Behaviour, first_wrong: int | None) -> Iterator[Cause]:
    """`first_wrong` is the lowest position, from 0 up, at which the port leaves `behaviour`."""
    for name, form in NARROW.items():
        for cut in (False, True):
            yield cause(
                "positions-narrow",
                f"holds positions in {name}, which is exact only up to {2**form.precision}",
                "Keep positions in float32 or as integers. Turn autocast and TF32 off for the "
                "product of positions and frequencies.",
                setting(position_type=name, cut=cut),
            )
    for beyond, what in _BEYOND.items() if first_wrong else ():
        rows = (first_wrong or 0) + behaviour.shift
        yield cause(
            "table-short",
            f"has a table of {rows} positions: those from {rows} on {what}",
            "Size the table for the whole context, extension included, or let it grow.",
            setting(rows=rows, beyond=beyond),
            1.1,
        )
    for negative in ("unrotated", "zeroed"):
        yield cause(
            "unwritten",
            f"skips tokens at negative positions: they come back {negative}",
            _NEGATIVE_FIX,
            setting(negative=negative),
        )
    for negative, what in (("clamped", "as position 0"), ("mirrored", "as positive")):
        change = setting(negative=negative)
        yield cause(
            "negative-positions", f"takes negative positions {what}", _NEGATIVE_FIX, change, 1.1
        )


COARSE_REDUCTION = cause(
    "argument-reduction",
    "loses about one float32 ULP of each angle, even of an exact one, as when whole turns are "
    "taken off in float32 before cos and sin",
    "Use cosf and sinf, not fast-math intrinsics such as __cosf, or reduce the angle in float64.",
    setting(coarse=True),
    1.3,
)


def narrow_tables(name: str, dtype: str) -> Cause:
    return cause(
        "tables-narrow",
        f"holds cos and sin, or its results, in {name} although the data is {dtype}",
        f"Keep the tables and the products in float32. If the engine runs in {name}, check it on "
        "cases of that type.",
        setting(table_type=name),
    )


def of_axes(spec: RopeSpec) -> Iterator[Cause]:
    if spec.axes is None:
        return
    sizes = [spec.axes.count(axis) for axis in range(spec.axis_count)]
    yield with_axes(
        (0,) * spec.pairs,
        "mrope-first-axis",
        f"reads only the first of the {spec.axis_count} position axes",
        "Give each pair the position on its own axis. Text cannot show this: its axes agree.",
    )
    for interleaved, used, due in (
        (False, "in sections", "interleaves them"),
        (True, "in turn", "has sections"),
    ):
        yield with_axes(
            section_axes(sizes, interleaved=interleaved),
            "mrope-layout",
            f"deals the pairs to the position axes {used}; the model {due}",
            "Follow mrope_interleaved in the config.",
        )


def with_axes(axes: tuple[int, ...], id: str, message: str, fix: str) -> Cause:
    return cause(id, message, fix, lambda b: b.on(axes=axes) if b.spec.axes else b)
