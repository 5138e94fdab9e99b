"""`ropecheck audit`: from a model in an engine to a run."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from typing import Any

from ropecheck.audit.blind_spots import notes_on, on_noise
from ropecheck.audit.engine import Engine, Reading, Schedule
from ropecheck.audit.explaining import with_causes
from ropecheck.audit.feeding import judge_feeding
from ropecheck.audit.layers import Judged, judge_layers, left_out
from ropecheck.audit.opening import one_line, open_engine
from ropecheck.audit.plan import FEEDINGS, Call, Feeding, calls_for
from ropecheck.audit.refusal import explain_failure, out_of_reach
from ropecheck.audit.results import LayerKey, crashed, unchecked
from ropecheck.audit.softmax import SOFTMAX_SCALE, check_scales
from ropecheck.audit.source import check_source
from ropecheck.audit.subject import Subject, subject_of
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.core.files import naming
from ropecheck.models.sources import ModelSource
from ropecheck.options.audit import AUDIT
from ropecheck.options.settings import Settings, settings_for
from ropecheck.results import Run
from ropecheck.run.builder import RunBuilder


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
    return run_audit(target, engine, model, settings_for(AUDIT, contract=contract, **settings))


def run_audit(target: Any, engine: Any, model: ModelSource | None, settings: Settings) -> Run:
    subject = subject_of(target, engine, model, settings)
    in_process = settings.in_process or subject.is_live
    with (
        RunBuilder(settings.replace(model=subject.model.name)) as builder,
        naming(subject.name) if subject.name else nullcontext(),
        closing(open_engine(subject.request, settings, in_process=in_process)) as opened,
    ):
        return _Audit(subject, opened, builder).run()


class _Audit:
    """
    Attributes:
        readings: of the lone token. The first token of each is at position 0.
        declined: why each way of feeding was left out.
        mishaps: the calls that gave nothing, or cannot be made.
        reach: the first position that the engine was found to refuse.
    """

    def __init__(self, subject: Subject, engine: Engine, builder: RunBuilder) -> None:
        self.subject, self.engine, self.builder = subject, engine, builder
        self.expectation = subject.expectation
        self.readings: list[tuple[Call, Reading]] = []
        self.reach: int | None = None
        self.declined: dict[str, str] = {}
        self.mishaps = out_of_reach(engine.loaded, subject.model)

    @property
    def has_failed(self) -> bool:
        """Whether a call has crashed, or failed for no reason that could be found."""
        return any(case.failed and not case.findings for case in self.mishaps)

    def run(self) -> Run:
        subject, loaded, settings = self.subject, self.engine.loaded, self.builder.settings
        rotations = self._rotations(probing=False)
        has_fault = any(each.has_fault for each in rotations)
        if has_fault and settings.diagnose and loaded.one_by_one and not self.has_failed:
            rotations = self._rotations(probing=True)
        judged = rotations = with_causes(self.builder, rotations)
        others, notes = [], []
        if self.readings:
            call, lone = self.readings[0]
            judged = [*rotations, *self._feedings(call, lone, rotations)]
            scales = [key.stamp(result) for key, result in check_scales(self.expectation, lone)]
            of_source = list(check_source(subject, loaded.token, lone, call.seq_len))
            others = [*scales, *of_source]
            made = {case.name for case in of_source} | ({SOFTMAX_SCALE} if scales else set())
            notes = [*notes_on(subject, loaded, lone, made, self.declined), *on_noise(rotations)]
        layers = [each.place.stamp(each.record.result) for each in judged]
        cases = [*layers, *self.mishaps, *others]
        return self.builder.conclude(
            cases,
            [each.record for each in rotations],
            notes=notes,
            command="audit",
            port=loaded.name + (f" with {subject.name}" if subject.name else ""),
            warnings=subject.model.warnings,
        )

    def _rotations(self, *, probing: bool) -> list[Judged]:
        """Each layer's rotation of a lone token."""
        self.readings = self._read(probing=probing)
        judged: list[Judged] = []
        for call, reading in self.readings:
            judged += judge_layers(self.builder, self.expectation, reading, call)
            judged += [
                left_out(
                    LayerKey(layer, call.label), "the engine showed no keys of this layer's own"
                )
                for layer in self.expectation.rotating_layers
                if layer not in reading and self.expectation.is_chosen(layer)
            ]
        return judged

    def _read(self, *, probing: bool) -> list[tuple[Call, Reading]]:
        """An engine that refuses the positions from some one on is asked again for the others."""
        model, loaded = self.subject.model, self.engine.loaded
        within = loaded._replace(reach=self.reach or loaded.reach)
        readings = []
        for call in calls_for(model, within, probing=probing):
            try:
                reading = self.engine.alone(call.positions, call.length)
            except PortFailure as failure:
                case, reach = explain_failure(self.engine, model, call, failure)
                self.mishaps.append(case)
                if reach is None or self.reach is not None:
                    break
                self.reach = reach
                return self._read(probing=probing)
            if not reading:
                raise InputError("it has no key cache")
            readings.append((call, self.expectation.chosen(reading)))
        return readings

    def _feedings(self, call: Call, reading: Reading, rotations: list[Judged]) -> list[Judged]:
        """Only a layer whose rotation is right can show at which position it was."""
        unfit = {each.place.layer for each in rotations if not each.is_right}
        lone = {
            layer: attended
            for layer, attended in reading.items()
            if layer not in unfit and any(self.expectation.specs_of(layer))
        }
        sequences: dict[Schedule, Reading] = {}
        judged: list[Judged] = []
        for feeding in FEEDINGS:
            if self.has_failed or not lone:
                self.declined[feeding.phrase] = "only a right rotation shows them"
                continue
            sequence = sequences.get(feeding.schedule) or self._feed(feeding, call)
            if sequence is not None:
                sequences[feeding.schedule] = sequence
                seen = judge_feeding(self.builder, self.expectation, feeding, sequence, lone, call)
                judged += with_causes(self.builder, list(seen))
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
