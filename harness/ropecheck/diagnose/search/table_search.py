"""The cheapest set of causes that reproduces a measured table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.experiments.probed_port import ProbedPort
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import Cause, Guess, setting
from ropecheck.diagnose.measure.table import Bracket, Table
from ropecheck.diagnose.search.causes import axes, frequency, positions, rotation, scalings
from ropecheck.diagnose.search.causes.magnitude import propose_magnitudes
from ropecheck.diagnose.search.causes.narrow_frequencies import propose_narrow_frequencies
from ropecheck.judge.turning import wrapped

# Allows for frequencies computed by repeated multiplication. It is no finding, and is tried last.
_ITERATED = Cause(None, setting(iterated=True), 0.5)
# The most causes that are tried together, beyond the wiring.
_MAX_CAUSES = 2
_MIN_CAUSE_COST = 0.9
# A costlier cause has a fitted value. It comes last, to be fitted to what is left.
_MAX_UNFITTED_COST = 1.16
# A deeper explanation must be cheaper by this much to be worth looking for.
_WORTHWHILE = 0.1
# The sieve on the rates is loose: this many times their errors, and this share of them.
_SIEVE_ERRORS, _SIEVE_SHARE = 8, 1e-3


class SearchContext(NamedTuple):
    """What the search knows besides the outputs.

    Attributes:
        others: the specs of the model's other layer types.
        extra: causes that come from the port's history.
    """

    port: ProbedPort
    others: Sequence[RopeSpec] = ()
    extra: Sequence[Cause] = ()


@dataclass(frozen=True)
class Search:
    """The search for causes under one assumed pairing, width and offset.

    Attributes:
        start: the wiring, and all else that is already established.
        bracket: where the port first leaves a behaviour, as positions rise.
        confirmed: whether a guess also holds on another spec.
    """

    start: Guess
    table: Table
    context: SearchContext
    bracket: Callable[[Behaviour], Bracket | None]
    confirmed: Callable[[Guess, RopeSpec], bool]

    def explanations(self, depth: int) -> Iterator[Guess]:
        """Guesses that fit with `depth` causes near position 0, plus any that show only far out."""
        for parent, guess in self._candidates(depth):
            if not self._plausible(guess.behaviour.replace(iterated=True)):
                continue
            if guess.cost - parent.cost > _MAX_UNFITTED_COST and not self._can_test_fit(parent):
                continue
            # A cause that only far positions could show is not tried beside another such.
            room = int(not self.table.near.fits(parent.behaviour)) if depth else _MAX_CAUSES
            for before, now in ((parent, guess), (parent.given(_ITERATED), guess.given(_ITERATED))):
                if depth and self.table.fits(before.behaviour):
                    break  # the last cause is not needed
                found = [each for each in self._completed(now, room) if self._is_acceptable(each)]
                yield from (self.with_named_magnitude(each) for each in found)
                if found:
                    break

    def _candidates(self, depth: int) -> list[tuple[Guess, Guess]]:
        """Every guess with `depth` causes, paired with its parent, which lacks the last cause."""
        if not depth:
            return [(self._root, self._root)]
        return [
            (parent, child)
            for _, parent in self._candidates(depth - 1)
            if parent.cost - self.start.cost <= _MAX_UNFITTED_COST
            for child in parent.each(self._near_causes(parent.behaviour))
        ]

    def _can_test_fit(self, parent: Guess) -> bool:
        """Whether enough pairs are wrong to test a fitted value, which can always fix one."""
        others = len(parent.findings)
        wrong_pairs = int(self.table.misfits(parent.behaviour).any(axis=0).sum())
        return others < _MAX_CAUSES and wrong_pairs > 1 + 2 * others

    def _magnitudes(self, measured: float) -> Iterator[Cause]:
        return propose_magnitudes(self.start.behaviour.model, measured, self.table.noise)

    @cached_property
    def _root(self) -> Guess:
        """The start, with the measured magnitude, so that only phases are compared."""
        measured, start = self.table.magnitude, self.start
        if measured is None:
            return start
        for each in self._magnitudes(measured):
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
        *usual, fitted = [bare, *map(bare.given, self._magnitudes(measured))]
        near = (g for g in usual if abs(g.behaviour.m - measured) <= tolerance * measured)
        return next(near, fitted)

    def _near_causes(self, behaviour: Behaviour) -> Iterator[Cause]:
        port, table = self.context.port, self.table
        yield from rotation.propose_rotations(behaviour, table)
        if not port.takes_tables:
            yield from positions.propose_offsets(table)
        if port.has_own_frequencies:
            yield from self.context.extra
            yield from frequency.propose_other_layers(behaviour.model, self.context.others)
            yield from frequency.propose_thetas(behaviour, table)
            yield from frequency.propose_factors(behaviour, table)
            yield from scalings.propose_scalings(behaviour.spec)
            yield from axes.propose_ladders(behaviour.model, table)
        if not port.takes_tables:
            yield from propose_narrow_frequencies(behaviour, table)

    def _plausible(self, behaviour: Behaviour) -> bool:
        """Compare the rates first, which is quick, and then the entries near position 0."""
        (due, drift), (values, error) = behaviour.rates(), self.table.near.rates
        allowed = _SIEVE_ERRORS * (error + drift) + _SIEVE_SHARE * np.abs(due)
        too_far = np.abs(wrapped(values - due)) > allowed
        return not too_far.any() and self.table.near.fits(behaviour)

    def _completed(self, guess: Guess, room: int) -> Iterator[Guess]:
        """`guess` if it fits, or else it with up to `room` causes that show only far out."""
        behaviour = guess.behaviour
        wrong = int(self.table.misfits(behaviour).sum())
        if not wrong:
            yield guess
        elif room and self.table.near.fits(behaviour):
            causes = positions.propose_far_positions(behaviour, self.bracket(behaviour))
            for more in guess.each(causes):
                if self.table.misfits(more.behaviour).sum() < wrong:
                    yield from self._completed(more, room - 1)

    def _only_widens(self, guess: Guess) -> bool:
        """Whether its causes fit only because they bring a wider tolerance."""
        has_finding = guess.findings != self.start.findings
        return has_finding and self.table.fits(self._root.behaviour, as_wide_as=guess.behaviour)

    def _is_acceptable(self, guess: Guess) -> bool:
        if guess.behaviour.iterated and not self.with_named_magnitude(guess).findings:
            return False
        if self._only_widens(guess):
            return False
        return all(self.confirmed(guess, each.confirm) for each in guess.causes if each.confirm)


def best_explanations(searches: Sequence[Search]) -> list[tuple[Guess, Search]]:
    """The explanations that were found, cheapest first. It stops when no deeper one can win."""
    found: list[tuple[Guess, Search]] = []
    for depth in range(_MAX_CAUSES + 1):
        for search in searches:
            least = search.start.cost + _MIN_CAUSE_COST * depth
            if not found or least < found[0][0].cost - _WORTHWHILE:
                found += [(guess, search) for guess in search.explanations(depth)]
                found.sort(key=lambda pair: pair[0].cost)
    return found
