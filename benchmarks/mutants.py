"""Verdicts and findings on mutants of a port: `python benchmarks/mutants.py [--sample N]`.

Each mutant has one site changed by a general rule, so none is on a list that ropecheck knows. For
float32 and bfloat16 this prints, and exits with 1 unless all three hold:

- every case in which a mutant differs by more than rounding is called a fault;
- the bundled cases catch every mutant that a drawn model does;
- every cause that a diagnosis names also predicts cases that it never saw.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np
from mutation import models, port
from mutation.operators import Mutant, mutants

from ropecheck.arrays import FORMATS, DType, numpy_dtype
from ropecheck.calls import PortFailure
from ropecheck.cases.case import Case
from ropecheck.cases.selection import select_cases
from ropecheck.diagnose import Explanation, diagnose
from ropecheck.diagnose.guess import replayed
from ropecheck.diagnose.prediction import predict_alike, predicts
from ropecheck.judge import is_rounding
from ropecheck.observation import Observation
from ropecheck.probe import Probe
from ropecheck.profile import ROUNDED
from ropecheck.settings import Settings
from ropecheck.spec import RopeSpec

DTYPES: tuple[DType, ...] = ("float32", "bfloat16")
MODELS_OF_EACH_KIND = 16
# "More than rounding", with no help from ropecheck's budget: in float64, a pair moves by more than
# this many roundings of its length, in the data's type and in float32, and of its unscaled angle.
DATA_ROUNDINGS, FLOAT32_ROUNDINGS, ANGLE_ROUNDINGS = 6, 32, 128
# The verdict is asked for on the cases in which a mutant differs least, as those are the hardest.
JUDGED_CASES = 3


class Trial(NamedTuple):
    """A drawn model's case, its float64 result, and how far each element may be from that."""

    model: RopeSpec
    case: Case
    exact: Any
    allowed: dict[DType, Any]


def trial_of(model: RopeSpec, case: Case) -> Trial:
    spec, x = case.spec, np.hstack((case.q, case.k)).astype(np.float64)
    steps = case.positions[:, None] if spec.axes is None else case.positions[list(spec.axes)].T
    fastest = np.maximum(port.frequencies(spec), port.powers(spec.theta, spec.rotary_dim))
    single = FLOAT32_ROUNDINGS + ANGLE_ROUNDINGS * (steps * fastest)[:, None]
    length = port.magnitude(spec) * np.hypot(*(x[..., member] for member in spec.channels()))
    allowed = {}
    for dtype in DTYPES:
        share = single * FORMATS["float32"].roundoff + DATA_ROUNDINGS * FORMATS[dtype].roundoff
        allowed[dtype] = np.full(x.shape, sys.float_info.min)
        for member in spec.channels(output=True):
            allowed[dtype][..., member] = length * share
    return Trial(model, case, in_float64(port.rotate, case), allowed)


def in_float64(rotate: Any, case: Case) -> Any:
    q, k = case.q.astype(np.float64), case.k.astype(np.float64)
    return np.hstack(rotate(q, k, case.positions, case.spec, np.float64))


def excesses(mutant: Mutant, trial: Trial) -> dict[DType, float]:
    """How many times the allowed distance the mutant is off, at most. Failing is infinitely far."""
    try:
        distance = np.abs(in_float64(mutant.rotate, trial.case) - trial.exact)
    except Exception:
        return dict.fromkeys(DTYPES, np.inf)
    distance[np.isnan(distance)] = np.inf
    return {dtype: float((distance / trial.allowed[dtype]).max()) for dtype in DTYPES}


def observe(mutant: Mutant, case: Case) -> Observation:
    try:
        got = mutant.rotate(case.q, case.k, case.positions, case.spec)
    except Exception as error:
        return Observation.of(case, PortFailure("raised", f"raised {type(error).__name__}"))
    if [x.shape for x in got] != [case.q.shape, case.k.shape]:
        return Observation.of(case, PortFailure("shape", "returned another shape"))
    return Observation.of(case, got)


def is_fault(observation: Observation) -> bool:
    return observation.failure is not None or not is_rounding(observation, ROUNDED)


def contradicts(seen: Observation, explanation: Explanation) -> bool:
    """Whether named causes say that these outputs are wrong, and none of them says rightly how."""
    correct = replayed((), seen)
    guesses = (each.guess for each in explanation.investigations)
    claimed = [replayed(guess.causes, seen).replace(iterated=True) for guess in guesses if guess]
    claimed = [each for each in claimed if not predict_alike(each, correct, seen)]
    return bool(claimed) and (
        seen.failure is not None or not any(predicts(c, seen) for c in claimed)
    )


def converted(case: Case, dtype: DType) -> Case:
    q, k = (x.astype(numpy_dtype(dtype)) for x in (case.q, case.k))
    return Case(case.name, case.spec, q, k, case.positions)


