"""Testing each inferred cause on all the evidence. It is named only if nothing refutes it.

A cause was found on one observation. Another refutes it if the cause makes a claim about it and
the outputs are otherwise. A refuted cause gives way to one that gave the same outputs and stands;
or is kept for those observations alone that share a feature, such as one scaling; or is withdrawn,
and the fault is only described.
"""

from collections.abc import Iterator, Sequence

import msgspec

from ropecheck.cases.observation import Observation
from ropecheck.diagnose.describe.outputs import describe_outputs, describe_size
from ropecheck.diagnose.evidence import LARGE_TOKENS, is_faulty
from ropecheck.diagnose.findings.calls import LARGE_CALL, TOKEN_DEPENDENT
from ropecheck.diagnose.findings.unknown import UNEXPLAINED, unexplained
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import Cause, Guess, replayed
from ropecheck.diagnose.hypothesis.prediction import predict_alike, predicts, unpredicted
from ropecheck.diagnose.investigation import Investigation
from ropecheck.diagnose.search.recovery import Recovered
from ropecheck.diagnose.validate.extent import FEATURES, NAME, describe_extent, without_length
from ropecheck.results import Finding

Causes = Sequence[Cause]


class Evidence:
    """The observations that gave outputs, and all that was inferred from any of them."""

    def __init__(
        self, observations: Sequence[Observation], investigations: Sequence[Investigation]
    ) -> None:
        self.observations = [seen for seen in observations if seen.after]
        self._inferred = [each.recovered.guess.causes for each in investigations if each.recovered]
        # Each of these predicts the observation that it was found on. The first is a correct port.
        self._explanations = [(), *(each.guess.causes for each in investigations if each.guess)]
        partial = [each.recovered for each in investigations if not each.is_predictive]
        self._beside_unknown = {c.id for each in partial if each for c in each.guess.causes}
        self._has_other_fault = any(
            each.shown or any(not UNEXPLAINED.matches(finding) for finding in each.rest)
            for each in investigations
            if not each.seen.failure
        )
        self._predicted: dict[tuple[Behaviour, Observation], bool] = {}

    def supports(self, causes: Causes, seen: Observation) -> bool:
        key = (replayed(causes, seen).replace(iterated=True), seen)
        if key not in self._predicted:
            self._predicted[key] = predicts(*key)
        return self._predicted[key]

    def explanations_of(self, seen: Observation) -> list[Causes]:
        return [causes for causes in self._explanations if self.supports(causes, seen)]

    def refuters(self, cause: Cause, causes: Causes, instead_of: Causes) -> Iterator[Observation]:
        """The observations that contradict `cause`, when `causes` replace those in `instead_of`."""
        if cause.finding is None:
            return iter(())
        replaced = {cause.id} | ({each.id for each in instead_of} - {each.id for each in causes})
        return (seen for seen in self.observations if self._refutes(seen, cause, causes, replaced))

    def _refutes(
        self, seen: Observation, cause: Cause, causes: Causes, replaced: set[str | None]
    ) -> bool:
        if not cause.about(seen) or self.supports(causes, seen):
            return False
        if accounts := self.explanations_of(seen):
            # It is known what the port did here. The cause must fit in with that.
            besides = ([each for each in known if each.id not in replaced] for known in accounts)
            return not any(self.supports([*known, cause], seen) for known in besides)
        if self._may_have_second_fault(seen, cause):
            return False
        others = [each for each in causes if each is not cause]
        return not predict_alike(replayed(causes, seen), replayed(others, seen), seen)

    def _may_have_second_fault(self, seen: Observation, cause: Cause) -> bool:
        """Whether something else is known to be wrong that could not be predicted here."""
        if self._has_other_fault or cause.id in self._beside_unknown or seen.tokens > LARGE_TOKENS:
            return True
        together = (causes for causes in self._inferred if cause.id in {c.id for c in causes})
        return any(not each.about(seen) for causes in together for each in causes)

    def is_unrefuted(self, guess: Guess, instead_of: Causes) -> bool:
        causes = guess.causes
        return not any(any(self.refuters(cause, causes, instead_of)) for cause in causes)


def hold_to_evidence(found: Investigation, evidence: Evidence) -> Investigation:
    """`found`, with only such causes as nothing refutes."""
    recovered = found.recovered
    if recovered is None or not recovered.guess.findings:
        return found
    guesses, first = [recovered.guess, *recovered.alternatives], recovered.guess.causes
    standing = [guess for guess in guesses if evidence.is_unrefuted(guess, first)]
    if not standing:
        narrowed = (_narrowed(guess, first, found, evidence) for guess in guesses)
        standing = [guess for guess in narrowed if guess is not None]
    if standing:
        return found._replace(
            recovered=recovered._replace(guess=standing[0], alternatives=standing[1:])
        )
    return _withdrawn(found, recovered, evidence)


