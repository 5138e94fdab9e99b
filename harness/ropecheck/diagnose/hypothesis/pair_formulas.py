"""The ways in which a port can combine a pair with its cosine and sine, right and wrong."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ropecheck.core.arrays import Array
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.findings.pairs import IN_PLACE_OVERWRITE, SINE_SIGN, TABLE_LAYOUT
from ropecheck.results import Finding


class PairFormula(NamedTuple):
    """`combine(x0, x1, first, second)` gives (y0, y1) from the complex table entry of each.

    `row` is the output that still shows the entry as a rotation would.
    """

    combine: Callable[[Array, Array, Array, Array], tuple[Array, Array]]
    row: int = 0
    finding: Finding | None = None


def _rotation(x0: Array, x1: Array, first: Array, second: Array) -> tuple[Array, Array]:
    return x0 * first.real - x1 * first.imag, x0 * second.imag + x1 * second.real


def _overwritten(x0: Array, x1: Array, first: Array, second: Array) -> tuple[Array, Array]:
    y0 = _rotation(x0, x1, first, second)[0]
    return y0, _rotation(y0, x1, first, second)[1]


def _sign(output: str, wrong: str) -> Finding:
    return SINE_SIGN.finding(f"has the wrong sign on the sine in {output}: it computes {wrong}")


FORMULAS = {
    "rotation": PairFormula(_rotation),
    "overwritten": PairFormula(
        _overwritten,
        finding=IN_PLACE_OVERWRITE.finding(
            "computes y1 from y0, not from x0: in place, x0 is overwritten too soon"
        ),
    ),
    "y0-sign": PairFormula(
        lambda x0, x1, first, second: _rotation(x0, x1, first.conj(), second),
        row=1,
        finding=_sign("y0", "x0·cos + x1·sin"),
    ),
    "y1-sign": PairFormula(
        lambda x0, x1, first, second: _rotation(x0, x1, first, second.conj()),
        finding=_sign("y1", "x1·cos − x0·sin"),
    ),
    "crossed": PairFormula(
        _rotation,
        finding=TABLE_LAYOUT.finding(
            "pairs the right channels, but its cos and sin tables are laid out for the "
            "other pairing, so the members of a pair turn by different angles"
        ),
    ),
}


class Term(NamedTuple):
    """sign · x[member] · table. A sign of 0 leaves the term out, and no table stands for 1."""

    sign: int
    member: int
    table: str | None


# The two terms of y0, and then the two of y1.
RIGHT_TERMS = (Term(1, 0, "cos"), Term(-1, 1, "sin"), Term(1, 0, "sin"), Term(1, 1, "cos"))


def evaluate(terms: Sequence[Term], x0: Array, x1: Array, entry: Array) -> tuple[Array, Array]:
    tables = {"cos": entry.real, "sin": entry.imag, None: 1.0}
    a, b, c, d = (sign * (x0, x1)[member] * tables[table] for sign, member, table in terms)
    return a + b, c + d


def written_out(terms: Sequence[Term], output: int) -> str:
    """Such as `y0 = x0·cos − x1·sin`."""
    parts = (
        f"{'+' if sign > 0 else '−'} x{member}{f'·{table}' if table else ''}"
        for sign, member, table in terms[2 * output : 2 * output + 2]
        if sign
    )
    return f"y{output} = {' '.join(parts).removeprefix('+ ')}"


def entries(form: str, spec: RopeSpec) -> tuple[Array, Array]:
    """The pair whose table entry each pair's first and second output takes."""
    pair = np.arange(spec.pairs)
    if form != "crossed":
        return pair, pair
    if spec.pairing == "half":
        return pair // 2, (pair + spec.pairs) // 2
    return 2 * pair % spec.pairs, (2 * pair + 1) % spec.pairs
