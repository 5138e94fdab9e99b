"""The diagnosis of one failing case, from the coarsest question to the finest."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np

from ropecheck.arrays import Array
from ropecheck.calls import PortFailure
from ropecheck.cases.case import Case
from ropecheck.diagnose import dependence
from ropecheck.diagnose.behaviour import Behaviour
from ropecheck.diagnose.dependence import observed
from ropecheck.diagnose.describe import measurement
from ropecheck.diagnose.evidence import Port, faulty_tokens, unpredicted
from ropecheck.diagnose.failures import failed, of_failure, unwritten
from ropecheck.diagnose.guess import Guess
from ropecheck.diagnose.history import recall, stale_causes
from ropecheck.diagnose.meter import Meter, meter_for
from ropecheck.diagnose.misreads import block_as_dense, padded_width
from ropecheck.diagnose.recovery import Context, Recovered, by_probes, from_case
from ropecheck.diagnose.report import Measurement
from ropecheck.diagnose.residue import of_kept_scores, of_passed_channels, of_residue, unexplained
from ropecheck.diagnose.table import ladder, measure_matrices, table_of
from ropecheck.errors import Unsupported
from ropecheck.observation import Observation
from ropecheck.results import Finding
from ropecheck.spec import RopeSpec

# Findings whose wrong outputs no behaviour predicts.
_OBSERVED = ("head-dependent", "token-dependent", "width-padded", "large-call")


class Investigation(NamedTuple):
    """`guess` is set if it predicts the outputs. `culprit` is a call that must come first.

    `spoiled` says that the port is left in a state in which no further probe can be trusted.
    """

    seen: Observation
    findings: Sequence[Finding]
    guess: Guess | None = None
    measurement: Measurement | None = None
    culprit: Observation | None = None
    spoiled: bool = False


def investigate(
    port: Port, seen: Observation, earlier: Sequence[Observation], others: Sequence[RopeSpec]
) -> Investigation:
    """`earlier` are the calls before this one, and `others` the specs of other layer types."""
    with np.errstate(all="ignore"):
        if port.can_probe and not (seen.failure and seen.failure.kind == "timeout"):
            # A port may decline a probe, or fail on one. Then the case alone is left to go by.
            with suppress(Unsupported, PortFailure):
                return _with_probes(port, seen, earlier, others)
        if seen.failure:
            return Investigation(seen, [failed(seen.failure)])
        passive = port._replace(probe=None)
        return _of_result(passive, seen, [], Context(others, stale_causes(seen.case.spec, earlier)))


def measure(port: Port, case: Case) -> Measurement | None:
    """The rotation of a port that has no fault, if it takes the probes."""
    if port.can_probe:
        with suppress(Unsupported, PortFailure):
            spec, meter = case.spec, meter_for(port, case)
            positions = ladder(meter.highest, np.arange(2))
            matrices, read = measure_matrices(meter, spec, positions)
            table = table_of(matrices, positions, read, "rotation", spec, case.dtype)
            return measurement(case, Behaviour(spec=spec, iterated=True), table)
    return None


def _with_probes(
    port: Port, seen: Observation, earlier: Sequence[Observation], others: Sequence[RopeSpec]
) -> Investigation:
    if not seen.failure and (missing := unwritten(seen)):
        return _of_result(port, seen, [missing], Context(others))
    fresh, restarted, stateful, culprit = recall(port, seen, earlier)
    found = [stateful] if stateful else []
    if stateful and (stateful.id == "run-to-run" or not restarted):
        return Investigation(seen, found, culprit=culprit, spoiled=not restarted)
    if fresh.failure:
        return Investigation(
            seen, [*found, of_failure(port, fresh, fresh.failure)], culprit=culprit
        )
    extra = [] if restarted else stale_causes(seen.case.spec, earlier)
    result = _of_result(port, fresh, found, Context(others, extra))
    return result._replace(seen=seen, guess=None, culprit=culprit) if stateful else result


def _of_result(
    port: Port, seen: Observation, found: list[Finding], context: Context
) -> Investigation:
    case = seen.case
    found = [*found, *dependence.of_layouts(port, seen)]
    wrong = faulty_tokens(seen, port.profile)
    if any(finding.id == "run-to-run" for finding in found) or (found and not wrong.size):
        return Investigation(seen, found)
    if misread := block_as_dense(seen):
        return Investigation(seen, [*found, misread])
    # Once it is known that some outputs are garbage, they need no further explanation.
    garbage = any(finding.id in ("unwritten", "large-call") for finding in found)
    meter = meter_for(port, case) if port.can_probe else None
    if meter is None:
        if not garbage and (missing := unwritten(seen)):
            return Investigation(seen, [*found, missing])
        recovered = from_case(port, seen, context)
    else:
        wanted = np.atleast_2d(case.positions)[0, wrong]
        recovered = _probed(meter, seen, wanted[wanted >= 0] if garbage else wanted, context)
    guess, table, rest, _ = recovered
    garbage |= any(each.id in _OBSERVED for each in guess.findings)
    left = unpredicted(guess.behaviour, seen, wrong)
    if meter is None and left.size:
        rest = rest or of_residue(None, guess.behaviour, seen, left).message.partition(": ")[2]
        # Without probes, nothing is established but by the prediction as a whole.
        recovered = Recovered(Guess.of(case.spec), table, rest)
    predicted = not (found or garbage or left.size or guess.behaviour.ignored)
    found += _worded(recovered)
    if left.size and rest and not garbage and meter and (kept := of_kept_scores(meter, rest)):
        found = [kept]
    elif left.size and not garbage:
        found.append(unexplained(rest) if rest else of_residue(meter, guess.behaviour, seen, left))
    if not found:
        described = rest or "the error is just past the budget, and too small to measure"
        found, predicted = [of_passed_channels(seen) or unexplained(described)], False
    return Investigation(
        seen, found, guess if predicted else None, measurement(case, guess.behaviour, table)
    )


def _probed(meter: Meter, seen: Observation, wanted: Array, context: Context) -> Recovered:
    case = seen.case
    positions = np.array([1, 2, 61, *wanted[:3]])
    causes = [*dependence.of_tensor(meter, positions), *dependence.of_token(meter)]
    try:
        heads = list(dependence.of_head(meter, case, positions))
    except PortFailure:
        heads = []  # it may take no other count of heads than the case's
    if heads and (padded := padded_width(meter.port, case)):
        return Recovered(Guess.of(case.spec, [observed(padded)]), None)
    start = Guess.of(case.spec, [*causes, *heads])
    try:
        return by_probes(meter, start, wanted, context)
    except (Unsupported, PortFailure):
        # Its table may be too short for the whole context, though long enough for this case.
        meter.highest = max(int(case.positions.max()), 1)
        return by_probes(meter, start, wanted, context)


def _worded(recovered: Recovered) -> list[Finding]:
    """The findings, and with the last of them any other cause of the very same outputs."""
    findings = recovered.guess.findings
    ids = {finding.id for finding in findings}
    rivals = {
        finding.id: finding.message.partition(";")[0].partition(":")[0]
        for rival in reversed(recovered.rivals)
        for finding in rival.findings
        if finding.id not in ids
    }
    if not (findings and rivals):
        return findings
    also = f". A port that {' or '.join(list(rivals.values())[-2:])} gives the same outputs here"
    return [
        *findings[:-1],
        msgspec.structs.replace(findings[-1], message=findings[-1].message + also),
    ]
