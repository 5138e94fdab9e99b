"""The cheapest set of causes that reproduces a measured table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ropecheck.diagnose.behaviour import Behaviour
from ropecheck.diagnose.causes import frequency, positions, scalings
from ropecheck.diagnose.causes.magnitude import of_magnitude
from ropecheck.diagnose.guess import Cause, Guess, setting
from ropecheck.diagnose.table import Table
from ropecheck.spec import RopeSpec

# The wider budget of repeated multiplication names nothing, and is a last resort for what does.
_ITERATED = Cause(None, setting(iterated=True), 0.5)


@dataclass(frozen=True)
class Search:
    """The search on one wiring.

    Attributes:
        spec: the model's.
        start: the wiring, and all else that is already established.
        others: the specs of the model's other layer types.
        extra: causes that come from the port's history.
        given_tables: the port computes no frequency, so none is suspected.
        first_wrong: the lowest position at which the port leaves a behaviour.
        confirmed: whether the port bears out a guess on another spec.
    """

    spec: RopeSpec
    start: Guess
    table: Table
    others: Sequence[RopeSpec]
    extra: Sequence[Cause]
    given_tables: bool
    first_wrong: Callable[[Behaviour], int | None]
    confirmed: Callable[[Guess, RopeSpec], bool]

    def explanations(self, depth: int) -> Iterator[Guess]:
        """Those with `depth` causes that show at small positions, and any that show far out."""
        level = [self._with_measured_magnitude()]
        parents = level
        for _ in range(depth):
            pairs = [(g, child) for g in level for child in g.each(self._near_causes(g.behaviour))]
            parents, level = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        for parent, guess in zip(parents, level, strict=True):
            if not self._plausible(guess.behaviour.replace(iterated=True)):
                continue
            for widening in ((), (_ITERATED,)):
                before, now = (_with(each, widening) for each in (parent, guess))
                if depth and self.table.fits(before.behaviour):
                    break  # the last cause is not needed
                found = [
                    each for each in self._completed(now, 2 - (depth > 0)) if self._stands(each)
                ]
                yield from (self.with_named_magnitude(each) for each in found)
                if found:
                    break

    def _with_measured_magnitude(self) -> Guess:
        """The frequencies are judged by the phase alone. The magnitude is named afterwards."""
        measured, start = self.table.magnitude, self.start
        if measured is None:
            return start
        for each in of_magnitude(self.spec, measured, self.table.noise):
            m = each.change(start.behaviour).m
            if abs(m - measured) <= self.table.noise * measured:
                break
        return Guess(start.behaviour.replace(magnitude=m), start.causes)

    def with_named_magnitude(self, guess: Guess) -> Guess:
        measured, behaviour = self.table.magnitude, guess.behaviour.replace(magnitude=None)
        if measured is None:
            return guess
        bare = Guess(behaviour, guess.causes)
        tolerance = self.table.noise + behaviour.steady_error(self.table.dtype) / 2
        options = [bare, *map(bare.given, of_magnitude(self.spec, measured, self.table.noise))]
        return next(g for g in options if abs(g.behaviour.m - measured) <= tolerance * measured)

    def _near_causes(self, behaviour: Behaviour) -> Iterator[Cause]:
        yield from frequency.of_rotation(behaviour, self.table)
        if not self.given_tables:
            yield from self.extra
            yield from frequency.of_theta(behaviour, self.table, self.others)
            yield from frequency.of_scaling(behaviour, self.table)
            yield from frequency.of_precision(behaviour, self.table)
            yield from scalings.of_kind(behaviour.spec)
            yield from positions.of_offset(self.table)
            # It only widens the tolerance, so the fastest pair must call for it.
            if self.table.misfits(behaviour)[:, 0].any():
                yield positions.COARSE_REDUCTION

    def _plausible(self, behaviour: Behaviour) -> bool:
        """The rates are a quick sieve before the entries themselves."""
        (due, drift), (values, error) = behaviour.rates(), self.table.near.rates
        turn = (values - due + np.pi) % (2 * np.pi) - np.pi
        too_far = np.abs(turn) > 8 * (error + drift) + 1e-3 * np.abs(due)
        return not too_far.any() and self.table.near.fits(behaviour)

    def _completed(self, guess: Guess, room: int) -> Iterator[Guess]:
        """`guess` if it fits, or else it with up to `room` causes that show only far out."""
        wrong = int(self.table.misfits(guess.behaviour).sum())
        if not wrong:
            yield guess
        elif room and not self.given_tables and self.table.near.fits(guess.behaviour):
            causes = positions.of_far_positions(guess.behaviour, self.first_wrong(guess.behaviour))
            for more in guess.each(causes):
                if self.table.misfits(more.behaviour).sum() < wrong:
                    yield from self._completed(more, room - 1)

    def _stands(self, guess: Guess) -> bool:
        if guess.behaviour.iterated and not self.with_named_magnitude(guess).findings:
            return False
        return all(self.confirmed(guess, each.confirm) for each in guess.causes if each.confirm)


def _with(guess: Guess, causes: Sequence[Cause]) -> Guess:
    for each in causes:
        guess = guess.given(each)
    return guess


def best_explanations(searches: Sequence[Search]) -> list[tuple[Guess, Search]]:
    """The explanations that were found, cheapest first. It stops when no deeper one can win."""
    found: list[tuple[Guess, Search]] = []
    for depth in range(3):
        for search in searches:
            if not found or search.start.cost + 0.9 * depth < found[0][0].cost - 0.1:
                found += [(guess, search) for guess in search.explanations(depth)]
                found.sort(key=lambda pair: pair[0].cost)
    return found
