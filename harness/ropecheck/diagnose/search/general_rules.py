"""General rules for a fault that none of the usual causes explains.

Each rule covers a family of faults: any parameter of a scaling, any stage in a narrower type, any
term of the formula. They are tried last, and only for the stage that the outputs point to, because
they are many. Like any cause, one is named only if it predicts the outputs.
"""

from collections.abc import Iterator, Sequence

from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import Array
from ropecheck.diagnose.experiments.probed_port import ProbedPort
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import Cause, Guess
from ropecheck.diagnose.hypothesis.prediction import misfits
from ropecheck.diagnose.measure.table import Table
from ropecheck.diagnose.search.causes import (
    arithmetic,
    frequency,
    precision,
    scaling_parameters,
    stray_scalings,
)
from ropecheck.diagnose.search.recovery import Recovered, predicting
from ropecheck.results.case import Stage


def apply_general_rules(
    recovered: Recovered,
    stage: Stage | None,
    observations: Sequence[Observation],
    wrong: Array,
    port: ProbedPort,
) -> list[Guess]:
    """The guesses that predict all `observations`, the cheapest first.

    Args:
        wrong: tokens of the first observation that a correct port would not give.
    """
    seen, table = observations[0], recovered.table
    # A wiring that explained nothing further may itself have been a misreading.
    starts = (recovered.start, recovered.guess, Guess.of(seen.spec))
    for start in {each.behaviour: each for each in starts}.values():
        behaviour, guesses = start.behaviour, []
        is_rewired = len(start.causes) < len(recovered.start.causes)
        if table is not None and not is_rewired:
            of_table = start.each(_propose_for_table(behaviour, table, stage, seen, port))
            guesses = [guess for guess in of_table if table.fits(guess.behaviour)]
        if wrong.size and (is_rewired or stage in (None, "wiring", "rotation", "tables")):
            others = start.each(
                _propose_for_outputs(behaviour, None if is_rewired else stage, seen)
            )
            guesses += [each for each in others if _predicts_one_token(each, seen, wrong[-1:])]
        if fitting := predicting(guesses, observations, wrong):
            return fitting
    return []


def _propose_for_table(
    behaviour: Behaviour, table: Table, stage: Stage | None, seen: Observation, port: ProbedPort
) -> Iterator[Cause]:
    if stage in ("wiring", "rotation", "magnitude"):
        return
    if port.has_own_frequencies:
        yield from scaling_parameters.propose_parameters(behaviour, table)
        yield from frequency.propose_exponent_slips(behaviour)
        yield from stray_scalings.propose_stray_scalings(behaviour, table)
        yield from stray_scalings.propose_mixed_tables(behaviour, table)
    if not port.takes_tables:
        yield from precision.propose_narrow_angles(behaviour, table)
    if stage != "frequencies":
        yield from arithmetic.propose_table_gains(behaviour, table)
        yield from precision.propose_coarse_tables(behaviour, table, seen, port.profile)


def _propose_for_outputs(
    behaviour: Behaviour, stage: Stage | None, seen: Observation
) -> Iterator[Cause]:
    yield from arithmetic.propose_terms()
    if stage != "tables":
        yield from arithmetic.propose_members(behaviour.spec, every_start=stage is not None)
    if stage is None:
        yield from precision.propose_narrow_inputs(seen)


def _predicts_one_token(guess: Guess, seen: Observation, token: Array) -> bool:
    """A quick sieve before all the outputs are predicted."""
    return not any(mask.any() for mask in misfits(guess.behaviour, seen, token).values())
