"""Verdicts and findings on mutants of a port: `python benchmarks/mutants.py [--sample N]`.

Each mutant has one site changed by a general rule, so none is on a list that ropecheck knows. For
float32 and bfloat16 this prints, and exits with 1 unless all four hold:

- a mutant that differs by more than rounding is called a fault, also where it differs least;
- the bundled cases catch every mutant that a drawn model does, except on two ill-defined
  scalings that no model has;
- every cause that a diagnosis names also predicts cases that it never saw;
- no such case contradicts the stage that a description names.

It also counts the mutants that get a named cause, and those whose findings name the stage that was
really mutated. A mutant that only crashes shows no stage, so those are counted apart.
"""

import argparse
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Literal, get_args

import msgspec
from mutation import models, port
from mutation.distance import DTYPES, Trial, excesses, trial_of
from mutation.operators import Mutant, Rotate, mutants
from mutation.stages import refutes

from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation
from ropecheck.cases.probe import Probe
from ropecheck.cases.selection import select_cases
from ropecheck.core.arrays import DType, numpy_dtype
from ropecheck.core.calls import PortFailure
from ropecheck.core.profile import ROUNDED
from ropecheck.diagnose import Explanation, diagnose
from ropecheck.diagnose.evidence import is_faulty
from ropecheck.diagnose.findings import kind_of
from ropecheck.diagnose.findings.calls import FAILED
from ropecheck.diagnose.findings.unknown import UNEXPLAINED
from ropecheck.diagnose.hypothesis.guess import replayed
from ropecheck.diagnose.hypothesis.prediction import predict_alike, predicts
from ropecheck.options.settings import Settings
from ropecheck.results import Finding
from ropecheck.results.case import Stage

MODELS_OF_EACH_KIND = 16
# The verdict is asked for on the cases in which a mutant differs least, as those are the hardest.
JUDGED_CASES = 3
Miss = Literal[
    "not called a fault",
    "passed the bundled cases",
    "no finding",
    "named wrongly",
    "described wrongly",
]


class Outcome(msgspec.Struct):
    """Of a mutant, in a type in which it differs by more than rounding.

    Attributes:
        case: describes what was diagnosed.
        is_predictive: the findings claim to give the outputs, so unseen cases can refute them.
        is_excused: it passed the bundled cases, and shows only on an ill-defined scaling.
        misses: each with the case that shows it.
    """

    dtype: DType
    case: str
    findings: list[Finding]
    is_predictive: bool
    is_excused: bool
    misses: dict[Miss, str]


class Result(msgspec.Struct):
    mutant: str
    stage: Stage
    outcomes: list[Outcome]


def observe(rotate: Rotate, case: Case) -> Observation:
    try:
        got = rotate(case.q, case.k, case.positions, case.spec)
    except Exception as error:
        return Observation.of(case, PortFailure("raised", f"raised {type(error).__name__}"))
    if [x.shape for x in got] != [case.q.shape, case.k.shape]:
        return Observation.of(case, PortFailure("shape", "returned another shape"))
    return Observation.of(case, got)


def is_fault(rotate: Rotate, case: Case) -> bool:
    return is_faulty(observe(rotate, case), ROUNDED)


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


class Scorer:
    def __init__(self, *, with_probes: bool) -> None:
        draw = Random("mutants")
        specs = [models.drawn_spec(draw, kind) for kind in models.KINDS * MODELS_OF_EACH_KIND]
        # bfloat16 values are exact in both types, so one float64 result serves both.
        self.trials = [
            trial_of(spec, case) for spec in specs for case in models.shown_cases(spec, "bfloat16")
        ]
        cases = [source.load() for source in select_cases(Settings()).sources]
        self.bundled = {dtype: [converted(case, dtype) for case in cases] for dtype in DTYPES}
        self.with_probes = with_probes

    def blamed_before_mutation(self) -> list[str]:
        drawn = [converted(trial.case, dtype) for trial in self.trials for dtype in DTYPES]
        cases = [*drawn, *(case for dtype in DTYPES for case in self.bundled[dtype])]
        return [case.describe() for case in cases if is_fault(port.rotate, case)]

    def score(self, mutant: Mutant) -> Result:
        rotate, outcomes = mutant.load(), []
        distances = [(excesses(rotate, trial), trial) for trial in self.trials]
        for dtype in DTYPES:
            ranked = sorted(distances, key=lambda pair: pair[0][dtype])
            if differing := [trial for excess, trial in ranked if excess[dtype] > 1]:
                outcomes.append(self._outcome(rotate, dtype, differing, Random(mutant.name)))
        return Result(mutant.name, mutant.stage, outcomes)

    def _outcome(
        self, rotate: Rotate, dtype: DType, differing: Sequence[Trial], draw: Random
    ) -> Outcome:
        """`differing` are the trials in which it differs by more than rounding, least first."""
        misses: dict[Miss, str] = {}
        for trial in differing[:JUDGED_CASES]:
            if not is_fault(rotate, converted(trial.case, dtype)):
                misses["not called a fault"] = str(trial.case.spec.identity())
        usual = [trial for trial in differing if not models.is_ill_defined(trial.model)]
        is_caught = self._is_caught_by_bundled(rotate, dtype)
        if usual and not is_caught:
            misses["passed the bundled cases"] = str(usual[-1].case.spec.identity())

        model = draw.choice(differing).model
        shown = [observe(rotate, case) for case in models.shown_cases(model, dtype)]
        probe = Probe(lambda case, _: observe(rotate, case), restart=lambda: True)
        explanation = diagnose(shown, ROUNDED, probe if self.with_probes else None)
        if not explanation.findings:
            misses["no finding"] = str(model.identity())
        is_predictive = any(each.guess for each in explanation.investigations)
        described = [
            (each.seen.spec, finding.stage)
            for each in explanation.investigations
            if len(each.findings) == 1 and UNEXPLAINED.matches(finding := each.findings[0])
        ]
        for case in models.unseen_cases(model, dtype) if is_predictive or described else ():
            seen = observe(rotate, case)
            if contradicts(seen, explanation):
                misses["named wrongly"] = str(case.spec.identity())
            stages = (stage for spec, stage in described if spec == case.spec and stage)
            if any(refutes(stage, seen) for stage in stages):
                misses["described wrongly"] = str(case.spec.identity())
        is_excused = not (usual or is_caught)
        return Outcome(
            dtype, shown[0].describe(), explanation.findings, is_predictive, is_excused, misses
        )

    def _is_caught_by_bundled(self, rotate: Rotate, dtype: DType) -> bool:
        cases = self.bundled[dtype]
        for index, case in enumerate(cases):
            if is_fault(rotate, case):
                # The next mutant is of a site nearby, which the same case is likely to show.
                cases.insert(0, cases.pop(index))
                return True
        return False


