"""An audit's passes over a loaded engine: lone tokens first, and then sequences."""

import shlex
from collections.abc import Iterator
from itertools import groupby

import msgspec

from ropecheck import oracle
from ropecheck.audit.engine import Engine
from ropecheck.audit.explaining import is_unrotated, with_causes
from ropecheck.audit.feedings import LONGEST_SEQUENCE, OPTIONAL_FEEDINGS, Feeding, plan_feedings
from ropecheck.audit.layers import Judged, judge_layers, skipped_layer
from ropecheck.audit.opening import one_line
from ropecheck.audit.plan import Batch, Extent, lone_calls, longest_context
from ropecheck.audit.progress import Progress, TokenCounter
from ropecheck.audit.reading import Reading, joined
from ropecheck.audit.refusal import explain_failure, out_of_reach
from ropecheck.audit.results import LayerKey, crashed, unchecked
from ropecheck.audit.schedule import SequenceReading
from ropecheck.audit.scope import Unseen
from ropecheck.audit.sequences import judge_feeding
from ropecheck.audit.subject import Subject
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.core.layer_ranges import layers_text
from ropecheck.results import CaseResult
from ropecheck.run.builder import Record, RunBuilder

# An engine that takes one position a call is sent this many in one request.
_POSITIONS_PER_REQUEST = 16


