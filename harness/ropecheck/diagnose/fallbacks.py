"""The steps of an investigation for outputs that the search for usual causes cannot explain."""

from collections.abc import Sequence

from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import Array
from ropecheck.diagnose.describe.outputs import describe_size
from ropecheck.diagnose.describe.pooled_bias import explain_bias
from ropecheck.diagnose.experiments.leftovers import (
    check_passed_channels,
    check_quantised,
)
from ropecheck.diagnose.experiments.probed_port import ProbedPort
from ropecheck.diagnose.findings.unknown import unexplained
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import Guess
from ropecheck.diagnose.investigation import Investigation
from ropecheck.diagnose.measure.tabulation import table_from_outputs
from ropecheck.diagnose.search.causes.precision import propose_narrow_results
from ropecheck.diagnose.search.general_rules import apply_general_rules
from ropecheck.diagnose.search.recovery import (
    Recovered,
    predicting,
)
from ropecheck.diagnose.validate.holdout_cases import holdout_case


def explain_narrow_results(
    seen: Observation, wrong: Array, port: ProbedPort
) -> Investigation | None:
    """Results in a narrower format would look like a fault in every later measurement."""
    if quantised := check_quantised(seen, port.profile):
        return Investigation(port, seen, rest=[quantised])
    correct = Guess.of(seen.spec)
    if fitting := predicting(correct.each(propose_narrow_results(seen)), [seen], wrong):
        return Investigation(
            port, seen, recovered=Recovered(fitting[0], correct), is_predictive=True
        )
    return None


def with_general_rules(found: Investigation, wrong: Array, *, can_probe: bool) -> Investigation:
    """`found`, or a cause for what it only describes."""
    seen, recovered = found.seen, found.recovered
    if recovered is None:
        return found
    stage = next((finding.stage for finding in found.rest), None)
    observations = [seen, found.port.call(holdout_case(found.port, seen))] if can_probe else [seen]
    if not (fitting := apply_general_rules(recovered, stage, observations, wrong, found.port)):
        return found
    best, *others = fitting
    # With no token plainly wrong, only probes can have shown a cause.
    if not (wrong.size or can_probe):
        return found
    return found._replace(
        recovered=recovered._replace(guess=best, rest=None, alternatives=others),
        rest=(),
        is_predictive=not found.shown and best.behaviour.ignored is None,
    )


def explain_subtle(found: Investigation, same_spec: Sequence[Observation]) -> Investigation:
    """A fault that leaves every output within the tolerance of a prediction."""
    seen, recovered = found.seen, found.recovered
    table = recovered.table if recovered else None
    if table is None or not table.from_basis:
        table = table_from_outputs(Behaviour.correct(seen.spec), [seen, *same_spec])
    damaged = check_passed_channels(seen)
    rest = [damaged] if damaged else list(explain_bias(seen, table, found.port.profile))
    described = (recovered and recovered.rest) or describe_size(seen, found.port.profile)
    return found._replace(rest=rest or [unexplained(described)], is_predictive=False)