def results_of(chosen: Sequence[Mutant], scorer: Scorer, journal: Path | None) -> Iterator[Result]:
    """Those that the journal has with no miss are not scored again."""
    lines = journal.read_bytes() if journal and journal.exists() else b""
    known = {each.mutant: each for each in msgspec.json.Decoder(Result).decode_lines(lines)}
    for mutant in chosen:
        result = known.get(mutant.name)
        if result is None or any(outcome.misses for outcome in result.outcomes):
            result = scorer.score(mutant)
            if journal:
                with journal.open("ab") as file:
                    file.write(msgspec.json.encode(result) + b"\n")
        yield result


def report(mutant: str, outcome: Outcome) -> None:
    print(f"{mutant}\n  {outcome.case}")
    for finding in outcome.findings:
        print(f"    [{finding.id}] {finding.message}")
    for miss, spec in outcome.misses.items():
        print(f"    MISS, {miss}: {spec}", flush=True)


def how_named(outcome: Outcome) -> str:
    if outcome.is_predictive:
        return "a cause that predicts the outputs"
    if any(kind_of(finding).names_cause for finding in outcome.findings):
        return "a part of the fault named"
    return "only described"


def how_placed(outcome: Outcome, mutated: Stage) -> str:
    if all(map(FAILED.matches, outcome.findings)):
        return "stage: no output to place"
    stages = {finding.stage for finding in outcome.findings} - {None}
    if mutated in stages:
        return "stage: the mutated one"
    return "stage: another one" if stages else "stage: none named"


def main() -> int:
    parser = argparse.ArgumentParser(description="Check verdicts and findings on mutants.")
    parser.add_argument("--sample", type=int, metavar="N", help="only N mutants, drawn at random")
    parser.add_argument("-k", default="", metavar="TEXT", help="only those with TEXT in their name")
    parser.add_argument("--verbose", action="store_true", help="print every finding")
    parser.add_argument("--no-probes", action="store_true", help="diagnose from the outputs alone")
    parser.add_argument(
        "--journal", type=Path, metavar="FILE", help="keep results in FILE, and resume from it"
    )
    options = parser.parse_args()
    scorer = Scorer(with_probes=not options.no_probes)
    if blamed := scorer.blamed_before_mutation():
        sys.exit(f"the port is called a fault before any mutation: {blamed}")
    chosen = [mutant for mutant in mutants() if options.k in mutant.name]
    if options.sample:
        chosen = Random("sample").sample(chosen, min(options.sample, len(chosen)))
    kinds = {dtype: Counter[str]() for dtype in DTYPES}
    places = {dtype: Counter[str]() for dtype in DTYPES}
    misses = {dtype: Counter[Miss]() for dtype in DTYPES}
    excused = Counter[DType]()
    for result in results_of(chosen, scorer, options.journal):
        for outcome in result.outcomes:
            kinds[outcome.dtype][how_named(outcome)] += 1
            places[outcome.dtype][how_placed(outcome, result.stage)] += 1
            misses[outcome.dtype].update(outcome.misses.keys())
            excused[outcome.dtype] += outcome.is_excused
            if outcome.misses or options.verbose:
                report(result.mutant, outcome)
    print(f"{len(chosen)} mutants")
    for dtype in DTYPES:
        print(f"{dtype}: {kinds[dtype].total()} differ by more than rounding")
        for kind, count in sorted((kinds[dtype] + places[dtype]).items()):
            print(f"  {kind}: {count} ({count / kinds[dtype].total():.1%})")
        for miss in get_args(Miss):
            print(f"  {miss}: {misses[dtype][miss]}")
        print(f"  not caught, but differ only on an ill-defined scaling: {excused[dtype]}")
    return int(any(misses.values()))


if __name__ == "__main__":
    # Mutants divide by zero, and take roots of negative numbers.
    with warnings.catch_warnings(action="ignore"):
        sys.exit(main())