class Passes:
    """Feeds an engine, and judges each layer in each pass.

    Attributes:
        readings: of the lone token. The first token of each is at position 0.
        rotations, sequences: the layers' results, for lone tokens and for sequences.
        mishaps: results for the calls that gave nothing, or could not be made.
        unseen: what turned out to be outside the scope.
    """

    def __init__(
        self, subject: Subject, engine: Engine, builder: RunBuilder, progress: Progress | None
    ) -> None:
        self._engine, self._builder, self._expectation = engine, builder, subject.expectation
        self._model, self._settings = subject.model, builder.settings
        self._magnitude = max(map(oracle.magnitude, self._model.specs), key=lambda m: abs(m - 1))
        settings, loaded = builder.settings, engine.loaded
        end = min(filter(None, (longest_context(self._model), settings.max_position)))
        self.mishaps: list[CaseResult] = out_of_reach(loaded, end)
        self._extent = Extent(min(end, loaded.reach or end), settings.text_only, settings.seed or 0)
        self.readings: list[tuple[Batch, Reading]] = []
        self.rotations: list[Judged] = []
        self.sequences: list[Judged] = []
        self.unseen: list[Unseen] = []

        calls = lone_calls(self._model, loaded, self._extent)
        schedules = {each.schedule for each in self._feedings() if self._is_wanted(each)}
        total = sum(call.positions.shape[-1] for call in calls)
        self._counter = TokenCounter(progress, total + sum(each.tokens for each in schedules))

    def run(self) -> None:
        self._read_lone_tokens(may_retry=True)
        rotations = [each for call, reading in self.readings for each in self._judge(call, reading)]
        # If nothing turns at all, the engine may only be ignoring the positions that it is given.
        faulty = [each for each in rotations if each.has_fault]
        is_still = bool(faulty) and all(map(is_unrotated, faulty))
        is_still &= not any(self._rotates(each.key.layer) for each in rotations if each.is_right)
        wrong = {each.key.layer for each in rotations if not (each.is_right or is_still)}
        self.sequences = list(self._run_sequences(wrong))
        if is_still and any(
            each.is_right and self._rotates(each.key.layer) for each in self.sequences
        ):
            reason = "the engine ignores the positions that the audit gives to a lone token"
            rotations = [skipped_layer(each.key, reason) for each in rotations]
        elif is_still:
            self.sequences = []
        self.rotations = with_causes(self._builder, rotations, self._magnitude)
        hidden = [each.key for each in (*rotations, *self.sequences) if each.result.out_of_scope]
        if hidden:
            phrase = f"not the cached keys of {layers_text(key.layer for key in hidden)}"
            self.unseen.append(Unseen("", phrase=phrase))

    def _rotates(self, layer: int) -> bool:
        return any(self._expectation.specs_of(layer))

    @property
    def _has_crashed(self) -> bool:
        """Whether a call has crashed, or failed for no reason that could be found."""
        return any(case.failed and not case.findings for case in self.mishaps)

    def _read_lone_tokens(self, *, may_retry: bool) -> None:
        """An engine that refuses the positions from some one on is asked again for the others."""
        self.readings = []
        for call in lone_calls(self._model, self._engine.loaded, self._extent):
            try:
                reading = self._alone(call)
            except Unsupported as reason:
                self.mishaps.append(unchecked(call.label or "all layers", str(reason)))
                return
            except PortFailure as failure:
                case, reach = explain_failure(self._engine, self._model, call, failure)
                self.mishaps.append(case)
                if reach is not None and may_retry:
                    self._extent = self._extent._replace(end=reach)
                    self._read_lone_tokens(may_retry=False)
                return
            if not reading:
                raise InputError("it has no key cache")
            self.readings.append((call, self._expectation.chosen(reading)))

    def _alone(self, call: Batch) -> Reading:
        count = call.positions.shape[-1]
        step = _POSITIONS_PER_REQUEST if self._engine.loaded.one_by_one else count
        parts = []
        for start in range(0, count, step):
            positions = call.positions[..., start : start + step]
            with self._counter.feeding(positions.shape[-1]):
                parts.append(self._engine.alone(positions, call.length))
        return joined(parts)

    def _judge(self, call: Batch, reading: Reading) -> Iterator[Judged]:
        expectation = self._expectation
        yield from judge_layers(self._builder, expectation, reading, call)
        absent = {*filter(expectation.is_chosen, expectation.rotating_layers)} - set(reading)
        if sharing := absent & expectation.sharing_layers:
            why = "they reuse the keys of earlier layers"
            self.unseen.append(Unseen(layers_text(sharing), why, "layers with their own keys only"))
        for layer in sorted(absent - sharing):
            yield skipped_layer(LayerKey(layer, call.label), "the engine showed no keys")

    def _feedings(self) -> list[Feeding]:
        if not self._engine.loaded.takes_sequences:
            return []
        most_tokens = self._settings.max_tokens or LONGEST_SEQUENCE
        return plan_feedings(self._model, self._engine.loaded, self._extent.end, most_tokens)

    def _why_left_out(self, feeding: Feeding) -> str | None:
        if any(word in feeding.label for word in self._settings.skip):
            return "left out by --skip"
        if feeding.schedule.tokens > (self._settings.max_tokens or LONGEST_SEQUENCE):
            return f"that takes --max-tokens {feeding.schedule.tokens}"
        return None

    def _is_wanted(self, feeding: Feeding) -> bool:
        return self._why_left_out(feeding) is None

    def _run_sequences(self, wrong: set[int]) -> Iterator[Judged]:
        """Only a layer that rotates correctly can show at which position a token was."""
        if not self._engine.loaded.takes_sequences:
            self.unseen.append(Unseen("sequences", "it is given every position", "no sequences"))
            return
        feedings = self._feedings()
        for each in feedings:
            if why := self._why_left_out(each):
                self.unseen.append(Unseen(each.label, why, f"no {each.label}"))
        has_cache = self._engine.loaded.has_cache
        if not has_cache:
            self.unseen.append(Unseen("decoding", "it keeps no cache", "no decoding"))
        for each in OPTIONAL_FEEDINGS:
            if each not in feedings:
                is_too_long = has_cache or each.schedule.packed
                why = "there are too few positions" if is_too_long else "it keeps no cache"
                self.unseen.append(Unseen(each.label, why, f"no {each.label}"))
        for _, group in groupby(filter(self._is_wanted, feedings), lambda each: each.schedule):
            alike = list(group)
            if not self.readings or self._has_crashed or wrong >= set(self.readings[0][1]):
                self.unseen.append(
                    Unseen("sequences", "no layer passed with lone tokens", "no sequences")
                )
                return
            yield from self._run_schedule(alike, wrong)

    def _run_schedule(self, feedings: list[Feeding], wrong: set[int]) -> Iterator[Judged]:
        long_length = feedings[0].long_length
        call, lone = self.readings[-1 if long_length else 0]
        sequence = self._feed(feedings, long_length or call.length)
        if sequence is None:
            return
        for feeding in feedings:
            fit = {layer: each for layer, each in lone.items() if layer not in wrong}
            seq_len = long_length or call.seq_len
            judged = list(
                judge_feeding(self._builder, self._expectation, feeding, sequence, fit, seq_len)
            )
            yield from map(_slimmed, with_causes(self._builder, judged, self._magnitude))
            # A key that was written wrong is wrong in the cache too, which says nothing new.
            wrong = wrong | {each.key.layer for each in judged if each.result.verdict == "fault"}

    def _feed(self, feedings: list[Feeding], length: int | None) -> SequenceReading | None:
        first = feedings[0]
        try:
            with self._counter.feeding(first.schedule.tokens):
                return self._engine.sequence(first.schedule, length)
        except Unsupported as reason:
            self.unseen += [Unseen(x.label, str(reason), f"no {x.label}") for x in feedings]
        except PortFailure as failure:
            if failure.kind != "raised":
                self.mishaps.append(crashed(first.label, failure))
            else:
                # The audit's way of feeding may be to blame, so this is no fault. Nor is it a pass.
                flags = f"--skip {shlex.quote(first.label)}" if first.is_optional else None
                self.mishaps.append(unchecked(first.label, one_line(failure), scope_flags=flags))
        return None


def _slimmed(judged: Judged) -> Judged:
    """Without its tensors and, if it passes, without the charts. An audit has hundreds of these."""
    result = judged.result
    if judged.is_right and not result.failed:
        result = msgspec.structs.replace(result, worst=(), error_map=None, frequencies=None)
    return Judged(judged.key, Record(result))
