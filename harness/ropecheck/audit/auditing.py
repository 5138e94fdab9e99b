"""`ropecheck audit`: from a model in an engine to a run."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from typing import Any

from ropecheck.audit.blind_spots import notes_on, on_noise
from ropecheck.audit.engine import Engine, Reading, Schedule
from ropecheck.audit.explaining import explain_failure, with_causes
from ropecheck.audit.feeding import judge_feeding
from ropecheck.audit.layers import Judged, judge_layers, left_out
from ropecheck.audit.opening import one_line, open_engine
from ropecheck.audit.plan import FEEDINGS, Call, Feeding, calls_for
from ropecheck.audit.results import Place, crashed, grouped, unchecked
from ropecheck.audit.softmax import SOFTMAX_SCALE, check_scales
from ropecheck.audit.source import check_source
from ropecheck.audit.subject import Subject, subject_of
from ropecheck.calls import PortFailure
from ropecheck.errors import InputError, Unsupported
from ropecheck.files import naming
from ropecheck.models.sources import ModelSource
from ropecheck.results import CaseResult, Run
from ropecheck.run.bench import Bench
from ropecheck.run.outcome import with_known_failures
from ropecheck.settings import Settings


def audit_model(
    target: Any = None,
    *,
    engine: str | Callable[..., Any] | None = None,
    model: ModelSource | None = None,
    contract: str = "rounding",
    **settings: Any,
) -> Run:
    """Read every layer's rotation from a model as an engine runs it, as `ropecheck audit` does.

    Args:
        target: a path or a Hugging Face id; or a loaded model of transformers or mlx-lm, or an
            onnxruntime session. A loaded one is run in this process, and left unchanged.
        engine: as `--engine` takes it, or the function itself. By default the target decides.
        model: what to judge against, as `load_model` takes it. By default the target's own config.
        settings: the fields of `Settings`, such as `dtype` and `complete`.

    Raises:
        InputError: the engine is missing, or the target cannot be loaded or has no key cache.
    """
    return run_audit(target, engine, model, Settings(contract=contract, **settings))


def run_audit(target: Any, engine: Any, model: ModelSource | None, settings: Settings) -> Run:
    subject = subject_of(target, engine, model, settings)
    in_process = settings.in_process or subject.is_live
    with (
        Bench(settings.replace(model=subject.model.name)) as bench,
        naming(subject.name) if subject.name else nullcontext(),
        closing(open_engine(subject.request, settings, in_process=in_process)) as opened,
    ):
        return _Audit(subject, opened, bench).run()


class _Audit:
    """
    Attributes:
        lone: the first call's reading, whose first token is at position 0.
        declined: why each way of feeding was left out.
        mishaps: the calls that gave nothing.
    """

    def __init__(self, subject: Subject, engine: Engine, bench: Bench) -> None:
        self.subject, self.engine, self.bench = subject, engine, bench
        self.expectation = subject.expectation
        self.lone: Reading = {}
        self.declined: dict[str, str] = {}
        self.mishaps: list[CaseResult] = []

    @property
    def has_failed(self) -> bool:
        return any(case.failed for case in self.mishaps)

    def run(self) -> Run:
        subject, loaded, settings = self.subject, self.engine.loaded, self.bench.settings
        calls = calls_for(subject.model, loaded, probing=False)
        rotations = self._rotations(calls)
        has_fault = any(each.has_fault for each in rotations)
        if has_fault and settings.diagnose and loaded.one_by_one and not self.has_failed:
            rotations = self._rotations(calls_for(subject.model, loaded, probing=True))
        rotations = with_causes(self.bench, rotations)
        judged = [*rotations, *self._feedings(calls[0], rotations)]
        cases = grouped([(each.place, each.record.result) for each in judged]) + self.mishaps
        notes = []
        if self.lone:
            scales = grouped(list(check_scales(self.expectation, self.lone)))
            of_source = list(check_source(subject, loaded.token, self.lone, calls[0].seq_len))
            made = {case.name for case in of_source} | ({SOFTMAX_SCALE} if scales else set())
            notes = [
                *notes_on(subject, loaded, self.lone, made, self.declined),
                *on_noise(rotations),
            ]
            cases += [*scales, *of_source]
        return self.bench.conclude(
            [with_known_failures(case, settings.known_failures) for case in cases],
            [each.record for each in rotations],
            notes=notes,
            command="audit",
            port=loaded.name + (f" with {subject.name}" if subject.name else ""),
            warnings=subject.model.warnings,
        )

    def _rotations(self, calls: list[Call]) -> list[Judged]:
        """Each layer's rotation of a lone token."""
        judged: list[Judged] = []
        for call in calls:
            try:
                reading = self.engine.alone(call.positions, call.length)
            except PortFailure as failure:
                self.mishaps.append(explain_failure(self.engine, call, failure))
                break
            if not reading:
                raise InputError("it has no key cache")
            reading = self.expectation.chosen(reading)
            self.lone = self.lone or reading
            judged += judge_layers(self.bench, self.expectation, reading, call)
            judged += [
                left_out(Place(layer, call.label), "the engine showed no keys of this layer's own")
                for layer in self.expectation.rotating_layers
                if layer not in reading and self.expectation.is_chosen(layer)
            ]
        return judged

    def _feedings(self, call: Call, rotations: list[Judged]) -> list[Judged]:
        """Only a layer whose rotation is right can show at which position it was."""
        unfit = {each.place.layer for each in rotations if not each.is_right}
        lone = {
            layer: attended
            for layer, attended in self.lone.items()
            if layer not in unfit and any(self.expectation.specs_of(layer))
        }
        readings: dict[Schedule, Reading] = {}
        judged: list[Judged] = []
        for feeding in FEEDINGS:
            if self.has_failed or not lone:
                self.declined[feeding.phrase] = "only a right rotation shows them"
                continue
            sequence = readings.get(feeding.schedule) or self._feed(feeding, call)
            if sequence is not None:
                readings[feeding.schedule] = sequence
                seen = judge_feeding(self.bench, self.expectation, feeding, sequence, lone, call)
                judged += with_causes(self.bench, list(seen))
        return judged

    def _feed(self, feeding: Feeding, call: Call) -> Reading | None:
        try:
            return self.expectation.chosen(self.engine.sequence(feeding.schedule, call.length))
        except Unsupported as reason:
            self.declined[feeding.phrase] = str(reason)
        except PortFailure as failure:
            # Some models refuse a way of feeding, and that says nothing of their rotation.
            if failure.kind == "raised":
                self.mishaps.append(unchecked(feeding.name, one_line(failure)))
            else:
                self.mishaps.append(crashed(feeding.name, failure))
        return None
