"""`Tally`: the figures of one case, gathered block by block in bounded memory."""

import math

import numpy as np

from ropecheck import oracle
from ropecheck.arrays import Floats, Positions, bits, unwritten_bits
from ropecheck.contract import Contract
from ropecheck.measure.elements import element, finite
from ropecheck.measure.heatmap import UNCHECKED, HeatMap
from ropecheck.measure.scores import Block, Scores
from ropecheck.measure.trial import Trial, unrotated_channels
from ropecheck.measure.ulp import compare
from ropecheck.profile import Profile
from ropecheck.results import HISTOGRAM_BINS, Distance, Element
from ropecheck.spec import RopeSpec

WORST_KEPT = 5


class _Farthest:
    """One side's running maxima against the oracle."""

    def __init__(self) -> None:
        self.pair_ulp = self.budget = 0.0
        self.any_checked = False

    def add(self, block: Block, values: Floats, budget: Scores) -> None:
        apart = np.abs(values - block.exact).max(axis=0) / block.pair_ulp
        apart = np.where(np.isnan(apart), np.inf, apart)
        checked = True if budget.checked is None else budget.checked
        self.pair_ulp = max(self.pair_ulp, apart.max(where=checked, initial=0))
        self.budget = max(self.budget, budget.values.max())
        self.any_checked |= bool(np.any(checked))

    def distance(self) -> Distance:
        return Distance(pair_ulp=finite(self.pair_ulp), budget=finite(self.budget))


class Tally:
    """Running figures over the trials that were added.

    Attributes:
        over: rotated elements that break the contract.
        damaged: elements that are not rotated, and did not come back bit for bit.
        unwritten: wrong elements that still hold the poison of a fresh buffer.
        asked_oracle: whether `port` and `reference` cover every block.
    """

    def __init__(
        self, spec: RopeSpec, positions: Positions | range, contract: Contract, profile: Profile
    ) -> None:
        """`positions` are those of the first axis, distinct and rising."""
        self.contract, self.profile = contract, profile
        self.elements = self.rotated = self.over = self.unchecked = 0
        self.damaged = self.unwritten = self.max_ulp = 0
        self.score = 0.0
        self.first_failing: int | None = None
        self.histogram = [0] * len(HISTOGRAM_BINS)
        self.port, self.reference = _Farthest(), _Farthest()
        self.asked_oracle = True
        self.heat_map = HeatMap(positions, spec.pairs)
        self._worst: list[tuple[float, Element]] = []

    @property
    def holds(self) -> bool:
        return not (self.over or self.damaged)

    @property
    def worst(self) -> tuple[Element, ...]:
        return tuple(found for _, found in self._worst)

    def add(self, trial: Trial, first_token: int = 0, *, quick: bool = False) -> None:
        """With `quick`, outputs that equal the reference's are not taken to the oracle."""
        summaries = [compare(*sides) for sides in zip(trial.got, trial.expected, strict=True)]
        case, farthest = trial.case, max(summary.max for summary in summaries)
        self.max_ulp = max(self.max_ulp, farthest)
        counts = zip(self.histogram, *(summary.histogram for summary in summaries), strict=True)
        self.histogram = [sum(column) for column in counts]
        self.elements += case.q.size + case.k.size
        self.rotated += (case.q.size + case.k.size) // case.spec.head_dim * case.spec.rotary_dim
        equal = farthest == 0 and trial.keeps_unrotated_channels()
        if quick and equal and self.contract.metric != "budget":
            self.asked_oracle = False
            self.heat_map.add_zeros(np.atleast_2d(case.positions)[0])
            return
        with np.errstate(all="ignore"):
            for start, part in trial.blocks():
                self._add_block(Block(part), first_token + start, equal)

    def _add_block(self, block: Block, first_token: int, equal: bool) -> None:
        budget = block.budget(block.got, self.profile)
        self.port.add(block, block.got, budget)
        self.reference.add(
            block, block.expected, budget if equal else block.budget(block.expected, self.profile)
        )
        first_axis = np.atleast_2d(block.trial.case.positions)[0]
        metric = self.contract.metric
        if equal and metric != "budget":
            self.heat_map.add_zeros(first_axis)
            return
        scores = budget if metric == "budget" else block.scores(metric, self.profile)
        by_pair = scores.values.max(axis=0)
        self.score = max(self.score, float(by_pair.max()))
        self.over += int(np.count_nonzero(scores.values > self.contract.limit))
        if scores.checked is not None:
            blind = ~scores.checked & (by_pair == 0)
            self.unchecked += 2 * int(np.count_nonzero(blind))
            by_pair[blind] = UNCHECKED
        self.heat_map.add(first_axis, by_pair.max(axis=1))
        self._locate(block, first_token, scores.values)

    def _locate(self, block: Block, first_token: int, scores: Floats) -> None:
        """Rank every channel, the unrotated ones too, and note where the failures are."""
        spec, positions = block.spec, block.trial.case.positions
        rank = np.zeros(block.outputs.shape)
        for part, member in zip(spec.channels(output=True), scores, strict=True):
            rank[..., part] = member
        for part in unrotated_channels(spec):
            damaged = bits(block.outputs[..., part]) != bits(block.inputs[..., part])
            self.damaged += int(np.count_nonzero(damaged))
            rank[..., part][damaged] = np.inf
        failing = rank > self.contract.limit
        if failing.any():
            poisoned = bits(block.outputs) == unwritten_bits(block.outputs)
            self.unwritten += int(np.count_nonzero(failing & poisoned))
            by_pair = (scores > self.contract.limit).any(axis=(0, 2))
            at = np.broadcast_to(oracle.pair_positions(spec, positions), by_pair.shape)[by_pair]
            if not at.size:
                at = np.atleast_2d(positions)[0][failing.any(axis=(1, 2))]
            known = math.inf if self.first_failing is None else self.first_failing
            self.first_failing = int(min(known, at.min()))
        for _ in range(WORST_KEPT):
            token, head, channel = map(int, np.unravel_index(rank.argmax(), rank.shape))
            score = float(rank[token, head, channel])
            if score <= (self._worst[-1][0] if len(self._worst) == WORST_KEPT else 0):
                break
            rank[token, head, channel] = 0
            found = (score, element(block, first_token, (token, head, channel), score))
            self._worst = sorted([*self._worst, found], key=lambda pair: -pair[0])[:WORST_KEPT]