def _narrowed(
    guess: Guess, instead_of: Causes, found: Investigation, evidence: Evidence
) -> Guess | None:
    """Limit each refuted cause to the observations that share a feature with its own."""
    causes = []
    for cause in guess.causes:
        if refuters := list(evidence.refuters(cause, guess.causes, instead_of)):
            options = _restricted_causes(refuters, cause, guess.causes, found, evidence)
            if (kept := next(options, None)) is None:
                return None
            cause = kept
        causes.append(cause)
    return Guess(guess.behaviour, tuple(causes))


def _restricted_causes(
    refuters: Sequence[Observation],
    cause: Cause,
    causes: Causes,
    found: Investigation,
    evidence: Evidence,
) -> Iterator[Cause]:
    assert cause.finding is not None
    others = [each for each in causes if each is not cause]
    showing = [
        seen
        for seen in evidence.observations
        if evidence.supports(causes, seen) and not evidence.supports(others, seen)
    ]
    by_name = cause.is_path_specific and not found.port.can_probe
    for feature in (*FEATURES, NAME) if by_name else FEATURES:
        excluded = feature.values(refuters)
        if feature.value(found.seen) in excluded:
            continue
        values = [
            value for value in feature.values([found.seen, *showing]) if value not in excluded
        ]
        message = (
            f"{cause.finding.message}. That holds {feature.words(values)}, but not "
            f"{NAME.words(NAME.values(refuters))}"
        )
        yield cause.only_where(feature.value, values)._replace(
            finding=msgspec.structs.replace(cause.finding, message=message)
        )


def _withdrawn(found: Investigation, recovered: Recovered, evidence: Evidence) -> Investigation:
    """Replace the fitted causes by a description. Direct measurements stay, unless refuted."""
    start, causes = recovered.start, recovered.guess.causes
    table = recovered.table
    if any(any(evidence.refuters(cause, causes, causes)) for cause in start.causes):
        start, table = Guess.of(found.seen.spec), None
    wrong = unpredicted(start.behaviour, found.seen)
    own_table = table if table is not None and table.from_basis else None
    rest = describe_outputs(start.behaviour, found.seen, wrong, own_table)
    rest = rest or describe_size(found.seen, found.port.profile)
    kept = [finding for finding in found.rest if not UNEXPLAINED.matches(finding)]
    return found._replace(
        recovered=Recovered(start, start, table, rest),
        rest=[*kept, unexplained(rest)],
        is_predictive=False,
    )


def add_extent(
    found: Investigation, evidence: Evidence, standing: Sequence[Causes]
) -> Investigation:
    """Say in which calls an unexplained fault shows. `standing` are the causes that are named."""
    if not any(UNEXPLAINED.matches(finding) for finding in found.rest):
        return found
    right = [seen for seen in evidence.observations if evidence.supports((), seen)]
    wrong = [
        seen
        for seen in evidence.observations
        if not any(evidence.supports(causes, seen) for causes in ((), *standing))
    ]
    # If its own outputs count as right here, those of others could be just as wrong.
    if evidence.supports((), found.seen):
        return found
    if (extent := describe_extent(found.seen, [found.seen, *wrong], right)) is None:
        return found
    rest = [
        msgspec.structs.replace(finding, message=f"{finding.message}. {extent}")
        if UNEXPLAINED.matches(finding)
        else finding
        for finding in found.rest
    ]
    return found._replace(rest=rest)


def check_size_limit(found: Investigation, observations: Sequence[Observation]) -> Investigation:
    """A call that is at least as large and right shows that size is not the condition."""
    if not any(map(LARGE_CALL.matches, found.findings)):
        return found
    seen, profile = found.seen, found.port.profile
    larger = (
        each
        for each in observations
        if each.after and each.tokens > seen.tokens and each.case.q.size >= seen.case.q.size
        if without_length(each.spec) == without_length(seen.spec)
    )
    if (right := next((each for each in larger if not is_faulty(each, profile)), None)) is None:
        return found

    def corrected(finding: Finding) -> Finding:
        message = f"{finding.message}. It is no limit: a call of {right.tokens:,} tokens is right"
        return TOKEN_DEPENDENT.finding(message) if LARGE_CALL.matches(finding) else finding

    recovered = found.recovered
    if recovered is not None:
        causes = tuple(
            each._replace(finding=each.finding and corrected(each.finding))
            for each in recovered.guess.causes
        )
        recovered = recovered._replace(guess=recovered.guess._replace(causes=causes))
    shown, rest = ([*map(corrected, each)] for each in (found.shown, found.rest))
    return found._replace(shown=shown, recovered=recovered, rest=rest)
