"""Choosing which failing observations to investigate, since most repeat a known fault."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import Unsupported
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.describe.attribution import (
    describe_briefly,
    has_same_symptom,
    restated,
    with_effects,
)
from ropecheck.diagnose.evidence import LARGE_TOKENS, faulty_tokens
from ropecheck.diagnose.experiments.probed_port import ProbedPort
from ropecheck.diagnose.findings import kind_of
from ropecheck.diagnose.findings.calls import BATCH_POSITIONS
from ropecheck.diagnose.findings.theta import THETA
from ropecheck.diagnose.hypothesis.guess import replayed
from ropecheck.diagnose.hypothesis.prediction import predicts
from ropecheck.diagnose.investigate import explain_by_probes, investigate
from ropecheck.diagnose.investigation import Investigation
from ropecheck.diagnose.search.table_search import SearchContext
from ropecheck.diagnose.validate.extent import without_length
from ropecheck.diagnose.validate.holdout_cases import holdout_cases, wider_case
from ropecheck.diagnose.validate.refutation import (
    Evidence,
    add_extent,
    check_size_limit,
    hold_to_evidence,
)
from ropecheck.results import Finding

MAX_INVESTIGATIONS = 6
# The search stops when this many investigations have found nothing new.
_MAX_IDLE = 2
# With fewer pairs or tokens than these, different causes often give the same outputs.
_FEW_PAIRS, _FEW_TOKENS = 8, 9
# The most observations that are pooled with one, and the most fresh probes that are looked into.
_MAX_SAME_SPEC, _MAX_SURPRISES = 12, 2


def _difficulty(seen: Observation) -> tuple[bool, ...]:
    """A sort key: cases with few features and a precise type are the easiest to diagnose."""
    spec = seen.spec
    if seen.tokens > LARGE_TOKENS:
        return (True,)
    narrow, few_tokens = seen.dtype != "float32", seen.tokens < _FEW_TOKENS
    is_rare = spec.pairing != spec.output_pairing or spec.direction != 1 or bool(spec.rotary_offset)
    features = (bool(spec.axes), is_rare, bool(spec.scaling), spec.rotary_dim < spec.head_dim)
    return False, narrow, spec.pairs < _FEW_PAIRS, *features, few_tokens


def _in_any_layer(spec: RopeSpec) -> RopeSpec:
    return spec if spec.layer_index is None else spec.replace(layer_index=None)


def _cannot_predict(found: Investigation, seen: Observation) -> bool:
    """Whether `found` has a fault in how a call's tokens are grouped, on the spec of `seen`.

    An observation may join several calls or batch rows, and does not record where each began.
    """
    own, other = (_in_any_layer(without_length(each.spec)) for each in (seen, found.seen))
    if seen.failure or own != other:
        return False
    misreads = found.guess is not None and found.guess.behaviour.reading != "given"
    return misreads or any(map(BATCH_POSITIONS.matches, found.findings))


class Triage:
    """Investigates a few failing observations, and applies what it finds to the rest.

    Attributes:
        done: the investigations, by the index of their observation, in the order made.
        shared: for a further observation, the investigation whose causes predict it too.
    """

    def __init__(self, port: ProbedPort, observations: Sequence[Observation]) -> None:
        self.port, self.observations = port, observations
        self.done: dict[int, Investigation] = {}
        self.shared: dict[int, int] = {}
        # Observations that are no evidence for or against a cause. Held-out probes replace them.
        self._set_aside: set[int] = set()

    def investigate_all(self, suspects: Iterable[int]) -> None:
        idle = 0
        for index in sorted(suspects, key=lambda index: _difficulty(self.observations[index])):
            seen = self.observations[index]
            if self._is_port_corrupted or (seen.tokens > LARGE_TOKENS and not self.is_predictive):
                return
            if (like := self.explanation(seen)) is not None:
                self.shared[index] = like
            elif self.port.can_probe and any(_cannot_predict(x, seen) for x in self.done.values()):
                self._set_aside.add(index)
            elif idle < _MAX_IDLE and len(self.done) < MAX_INVESTIGATIONS:
                found = self.investigate(seen, index)
                idle += self._idle_cost(found)
                self.done[index] = found

    def _idle_cost(self, found: Investigation) -> int:
        """How much an investigation counts towards stopping: 0 if it found something new.

        A fault that no behaviour predicts would be found anew in every case, so it ends it.
        """
        known = {finding.id for each in self.done.values() for finding in each.findings}
        if any(finding.id not in known for finding in found.findings):
            return 0
        return 1 if found.guess else _MAX_IDLE

    def investigate(self, seen: Observation, index: int) -> Investigation:
        same_spec = [
            each
            for each in self.observations
            if each is not seen and each.after
            if (each.spec, each.dtype) == (seen.spec, seen.dtype)
        ]
        earlier, others = self.observations[:index], self._other_layers(seen.spec)
        return investigate(self.port, seen, earlier, others, same_spec[:_MAX_SAME_SPEC])

    def _other_layers(self, spec: RopeSpec) -> list[RopeSpec]:
        by_type = {each.spec.layer_type: each.spec for each in self.observations}
        own = spec.layer_type
        return [other for name, other in by_type.items() if own and name not in (own, None)]

    @property
    def _is_port_corrupted(self) -> bool:
        return any(each.corrupts_port for each in self.done.values())

    @property
    def is_predictive(self) -> bool:
        """Whether every fault so far has causes that predict outputs, so a new one would show."""
        return all(each.guess for each in self.done.values())

    def explanation(self, seen: Observation) -> int | None:
        """The index of another observation whose causes reproduce this one."""
        guesses = {index: each.guess for index, each in self.done.items() if each.guess}
        if seen.failure or seen.other_ways or not guesses:
            return None
        wrong = faulty_tokens(seen, self.port.profile)
        for index, guess in guesses.items():
            # A fault can be too fine for a prediction's tolerance, so a correct port may fit too.
            behaviour = replayed(guess.causes, seen)
            if behaviour != replayed((), seen) and predicts(behaviour, seen, wrong):
                return index
        return None

    def validate(self) -> None:
        """Test the causes on every observation and on held-out probes, and drop those that fail."""
        self.done = {
            at: check_size_limit(each, self.observations) for at, each in self.done.items()
        }
        inferred = [each for each in self.done.values() if each.recovered]
        if not inferred:
            return
        fresh, surprises = self._run_holdout_probes(inferred)
        kept = [each for at, each in enumerate(self.observations) if at not in self._set_aside]
        evidence = Evidence([*kept, *fresh], [*self.done.values(), *surprises])
        held = {index: hold_to_evidence(each, evidence) for index, each in self.done.items()}
        self.shared = {
            index: source
            for index, source in self.shared.items()
            if (guess := held[source].guess) and guess.causes == self.done[source].causes
        }
        standing = [each.guess.causes for each in held.values() if each.guess]
        self.done = {index: add_extent(each, evidence, standing) for index, each in held.items()}

    def _run_holdout_probes(
        self, inferred: Sequence[Investigation]
    ) -> tuple[list[Observation], list[Investigation]]:
        """Make the held-out probes, and investigate a few that no known cause predicts."""
        fresh: list[Observation] = []
        surprises: list[Investigation] = []
        # A port with a memory would answer by what the probes themselves have done to it.
        if not self.port.can_probe or any(each.culprit for each in self.done.values()):
            return fresh, surprises
        for found in {each.seen.spec: each for each in inferred}.values():
            for seen in _observe(
                found.port, holdout_cases(found.port, found.seen, self.observations)
            ):
                fresh.append(seen)
                known = Evidence([], [*inferred, *surprises]).explanations_of(seen)
                if found.guess and not known and len(surprises) < _MAX_SURPRISES:
                    surprises += self._investigate_probe(found.port, seen)
        # One for each layer type will do, whatever the lengths.
        for found in {without_length(each.seen.spec): each for each in reversed(inferred)}.values():
            if wider := self._find_other_theta(found):
                fresh.append(wider.seen)
                surprises.append(wider)
        return fresh, surprises

    def _investigate_probe(self, port: ProbedPort, seen: Observation) -> list[Investigation]:
        with suppress(Unsupported, PortFailure):
            return [explain_by_probes(seen, [], SearchContext(port, self._other_layers(seen.spec)))]
        return []

    def _find_other_theta(self, found: Investigation) -> Investigation | None:
        """Probe a wider head. If it shows another theta, the exponent is wrong, and not theta."""
        ids = [each.id for each in found.findings]
        if (
            found.guess is None
            or THETA.id not in ids
            or not (case := wider_case(found.port, found.seen))
        ):
            return None
        for seen in _observe(found.port, [case]):
            if not predicts(replayed(found.guess.causes, seen), seen):
                for wider in self._investigate_probe(found.port, seen):
                    if wider.guess and [each.id for each in wider.findings] == ids:
                        return wider
        return None

    def findings(self, suspects: Iterable[int]) -> dict[int, list[Finding]]:
        """The findings of each suspect, by its index. Investigated observations come first."""
        own = {index: with_effects(each, self.observations) for index, each in self.done.items()}
        return own | {index: self._borrowed(index, own) for index in suspects if index not in own}

    def _borrowed(self, index: int, own: Mapping[int, list[Finding]]) -> list[Finding]:
        """The findings for an observation that was not investigated itself."""
        seen, source = self.observations[index], self.shared.get(index)
        if source is None and seen.tokens <= LARGE_TOKENS:
            source = self.explanation(seen)
        if source is not None:
            like = self.done[source].seen
            if _in_any_layer(like.spec) == _in_any_layer(seen.spec):
                return own[source]
            return restated(own[source], like, "has the same fault as in")
        # Causes that make a claim about these outputs, and fail to predict them, are ruled out.
        possible = [
            at
            for at, each in self.done.items()
            if _cannot_predict(each, seen)
            or (
                has_same_symptom(seen, each.seen)
                and not (each.guess and all(cause.about(seen) for cause in each.causes))
            )
        ]
        if not self.port.can_probe:
            # Recorded outputs may come from different code, such as a model's layers, so a cause
            # that does not predict them says nothing of them.
            possible = [at for at in possible if not any(kind_of(f).names_cause for f in own[at])]
        if not possible:
            return [describe_briefly(seen)]
        source = min(possible, key=lambda at: self.done[at].seen.spec != seen.spec)
        lead = "was not examined on this case. It also fails in"
        return restated(own[source], self.done[source].seen, lead)


def _observe(port: ProbedPort, cases: Iterable[Case]) -> Iterator[Observation]:
    """Call the port on each case, skipping those that it declines or fails on."""
    for case in cases:
        with suppress(Unsupported, PortFailure):
            yield port.call(case)
