"""Searching for causes in recorded outputs, where the port cannot be called again."""

from collections.abc import Sequence

import numpy as np

from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import first_axis
from ropecheck.core.arrays import Array
from ropecheck.diagnose.evidence import differ
from ropecheck.diagnose.experiments.dependence import unrotated
from ropecheck.diagnose.findings.calls import LARGE_CALL
from ropecheck.diagnose.findings.positions import TABLE_SHORT
from ropecheck.diagnose.hypothesis.guess import Cause, Guess
from ropecheck.diagnose.hypothesis.pair_formulas import FORMULAS
from ropecheck.diagnose.hypothesis.prediction import sample
from ropecheck.diagnose.measure.tabulation import (
    table_from_outputs,
)
from ropecheck.diagnose.measure.wiring import wirings
from ropecheck.diagnose.search.causes import axes, positions, rotation
from ropecheck.diagnose.search.recovery import (
    MAX_WIRINGS,
    Recovered,
    conclude,
    formula_cause,
    predicting,
    propose_outside_table,
    with_narrow_tables,
)
from ropecheck.diagnose.search.table_search import Search, SearchContext


def recover_from_outputs(
    observations: Sequence[Observation], wanted: Array, context: SearchContext
) -> Recovered:
    """Search for causes without probes, by trying each on the observed outputs.

    The observations have one spec and type, and `wanted` are wrong tokens of the first.
    """
    seen = observations[0]
    start = Guess.of(seen.spec, _find_unrotated(seen))
    wired = wirings(start, None)
    outright = [
        *rotation.propose_no_turn(start.behaviour),
        *positions.READING_CAUSES.values(),
        *axes.propose_axes(seen.spec),
        *axes.propose_ladders(seen.spec, None),
        *(formula_cause(name) for name in FORMULAS if name != "rotation"),
        *propose_outside_table(start.behaviour, seen),
    ]
    # If a correct port would give these outputs too, they show no cause.
    guesses = [*wired, *start.each(outright)] if wanted.size else []
    if fitting := predicting(guesses, observations, wanted):
        best, *others = fitting
        table = table_from_outputs(best.behaviour, observations)
        return Recovered(best, start, table, alternatives=others)
    searches: list[Search] = []
    for guess in wired:
        table = table_from_outputs(guess.behaviour, observations)
        # Under the wrong wiring, the lengths of the entries are all over the place.
        if not searches or table.has_length(table.magnitude or 0):
            guess = with_narrow_tables(guess, table)
            searches.append(Search(guess, table, context, table.bracket, lambda *_: True))
    return conclude(searches[: MAX_WIRINGS + 1])


def with_short_loop(recovered: Recovered, observations: Sequence[Observation]) -> Recovered:
    """For consecutive positions, add a short token loop as an alternative to a short table."""
    guess, at = recovered.guess, first_axis(observations[0].positions)
    rows = guess.behaviour.rows
    if rows is None or rows <= at[0] or guess.behaviour.beyond not in ("unrotated", "zeroed"):
        return recovered
    run = at[0] + np.arange(len(at))
    if not all(np.array_equal(first_axis(seen.positions), run) for seen in observations):
        return recovered
    loop = LARGE_CALL.finding(f"stops after the first {rows - at[0]:.0f} tokens of a call")
    causes = tuple(
        cause._replace(finding=loop) if TABLE_SHORT.matches(cause.finding) else cause
        for cause in guess.causes
    )
    return recovered._replace(alternatives=[*recovered.alternatives, guess._replace(causes=causes)])


def _find_unrotated(seen: Observation) -> list[Cause]:
    """The cause for q or k coming back unchanged, while the other is rotated."""
    tokens = sample(seen)
    still = [
        name
        for name, x in seen.before.items()
        if not differ(seen, seen.after[name][tokens], x[tokens], tokens).any()
    ]
    if len(still) != 1 or len(seen.before) == 1:
        return []
    return [unrotated("q" if still == ["q"] else "k")]
