"""`Judgement`: the figures of one tensor, or of many that were merged, and what follows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ropecheck.core.arrays import Floats
from ropecheck.core.calls import Way
from ropecheck.core.contract import Contract
from ropecheck.judge.bias import Bias
from ropecheck.judge.elements import WORST_KEPT, WorstToken
from ropecheck.judge.heatmap import Spans
from ropecheck.results import Blame, Verdict


class OracleDistance(NamedTuple):
    """The largest distance of the port, or the reference, from the exact result.

    `rounding` is above 1 if it has a fault.
    """

    pair_ulp: float
    budget: float
    rounding: float
    any_checked: bool


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """What the judge found in one call, or in several that were merged.

    Attributes:
        holds: no element breaks the contract, and there is no fault.
        way: the call that these figures are of.
        scored: the elements that the contract applies to. `over` of them break it, and `unchecked`
            escape it.
        damaged: elements that are not rotated, and did not come back bit for bit.
        unwritten: wrong elements that still hold the filler that output buffers start with.
        score: the largest, in the contract's metric.
        cells: the largest score of each pair in each of `spans`.
        leads: the tokens that hold the worst elements.
    """

    contract: Contract
    holds: bool
    way: Way = "dense"
    elements: int
    scored: int
    over: int
    unchecked: int
    damaged: int
    unwritten: int
    max_ulp: int
    histogram: tuple[int, ...]
    score: float
    first_failing: float | None
    port: OracleDistance
    reference: OracleDistance
    bias: Bias | None
    spans: Spans
    cells: Floats
    leads: tuple[WorstToken, ...]

    @property
    def blame(self) -> Blame | None:
        """Who is further from the truth than rounding explains, where that matters."""
        if self.port.rounding > 1:
            return "port"
        is_compared = self.contract.metric in ("ulp", "pair-ulp")
        if self.reference.rounding > 1 and is_compared and not self.holds:
            return "reference"
        return None

    @property
    def verdict(self) -> Verdict:
        if self.blame is not None:
            return "fault"
        return "match" if self.holds else "rounding"

    @property
    def checks_nothing(self) -> bool:
        return self.verdict == "match" and self.unchecked == self.scored

    def later(self, tokens: int) -> "Judgement":
        """The same, with its token indices moved up for a call that followed `tokens` others."""
        leads = (lead._replace(token=lead.token + tokens) for lead in self.leads)
        return replace(self, leads=tuple(leads))


def merged(a: Judgement, b: Judgement) -> Judgement:
    """The judgement of both together. They have the same contract and spans."""
    firsts = [first for first in (a.first_failing, b.first_failing) if first is not None]
    biases = [bias for bias in (a.bias, b.bias) if bias is not None]
    leads = sorted((*a.leads, *b.leads), key=lambda lead: (-lead.score, lead.token))
    return replace(
        a,
        holds=a.holds and b.holds,
        elements=a.elements + b.elements,
        scored=a.scored + b.scored,
        over=a.over + b.over,
        unchecked=a.unchecked + b.unchecked,
        damaged=a.damaged + b.damaged,
        unwritten=a.unwritten + b.unwritten,
        max_ulp=max(a.max_ulp, b.max_ulp),
        histogram=tuple(map(sum, zip(a.histogram, b.histogram, strict=True))),
        score=max(a.score, b.score),
        first_failing=min(firsts, key=abs, default=None),
        port=_larger(a.port, b.port),
        reference=_larger(a.reference, b.reference),
        bias=max(biases, key=lambda bias: bias.score, default=None),
        cells=np.maximum(a.cells, b.cells),
        leads=tuple(leads[:WORST_KEPT]),
    )


def _larger(a: OracleDistance, b: OracleDistance) -> OracleDistance:
    return OracleDistance(
        pair_ulp=max(a.pair_ulp, b.pair_ulp),
        budget=max(a.budget, b.budget),
        rounding=max(a.rounding, b.rounding),
        any_checked=a.any_checked or b.any_checked,
    )
