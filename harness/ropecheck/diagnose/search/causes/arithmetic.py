"""General causes in the rotation itself: any one term of its formula, or any one channel index."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.findings.magnitude import MAGNITUDE_UNEVEN
from ropecheck.diagnose.findings.pairs import CHANNEL_INDEX, PAIR_FORMULA
from ropecheck.diagnose.hypothesis.behaviour import Behaviour, Channels
from ropecheck.diagnose.hypothesis.guess import Cause, cause, roundest, setting
from ropecheck.diagnose.hypothesis.pair_formulas import RIGHT_TERMS, Term, written_out
from ropecheck.diagnose.measure.table import Table

_STEPS = (-2, -1, 0, 1, 2, 3, 4)
_NEARBY = (-2, -1, 1, 2)


def propose_terms() -> Iterator[Cause]:
    """One of the four products is missing or has other factors, or one table stands for both."""
    options = [Term(*each) for each in product((1, -1), (0, 1), ("cos", "sin", None))]
    formulas = [
        (*RIGHT_TERMS[:index], other, *RIGHT_TERMS[index + 1 :])
        for index, right in enumerate(RIGHT_TERMS)
        for other in (Term(0, 0, None), *options)
        if other != right
    ]
    formulas += [tuple(t._replace(table=name) for t in RIGHT_TERMS) for name in ("cos", "sin")]
    for terms in formulas:
        wrong = [y for y in (0, 1) if written_out(terms, y) != written_out(RIGHT_TERMS, y)]
        message = "computes " + " and ".join(written_out(terms, y) for y in wrong)
        finding = PAIR_FORMULA.finding(message, stage="tables" if len(wrong) == 2 else None)
        yield Cause(finding, setting(terms=terms), 1.3)


def propose_table_gains(behaviour: Behaviour, table: Table) -> Iterator[Cause]:
    """Only one of cos and sin has the right magnitude."""
    due, m = behaviour.table(table.positions, table.dtype)[0], behaviour.m
    for name, other, part in (("cos", "sin", np.real), ("sin", "cos", np.imag)):
        # The largest entry near position 0 shows the gain best.
        sizes = np.where(table.known, np.abs(part(due)) / (1 + np.abs(table.positions) / 64), 0)
        at = np.unravel_index(sizes.argmax(), sizes.shape)
        measured = float(m * part(table.values[at]) / part(due[at]))
        if not np.isfinite(measured):
            continue
        fitted = roundest(measured, table.noise)[0]
        for value, cost in ((1.0, 1.2), (m * m, 1.3), (1 / m, 1.3), (fitted, 1.6)):
            gains = (value / m, 1.0) if name == "cos" else (1.0, value / m)
            if value != m:
                message = f"multiplies {name} by {value:.6g}, but {other} by the magnitude {m:.6g}"
                named = cause(MAGNITUDE_UNEVEN, message, setting(table_gains=gains), cost)
                yield named.only_like(behaviour.model, lambda spec: (spec.scaling, spec.seq_len))


def _members(spec: RopeSpec, *, output: bool) -> tuple[Channels, Channels]:
    first, second = (Channels(each.start, each.step or 1) for each in spec.channels(output=output))
    return first, second


def _variants(
    right: tuple[Channels, Channels], spec: RopeSpec, every_start: bool
) -> Iterator[tuple[Channels, Channels]]:
    """With another start or another step for one member."""
    half_head, offset = spec.head_dim // 2, spec.rotary_offset
    for member, (start, step) in enumerate(right):
        usual = {0, start - offset, half_head, offset + half_head, right[1 - member].start}
        usual.update(start + move for move in _NEARBY)
        starts = range(-1, spec.head_dim) if every_start else sorted(usual)
        for other in (*(Channels(s, step) for s in starts), *(Channels(start, s) for s in _STEPS)):
            last = other.start + other.step * (spec.pairs - 1)
            fits = (
                -spec.head_dim <= min(other.start, last) <= max(other.start, last) < spec.head_dim
            )
            if fits and other != right[member]:
                yield (other, right[1]) if member == 0 else (right[0], other)


def propose_members(spec: RopeSpec, *, every_start: bool) -> Iterator[Cause]:
    """A pair's members are read from other channels, written to others, or both."""
    reads, writes = (_members(spec, output=output) for output in (False, True))
    ways = {"reads pair i from": (reads, ["reads"]), "writes pair i to": (writes, ["writes"])}
    if reads == writes:
        ways = {"takes pair i to be": (reads, ["reads", "writes"])} | ways

    def layout(of: RopeSpec) -> object:
        return of.head_dim, of.channels(), of.channels(output=True)

    for does, (right, fields) in ways.items():
        for members in _variants(right, spec, every_start):
            message = (
                f"{does} channels {members[0]} and {members[1]}; the model has {right[0]} and "
                f"{right[1]}"
            )
            change = setting(**dict.fromkeys(fields, members))
            yield cause(CHANNEL_INDEX, message, change, 1.5).only_like(spec, layout)
