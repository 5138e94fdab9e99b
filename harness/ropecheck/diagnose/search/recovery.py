"""Recovering by probes what a port applies: its wiring, its table, and the causes that fit."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import is_fractional
from ropecheck.core.arrays import Array
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.describe.stages import describe_table
from ropecheck.diagnose.describe.wording import spans
from ropecheck.diagnose.experiments.prober import Prober
from ropecheck.diagnose.findings.unknown import Description
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import Cause, Guess, setting
from ropecheck.diagnose.hypothesis.pair_formulas import FORMULAS
from ropecheck.diagnose.hypothesis.prediction import predicts
from ropecheck.diagnose.measure.table import Bracket, Table
from ropecheck.diagnose.measure.tabulation import (
    measure_matrices,
    measure_table,
    possible_forms,
    probe_positions,
    table_from_basis,
)
from ropecheck.diagnose.measure.wiring import allowed_links, describe_links, measure_links, wirings
from ropecheck.diagnose.search.causes import axes, positions
from ropecheck.diagnose.search.causes.fusions import propose_fusions
from ropecheck.diagnose.search.table_search import Search, SearchContext, best_explanations

MAX_WIRINGS = 3
# A bracket around the first wrong position is cut into this many parts by each pair of calls.
_PARTS = 64
# Where a pair's axis is read: a position that every table has a row for, and the farthest.
_NEAR_POSITION = 61
# Two turns count as the same if they differ by this share of the most that any two do.
_SAME_TURN = 1e-3


class Recovered(NamedTuple):
    """The causes that were inferred for one observation.

    Attributes:
        guess: all that is established.
        start: the part of that which was measured outright, such as the wiring.
        table: what the port applies under that wiring.
        rest: describes what `guess` leaves of the table, if it leaves any.
        alternatives: other guesses that give the same outputs, the cheapest first.
    """

    guess: Guess
    start: Guess
    table: Table | None = None
    rest: Description | None = None
    alternatives: Sequence[Guess] = ()


def conclude(searches: Sequence[Search]) -> Recovered:
    if found := best_explanations(searches):
        (best, search), *others = found
        return Recovered(best, search.start, search.table, None, [guess for guess, _ in others])
    search = searches[0]
    guess, table = search.with_named_magnitude(search.start), search.table
    named, due = guess.behaviour.m, search.start.behaviour.m
    is_nearer = np.abs(table.lengths - named) < np.abs(table.lengths - due)
    if not (table.has_length(named) and is_nearer.all()):
        guess = search.start
    rest = describe_table(guess.behaviour, table) or Description("no known cause fits its table")
    return Recovered(guess, search.start, table, rest)


def with_narrow_tables(guess: Guess, table: Table) -> Guess:
    return (
        guess.given(positions.narrow_tables(table.narrow, table.dtype)) if table.narrow else guess
    )


def formula_cause(name: str) -> Cause:
    return Cause(FORMULAS[name].finding, setting(form=name))


def recover_by_probes(
    prober: Prober, start: Guess, wanted: Array, context: SearchContext
) -> Recovered:
    """Measure the wiring and the table, and search for causes. `wanted` are extra positions."""
    if constant := _describe_constant(prober):
        return Recovered(start, start, rest=constant)
    links, due = measure_links(prober), start.behaviour.spec
    candidates = wirings(start, links)[:MAX_WIRINGS]
    if not candidates:
        return Recovered(start, start, rest=describe_links(due, links))
    given, searches = probe_positions(prober.highest, wanted), []
    for wired in candidates:
        spec = wired.behaviour.spec
        matrices, read = measure_matrices(prober, spec, given)
        for form in possible_forms(prober, matrices, spec):
            table = table_from_basis(prober, matrices, given, read, form, spec)
            guess = wired if form == "rotation" else wired.given(formula_cause(form))
            bracket = partial(_narrow_bracket, prober, table, {})
            guess = with_narrow_tables(guess, table)
            searches.append(Search(guess, table, context, bracket, partial(_confirmed, prober)))
    if not searches:
        # A wiring on which the port is no rotation only has room for its links: it is not shown.
        if candidates[0].causes != start.causes:
            return Recovered(start, start, rest=describe_links(due, links))
        return Recovered(start, start, rest=_describe_matrix(prober, due))
    recovered = conclude(searches)
    # A wiring that explains nothing further is named only if all its links were seen.
    is_exact = (links == allowed_links(recovered.start.behaviour.spec)).all()
    if recovered.rest and not is_exact and candidates[0].causes != start.causes:
        return Recovered(start, start, rest=describe_links(due, links))
    if (on_axes := _measure_axes(prober, recovered.guess)) is None:
        return recovered
    alternatives = [each.given(on_axes) for each in recovered.alternatives]
    return recovered._replace(guess=recovered.guess.given(on_axes), alternatives=alternatives)


def _describe_constant(prober: Prober) -> Description | None:
    """Describe nonzero outputs for zero inputs, which would look like links to all channels."""
    y = prober.rows(np.zeros((1, prober.spec.head_dim)), np.array([1]))[0][0]
    if not (channels := np.flatnonzero(np.abs(y) > 0)).size:
        return None
    return Description(
        f"the formula is wrong: for an input of zeros at position 1, it gives up to "
        f"{np.abs(y[channels]).max():.3g} in {spans('channel', channels.tolist())}",
        "rotation",
    )


def _describe_matrix(prober: Prober, spec: RopeSpec) -> Description:
    matrices = measure_matrices(prober, spec, np.array([1]))[0][:, :, 0]
    (a, b), (c, d) = matrices
    skew = np.nan_to_num(np.abs(a - d) + np.abs(b + c), nan=np.inf)
    pair = int(skew.argmax())
    return Description(
        f"the formula is wrong: it is not a rotation. At position 1, pair {pair} gives "
        f"y0 = {a[pair]:.6g}·x0 {b[pair]:+.6g}·x1 and y1 = {c[pair]:.6g}·x0 {d[pair]:+.6g}·x1",
        "rotation",
    )


def _narrow_bracket(
    prober: Prober, table: Table, known: dict[Bracket, Bracket], behaviour: Behaviour
) -> Bracket | None:
    """Find the first wrong position. Each call tries many, so few calls are needed."""
    if (bracket := table.bracket(behaviour)) is None:
        return None
    good, bad = bracket
    while bad - good > 1 and bracket not in known and prober.reading == "given":
        between = np.linspace(good + 1, bad, min(_PARTS, bad - good)).astype(np.int64)
        low, bad = measure_table(prober, behaviour, between).bracket(behaviour) or (bad - 1, bad)
        good = max(good, low)
    return known.setdefault(bracket, Bracket(good, bad))


def _confirmed(prober: Prober, guess: Guess, spec: RopeSpec) -> bool:
    """Whether the port behaves on another spec as the causes of `guess` predict."""
    own = prober.spec
    with suppress(Unsupported, PortFailure, InputError):
        other = replace(
            prober, spec=own.replace(max_position=spec.max_position, config=spec.config)
        )
        behaviour = Guess.of(other.spec, guess.causes).behaviour.replace(iterated=True)
        table = measure_table(
            other, behaviour, probe_positions(min(prober.highest, 256), np.arange(0))
        )
        return table.fits(behaviour.replace(magnitude=table.magnitude))
    return False


def _measure_axes(prober: Prober, guess: Guess) -> Cause | None:
    """Find the axis that each pair reads, by moving one axis at a time."""
    spec, model, count = guess.behaviour.spec, guess.behaviour.model, prober.spec.axis_count
    port = prober.port
    if spec.axes is None or prober.reading != "given" or port.takes_tables or port.is_text_only:
        return None
    moved = np.hstack((np.eye(count, dtype=np.int64), np.ones((count, 1), np.int64)))
    at = np.hstack((moved * _NEAR_POSITION, moved * prober.highest))
    matrices = measure_matrices(prober, spec, at)[0]
    turns = np.nan_to_num(matrices[0, 0] + 1j * matrices[1, 0]).reshape(2, count + 1, -1)
    distance = np.abs(turns[:, :count] - turns[:, count:]).sum(axis=0)
    possible = distance <= distance.min(axis=0) + _SAME_TURN * distance.max(axis=0)
    pairs = np.arange(spec.pairs)
    is_right = possible[np.array(spec.axes), pairs]
    if is_right.all():
        return None
    if spec.pairs == model.pairs:
        for usual in axes.propose_axes(model):
            if possible[np.array(usual.change(guess.behaviour).spec.axes), pairs].all():
                return usual
    measured = np.where(is_right, spec.axes, distance.argmin(axis=0)).tolist()
    return axes.wrong_axes(model, spec.axes, measured)


def propose_outside_table(behaviour: Behaviour, seen: Observation) -> Iterator[Cause]:
    """Causes that a table, measured on one head at whole positions, would not reveal."""
    yield from propose_fusions(behaviour, seen)
    yield from positions.propose_head_readings()
    if is_fractional(seen.positions):
        yield positions.WHOLE_POSITIONS


def predicting(
    guesses: Iterable[Guess], observations: Sequence[Observation], wanted: Array | None = None
) -> list[Guess]:
    """The guesses that predict all the observations, the cheapest first."""
    first, *others = observations
    kept = [
        guess
        for guess in guesses
        if predicts(guess.behaviour, first, wanted)
        and all(predicts(guess.behaviour, seen) for seen in others)
    ]
    return sorted(kept, key=lambda guess: guess.cost)
