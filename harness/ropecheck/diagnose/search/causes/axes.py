"""Causes in which position axis each pair reads, and in each axis's series of frequencies."""

from collections.abc import Iterator, Sequence
from itertools import permutations, product

import numpy as np

from ropecheck.core.spec import RopeSpec, section_axes
from ropecheck.diagnose.describe.wording import listed, spans
from ropecheck.diagnose.findings import FindingKind
from ropecheck.diagnose.findings.axes import (
    AXES_BANDS,
    AXES_ONE_LADDER,
    AXES_SWAPPED,
    MROPE_AXES,
    MROPE_FIRST_AXIS,
    MROPE_LAYOUT,
)
from ropecheck.diagnose.hypothesis.guess import Cause, cause, on_spec
from ropecheck.diagnose.measure.table import Table

_FIX = "`ropecheck spec` lists the axis of each pair."
# Past this many axes there are too many orders, and too many cuts, to try them all.
_MAX_AXES = 4
# How far a band's end is moved, in pairs, where it cannot be measured.
_MOVES = (0, -1, 1, -2, 2)


def _sizes(spec: RopeSpec) -> tuple[int, ...]:
    return tuple((spec.axes or ()).count(axis) for axis in range(spec.axis_count))


def _like(spec: RopeSpec, named: Cause) -> Cause:
    return named.only_like(spec, lambda other: (other.axes, other.exponents))


def _with_axes(
    spec: RopeSpec, axes: Sequence[int], kind: FindingKind, message: str, fix: str
) -> Cause:
    return _like(spec, cause(kind, message, on_spec(axes=tuple(axes)), fix=fix))


def propose_axes(spec: RopeSpec) -> Iterator[Cause]:
    """The usual ways to give pairs the wrong axis, with each pair's frequency left as it is."""
    if spec.axes is None:
        return
    yield _with_axes(
        spec,
        (0,) * spec.pairs,
        MROPE_FIRST_AXIS,
        f"reads only the first of the {spec.axis_count} position axes",
        "Give each pair the position on its own axis. Text cannot show this: its axes agree.",
    )
    for interleaved, used, due in (
        (False, "in sections", "interleaves them"),
        (True, "in turn", "has sections"),
    ):
        if section_axes(_sizes(spec), interleaved=not interleaved) == spec.axes:
            yield _with_axes(
                spec,
                section_axes(_sizes(spec), interleaved=interleaved),
                MROPE_LAYOUT,
                f"assigns the pairs to the position axes {used}; the model {due}",
                "Follow mrope_interleaved in the config.",
            )
    if spec.axis_count <= _MAX_AXES:
        for order in permutations(range(spec.axis_count)):
            yield _with_axes(
                spec,
                [order[axis] for axis in spec.axes],
                MROPE_AXES if spec.exponents is None else AXES_SWAPPED,
                f"swaps the position axes: it reads them in the order {listed(order)}",
                "Look at the order of time, height and width, in the positions and in the tables.",
            )


def wrong_axes(spec: RopeSpec, due: Sequence[int], axes: Sequence[int]) -> Cause:
    """The cause for measured axes that match none of the usual mistakes."""
    sizes = [list(axes).count(axis) for axis in range(spec.axis_count)]
    strays = [pair for pair, axis in enumerate(due) if axes[pair] != axis]
    message = (
        f"gives {spans('pair', strays)} the wrong position axis: pair {strays[0]} reads axis "
        f"{axes[strays[0]]}, not {due[strays[0]]}"
    )
    if due == spec.axes and list(axes) == sorted(axes) and list(due) == sorted(due):
        message += f". Its sections have {listed(sizes)} pairs, not {listed(_sizes(spec))}"
    return _with_axes(spec, axes, MROPE_AXES, message, _FIX)


def _ladders(sizes: Sequence[int]) -> tuple[float, ...]:
    """The exponents when each band runs from 0 towards 1, in as many steps as it has pairs."""
    return tuple(step / size for size in sizes for step in range(size))


def _with_bands(spec: RopeSpec, sizes: Sequence[int]) -> Cause:
    return _like(
        spec,
        cause(
            AXES_BANDS,
            f"cuts the head into bands of {listed(2 * size for size in sizes)} channels for its "
            f"axes; the model's have {listed(2 * size for size in _sizes(spec))}",
            on_spec(axes=section_axes(sizes, interleaved=False), exponents=_ladders(sizes)),
            1.2,
        ),
    )


def propose_ladders(spec: RopeSpec, table: Table | None) -> Iterator[Cause]:
    """Causes for models whose axes each have their own frequencies."""
    if spec.axes is None or spec.exponents is None:
        return
    yield cause(
        AXES_ONE_LADDER,
        "runs one series of frequencies over all the pairs, as for text; the model starts anew "
        "for each axis",
        on_spec(exponents=None),
    )
    if not np.allclose(spec.exponents, _ladders(_sizes(spec))) or spec.axis_count > _MAX_AXES:
        return
    for sizes in _likely_bands(spec) if table is None else [_measured_bands(table)]:
        if sizes != _sizes(spec) and len(sizes) == spec.axis_count and min(sizes) > 0:
            yield _with_bands(spec, sizes)


def _measured_bands(table: Table) -> tuple[int, ...]:
    """A band starts where a pair is faster than the one before it."""
    rates, error = table.rates
    starts = np.flatnonzero(np.diff(np.abs(rates)) > error[1:] + error[:-1]) + 1
    return tuple(np.diff([0, *starts, len(rates)]).tolist())


def _likely_bands(spec: RopeSpec) -> set[tuple[int, ...]]:
    """Band sizes to try: the model's reordered, equal ones, and the model's slightly moved."""
    sizes, count = _sizes(spec), spec.axis_count
    share, left = divmod(spec.pairs, count)
    likely = {*permutations(sizes), *permutations((share + left, *[share] * (count - 1)))}
    for moves in product(_MOVES, repeat=count - 1):
        ends = np.cumsum(sizes[:-1]) + moves
        likely.add(tuple(np.diff([0, *ends, spec.pairs]).tolist()))
    return likely