class Score:
    """The counts for one type. `bundled` are the bundled cases, converted to it."""

    def __init__(self, dtype: DType, bundled: Sequence[Case], options: argparse.Namespace) -> None:
        self.dtype, self.verbose, self.with_probes = dtype, options.verbose, not options.no_probes
        self.bundled = [converted(case, dtype) for case in bundled]
        self.counts = Counter[str]()

    def add(self, mutant: Mutant, differing: Sequence[Trial]) -> None:
        """`differing` are the trials in which it differs by more than rounding, least first."""
        self.counts["differ"] += 1
        hardest = [converted(trial.case, self.dtype) for trial in differing[:JUDGED_CASES]]
        if not all(is_fault(observe(mutant, case)) for case in hardest):
            self._miss("not called a fault", mutant, hardest[0].describe())
        if not self._caught_by_bundled(mutant):
            self._miss("passed the bundled cases", mutant, str(differing[-1].case.spec.identity()))
        self._diagnose(mutant, Random(mutant.name).choice(differing).model)

    def _caught_by_bundled(self, mutant: Mutant) -> bool:
        for case in self.bundled:
            if is_fault(observe(mutant, case)):
                # The next mutant is of a site nearby, which the same case is likely to show.
                self.bundled.remove(case)
                self.bundled.insert(0, case)
                return True
        return False

    def _diagnose(self, mutant: Mutant, model: RopeSpec) -> None:
        shown = [observe(mutant, case) for case in models.shown_cases(model, self.dtype)]
        probe = Probe(lambda case, _: observe(mutant, case), restart=lambda: True)
        explanation = diagnose(shown, ROUNDED, probe if self.with_probes else None)
        findings = explanation.findings
        ids = {finding.id for finding in findings}
        if self.verbose:
            print(f"{self.dtype} {mutant.name}: {shown[0].case.describe()}")
            print(*(f"    [{finding.id}] {finding.message}" for finding in findings), sep="\n")
        if not ids:
            self._miss("given no finding", mutant, shown[0].case.describe())
        elif ids <= {"unexplained", "failed"}:
            self.counts["described"] += 1
        else:
            self.counts["named"] += 1
            unseen = [observe(mutant, case) for case in models.unseen_cases(model, self.dtype)]
            if wrong := [each.name for each in unseen if contradicts(each, explanation)]:
                self._miss("named wrongly", mutant, f"{sorted(ids)} fails on {wrong}")

    def _miss(self, what: str, mutant: Mutant, detail: str) -> None:
        self.counts.update([what, "missed"])
        print(f"  {self.dtype}, {what}: {mutant.name}\n      {detail}", flush=True)

    def __str__(self) -> str:
        counts = self.counts
        return (
            f"{self.dtype}: {counts['differ']} differ by more than rounding. "
            f"Not called a fault: {counts['not called a fault']}. "
            f"Passed the bundled cases: {counts['passed the bundled cases']}. "
            f"A cause named for {counts['named']}, of which {counts['named wrongly']} fail on "
            f"unseen cases; only described: {counts['described']}."
        )


def main() -> int:
    parser = argparse.ArgumentParser(description="Check verdicts and findings on mutants.")
    parser.add_argument("--sample", type=int, metavar="N", help="only N mutants, drawn at random")
    parser.add_argument("-k", default="", metavar="TEXT", help="only those with TEXT in their name")
    parser.add_argument("--verbose", action="store_true", help="print every finding")
    parser.add_argument("--no-probes", action="store_true", help="diagnose from the outputs alone")
    options = parser.parse_args()
    draw = Random("mutants")
    specs = [models.drawn_spec(draw, kind) for kind in models.KINDS * MODELS_OF_EACH_KIND]
    # bfloat16 values are exact in both types, so one float64 result serves both.
    trials = [
        trial_of(spec, case) for spec in specs for case in models.shown_cases(spec, "bfloat16")
    ]
    bundled = [source.load() for source in select_cases(Settings()).sources]
    scores = [Score(dtype, bundled, options) for dtype in DTYPES]
    original = Mutant("the port itself", port.rotate)
    for score in scores:
        cases = [*score.bundled, *(converted(trial.case, score.dtype) for trial in trials)]
        if blamed := [case.describe() for case in cases if is_fault(observe(original, case))]:
            sys.exit(f"the port is called a fault before any mutation: {blamed}")
    chosen = [mutant for mutant in mutants() if options.k in mutant.name]
    if options.sample:
        chosen = draw.sample(chosen, min(options.sample, len(chosen)))
    for mutant in chosen:
        distances = [excesses(mutant, trial) for trial in trials]
        for score in scores:
            ranked = sorted(
                zip(distances, trials, strict=True), key=lambda pair: pair[0][score.dtype]
            )
            if differing := [trial for excess, trial in ranked if excess[score.dtype] > 1]:
                score.add(mutant, differing)
    print(f"{len(chosen)} mutants, on {len(specs)} drawn models", *scores, sep="\n")
    return int(any(score.counts["missed"] for score in scores))


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        sys.exit(main())
