"""The diagnosis of one failing observation, from the coarsest question to the finest."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import first_axis
from ropecheck.core.arrays import Array
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import Unsupported
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.describe.measurement import measurement
from ropecheck.diagnose.describe.outputs import describe_outputs, describe_size
from ropecheck.diagnose.evidence import faulty_tokens
from ropecheck.diagnose.experiments import dependence
from ropecheck.diagnose.experiments.addressing import block_as_dense, padded_width
from ropecheck.diagnose.experiments.failures import explain_failure, failed, unwritten
from ropecheck.diagnose.experiments.head_counts import check_head_counts
from ropecheck.diagnose.experiments.history import replay, stale_causes
from ropecheck.diagnose.experiments.leftovers import (
    check_kept_scores,
    check_stray_nonfinite,
    check_undeclared_norm,
    explain_leftover,
)
from ropecheck.diagnose.experiments.probed_port import ProbedPort
from ropecheck.diagnose.experiments.prober import Prober, fit_heads
from ropecheck.diagnose.fallbacks import explain_narrow_results, explain_subtle, with_general_rules
from ropecheck.diagnose.findings import kind_of
from ropecheck.diagnose.findings.unknown import UNEXPLAINED, unexplained
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import Guess
from ropecheck.diagnose.hypothesis.prediction import predicts, unpredicted
from ropecheck.diagnose.investigation import Investigation
from ropecheck.diagnose.measure.tabulation import measure_table, probe_positions, table_from_outputs
from ropecheck.diagnose.result import Measurement
from ropecheck.diagnose.search.recovery import (
    Recovered,
    predicting,
    propose_outside_table,
    recover_by_probes,
)
from ropecheck.diagnose.search.table_search import SearchContext
from ropecheck.diagnose.search.without_probes import recover_from_outputs, with_short_loop
from ropecheck.diagnose.validate.holdout_cases import holdout_case
from ropecheck.results import Finding

# Probes compare the port with itself at these positions, and at this many of the wrong ones.
_USUAL_POSITIONS, _OWN_POSITIONS = (1, 2, 61), 3


def investigate(
    port: ProbedPort,
    seen: Observation,
    earlier: Sequence[Observation],
    others: Sequence[RopeSpec],
    same_spec: Sequence[Observation],
) -> Investigation:
    """Find out why one observation is wrong, with probes if the port takes them.

    Args:
        earlier: the calls before this one.
        others: the specs of the model's other layer types.
        same_spec: the other observations of the same spec and type.
    """
    if port.can_probe and not (seen.failure and seen.failure.kind == "timeout"):
        # A port may decline a probe, or fail on one. Then the outputs alone are left to go by.
        with suppress(Unsupported, PortFailure):
            return _investigate_by_probes(port.for_case(seen.case), seen, earlier, others)
    if seen.failure:
        return Investigation(port, seen, [failed(seen.failure)])
    context = SearchContext(
        port, others, stale_causes(seen.spec, earlier) if port.can_probe else ()
    )
    shown = list(dependence.compare_ways(port._replace(probe=None), seen))
    if not any(kind_of(finding).is_flaky for finding in shown) and (missing := unwritten(seen)):
        return Investigation(port, seen, [*shown, missing])
    return _explain_dense(seen, shown, context, same_spec)


def measure(port: ProbedPort, case: Case) -> Measurement | None:
    """Measure the rotation of a port that has no fault. None if it takes no probes."""
    if port.can_probe:
        with suppress(Unsupported, PortFailure):
            prober = Prober.like(fit_heads(port.for_case(case), case), case)
            correct = Behaviour.correct(case.spec, iterated=True)
            table = measure_table(prober, correct, probe_positions(prober.highest, np.arange(2)))
            return measurement(case, correct, table)
    return None


def _investigate_by_probes(
    port: ProbedPort, seen: Observation, earlier: Sequence[Observation], others: Sequence[RopeSpec]
) -> Investigation:
    if not seen.failure and (missing := unwritten(seen)):
        return explain_by_probes(seen, [missing], SearchContext(port, others))
    fresh, restarted, stateful, culprit = replay(port, seen, earlier)
    shown = [stateful] if stateful else []
    if stateful and (kind_of(stateful).is_flaky or not restarted):
        return Investigation(port, seen, shown, culprit=culprit, corrupts_port=not restarted)
    if not stateful and (of_heads := check_head_counts(port, fresh)):
        return Investigation(port, seen, [of_heads])
    if fresh.failure:
        shown.append(explain_failure(port, fresh.case, fresh.failure))
        return Investigation(port, seen, shown, culprit=culprit)
    context = SearchContext(port, others, () if restarted else stale_causes(seen.spec, earlier))
    return explain_by_probes(fresh, shown, context)._replace(seen=seen, culprit=culprit)


def explain_by_probes(
    seen: Observation, shown: list[Finding], context: SearchContext
) -> Investigation:
    """Investigate a call whose outputs are repeatable. `shown` is what is known already."""
    shown = [*shown, *dependence.compare_ways(context.port, seen)]
    # Quantised keys are too coarse to be compared with q, or to show a basis vector's small sine.
    return _explain_dense(seen, shown, context, () if seen.stored_as else None)


def _explain_dense(
    seen: Observation,
    shown: list[Finding],
    context: SearchContext,
    same_spec: Sequence[Observation] | None,
) -> Investigation:
    """Explain the dense call: by probes if `same_spec` is None, and else from the outputs."""
    port, wrong = context.port, faulty_tokens(seen, context.port.profile)
    if shown and (wrong is None or any(kind_of(finding).is_flaky for finding in shown)):
        return Investigation(port, seen, shown)
    if misread := block_as_dense(seen):
        return Investigation(port, seen, [*shown, misread], corrupts_port=True)
    wrong = np.arange(0) if wrong is None else wrong
    if wrong.size and not shown and (stray := check_stray_nonfinite(seen, wrong)):
        return Investigation(port, seen, rest=[stray])
    if wrong.size and (narrowed := explain_narrow_results(seen, wrong, port)):
        return narrowed._replace(shown=shown, is_predictive=narrowed.is_predictive and not shown)
    if same_spec is None:
        found = _probe(seen, shown, wrong, context._replace(port=fit_heads(port, seen.case)))
    else:
        found = _infer(seen, shown, wrong, context, same_spec)
    if not found.findings or any(map(UNEXPLAINED.matches, found.rest)):
        found = with_general_rules(found, wrong, can_probe=same_spec is None)
    return found if found.findings else explain_subtle(found, same_spec or ())


def _infer(
    seen: Observation,
    shown: list[Finding],
    wrong: Array,
    context: SearchContext,
    same_spec: Sequence[Observation],
) -> Investigation:
    """Without probes, a cause is established only by predicting all the outputs."""
    together = recover_from_outputs([seen, *same_spec], wrong, context)
    alone = together
    if same_spec and together.rest:
        # The others may come from another code path, with no fault or with another one.
        alone = recover_from_outputs([seen], wrong, context)
    if not alone.rest and predicts(alone.guess.behaviour, seen, wrong):
        alone = with_short_loop(alone, [seen, *same_spec])
        return Investigation(context.port, seen, shown, alone, is_predictive=not shown)
    correct = Guess.of(seen.spec)
    also = [each for each in same_spec if not predicts(correct.behaviour, each)]
    table = table_from_outputs(correct.behaviour, [seen, *also])
    found = Investigation(context.port, seen, shown, Recovered(correct, correct, table))
    described = describe_outputs(correct.behaviour, seen, wrong, also=also)
    return found._replace(rest=[unexplained(described)]) if described else found


def _probe(
    seen: Observation, shown: list[Finding], wrong: Array, context: SearchContext
) -> Investigation:
    port, correct = context.port, Guess.of(seen.spec)
    prober = Prober.like(port, seen.case)
    outside = correct.each(propose_outside_table(correct.behaviour, seen))
    fitting = predicting(outside, [seen], wrong) if wrong.size else []
    # One token in one head fits many a cause by chance.
    if fitting and (fitting := predicting(fitting, [port.call(holdout_case(port, seen))])):
        recovered = Recovered(fitting[0], correct, alternatives=fitting[1:])
        return Investigation(port, seen, shown, recovered, is_predictive=not shown)

    if wrong.size and (undeclared := check_undeclared_norm(prober)):
        return Investigation(port, seen, [*shown, undeclared])

    has_garbage = any(kind_of(finding).leaves_garbage for finding in shown)
    wanted = first_axis(seen.positions)[wrong]
    recovered = _measure(prober, seen.case, wanted[wanted >= 0] if has_garbage else wanted, context)
    guess = recovered.guess
    if has_garbage or any(
        kind.leaves_garbage or kind.is_self_comparison for kind in map(kind_of, guess.findings)
    ):
        return Investigation(port, seen, shown, recovered)
    left = unpredicted(guess.behaviour, seen, wrong)
    if left.size and not recovered.rest:
        more = guess.each(propose_outside_table(guess.behaviour, seen))
        if fitting := predicting(more, [seen], left):
            recovered = recovered._replace(guess=fitting[0], alternatives=fitting[1:])
            left = np.arange(0)

    if recovered.rest and left.size and (kept := check_kept_scores(prober, recovered.rest.text)):
        return Investigation(port, seen, [kept])
    if recovered.rest and (left.size or guess.findings):
        return Investigation(port, seen, shown, recovered, [unexplained(recovered.rest)])
    if left.size:
        rest = explain_leftover(prober, guess.behaviour, seen, left)
        if UNEXPLAINED.matches(rest) and guess.findings != recovered.start.findings:
            # The causes fit the probes, but not the case, and no second fault is known.
            start, table = recovered.start, recovered.table
            recovered = Recovered(start, start, table)
            left = unpredicted(start.behaviour, seen, wrong)
            described = describe_outputs(start.behaviour, seen, left, table)
            rest = unexplained(described or describe_size(seen, port.profile))
        return Investigation(port, seen, shown, recovered, [rest])
    is_whole = not shown and guess.behaviour.ignored is None
    return Investigation(port, seen, shown, recovered, is_predictive=is_whole)


def _measure(prober: Prober, case: Case, wanted: Array, context: SearchContext) -> Recovered:
    positions = np.array([*_USUAL_POSITIONS, *wanted[:_OWN_POSITIONS]])[: prober.call_tokens]
    causes = [*dependence.compare_tensors(prober, positions), *dependence.compare_tokens(prober)]
    # A kernel may have a path of its own for a lone token.
    heads = list(dependence.compare_heads(prober, case, positions[: case.tokens]))
    if heads and (padded := padded_width(prober.port, case)):
        guess = Guess.of(case.spec, [dependence.observed(padded)])
        return Recovered(guess, guess)
    start = Guess.of(case.spec, [*causes, *heads])
    if dependence.BY_NEIGHBOURS in start.findings:
        # Its table would depend on the positions at which it was measured.
        return Recovered(start, start)
    try:
        return recover_by_probes(prober, start, wanted, context)
    except (Unsupported, PortFailure):
        # Its table may be too short for the whole context, though long enough for this case.
        prober.highest = max(int(case.positions.max()), 1)
        return recover_by_probes(prober, start, wanted, context)
