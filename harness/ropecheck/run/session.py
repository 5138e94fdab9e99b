"""`Session`: one port, taken through the settings' cases one at a time."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import msgspec

from ropecheck.cases.case import Case, Source
from ropecheck.cases.observation import Observation
from ropecheck.cases.probe import Probe
from ropecheck.cases.selection import Selection, select_cases, settings_limits, settings_model
from ropecheck.core.errors import Unsupported
from ropecheck.core.float_mode import standard_mode
from ropecheck.core.port_target import port_name
from ropecheck.options.settings import Settings
from ropecheck.ports.call.call_plan import reachable_tokens
from ropecheck.ports.call.given_tables import notes_on
from ropecheck.ports.factory import open_runner
from ropecheck.ports.observe import observe, probe_of
from ropecheck.ports.protocol import Runner
from ropecheck.results import CaseResult, Run
from ropecheck.run.archive import Archive
from ropecheck.run.builder import Record, RunBuilder
from ropecheck.run.case_results import skipped, unmeasured
from ropecheck.run.decoys import decoys
from ropecheck.run.export import newer_than_outputs
from ropecheck.run.port_limits import LimitFinder
from ropecheck.run.references import ReferenceFailure, verify_stored
from ropecheck.run.rerun import Reruns
from ropecheck.run.scope import scope_phrases

if TYPE_CHECKING:
    from ropecheck.models.model import Model
    from ropecheck.run.serving.checker import SequenceChecker

# The traits that decide which cases a port gets, unless a flag says otherwise.
_TRAITS_OF_CASES = ("heads", "op", "norm", "query_scale", "max_position", "text_only")


class Session:
    """Holds a port and its cases. Use `call` in order, from one thread; `record` is thread-safe."""

    def __init__(
        self, settings: Settings, runner: Runner | None = None, *, poison: bool = True
    ) -> None:
        """A given `runner` is left open. Otherwise one is opened, and `poison` is passed to it."""
        self.settings = settings
        with ExitStack() as stack:
            if runner is None:
                runner = open_runner(settings, poison=poison)
                stack.callback(runner.close)
            self.runner = runner
            self.builder = stack.enter_context(RunBuilder(settings))
            self._archive = stack.enter_context(Archive(self.builder.profile))
            self.stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stack.close()

    @cached_property
    def declared_settings(self) -> Settings:
        """The settings, with what the port declares about its cases. This waits for it to load."""
        traits, settings = self.runner.traits, self.settings
        declared = {
            name: getattr(settings, name) or getattr(traits, name) for name in _TRAITS_OF_CASES
        }
        return settings.replace(**declared)

    @cached_property
    @standard_mode()
    def selection(self) -> Selection:
        # The port loads meanwhile, and most ports declare nothing that changes the cases.
        selection = select_cases(self.settings, sequences=True)
        declared = self.declared_settings
        return selection if declared == self.settings else select_cases(declared, sequences=True)

    @cached_property
    def reruns(self) -> Reruns:
        return Reruns(self.settings, self.selection.names)

    @property
    def probe(self) -> Probe | None:
        limits = settings_limits(self.declared_settings)
        probe = probe_of(self.runner, self.builder.profile, self.settings.max_tokens, limits)
        if probe is None:
            return None

        def call(case: Case, thorough: bool) -> Observation:
            self.require_reachable(case)
            return self.builder.as_declared(probe.call(case, thorough))

        return probe._replace(call=call)

    @cached_property
    def decoy_calls(self) -> list[Observation]:
        """The decoys' inputs. The calls are made when this is first read, before any case."""
        selection, traits = self.selection, self.runner.traits
        if selection.model is None or not selection.sources or traits.recorded or traits.tables:
            return []
        if self.settings.calls is not None:
            return []
        like = selection.sources[0].load()
        made = []
        for case in decoys(like, settings_limits(self.declared_settings)):
            with suppress(Unsupported):
                seen = observe(self.runner, case, self.builder.profile)
                made.append(replace(seen, after={}, failure=None))
                if seen.failure and seen.failure.kind == "timeout":
                    break
        return made

    @cached_property
    def _limit_finder(self) -> LimitFinder:
        model = self._model
        heads = None if model is None else (model.q_heads, model.kv_heads)
        return LimitFinder(self.runner, self.builder.profile, heads)

    @cached_property
    def _model(self) -> "Model | None":
        """A sweep has a model, but no selection of cases."""
        return self.selection.model if "selection" in vars(self) else settings_model(self.settings)

    def scope_flags(self, declined: Case) -> str | None:
        """The flags that describe the port, if they explain why it declined. This calls it."""
        return self._limit_finder.flags_for(declined)

    @cached_property
    def _newer_than_outputs(self) -> set[str]:
        """The names of the cases that a directory of outputs is not held to."""
        if not self.runner.traits.recorded:
            return set()
        return newer_than_outputs(self.runner, self.selection.all_sources, self.builder.profile)

    @cached_property
    def sequences(self) -> "SequenceChecker":
        from ropecheck.run.serving.checker import SequenceChecker

        return SequenceChecker(self.runner, self.builder, self._archive, self.scope_flags)

    @cached_property
    def _search_seconds(self) -> float:
        """`--search`, shared among the layer types."""
        searches = sum(
            bool(each.sequence and each.sequence.draw) for each in self.selection.sources
        )
        return (self.settings.search or 0) / max(searches, 1)

    def _reachable(self, case: Case) -> Case:
        """`case`, without the tokens that the port's signature cannot be asked about."""
        if self._model is not None and self._model.length == "configured":
            return case
        tokens = reachable_tokens(case.spec, case.positions, self.runner.traits)
        return case if tokens.all() or not tokens.any() else case.take(tokens)

    def require_reachable(self, case: Case) -> None:
        """For a call that cannot be cut, such as a probe or a part of a sweep."""
        if self._reachable(case) is not case:
            raise Unsupported(
                "the port takes the length from one token's position, and these tokens are part "
                "of a longer call"
            )

    @standard_mode()
    def call(self, source: Source) -> tuple[Case, Observation | CaseResult]:
        """The case, and what the port made of it.

        That is already a result for a case that the port did not take, and for a sequence, whose
        calls are judged as they come.
        """
        _ = self.decoy_calls
        case = source.load()
        if case.name != source.name:
            case = replace(case, name=source.name)
        if source.sequence is not None:
            return case, self.sequences.check(source.sequence, self._search_seconds)
        elements = case.q.size + case.k.size
        if source.name in self._newer_than_outputs:
            reason = "this case is newer than any release that these outputs show; export again"
            result = skipped(case.id, source.name, reason, elements)
            return case, msgspec.structs.replace(result, out_of_scope=True)
        try:
            # The case keeps its id, which shards and baselines know it by, even if it is cut.
            seen = observe(self.runner, self._reachable(case), self.builder.profile, thorough=True)
            return case, self.builder.as_declared(seen)
        except Unsupported as declined:
            result = unmeasured(case.id, source.name, declined, elements)
        return case, msgspec.structs.replace(result, scope_flags=self.scope_flags(case))

    @standard_mode()
    def record(self, source: Source, case: Case, seen: Observation | CaseResult) -> Record:
        """Judge what `call` gave."""
        kept = None
        try:
            verify_stored(case)
        except ReferenceFailure as problem:
            seen = unmeasured(case.id, source.name, problem, case.q.size + case.k.size)
        if isinstance(seen, CaseResult):
            result = seen
        else:
            result = self.builder.result_of(seen, case.id)
            same = result.max_ulp == 0 and result.verdict == "match" and not seen.other_ways
            recomputable = same and self.builder.reference.is_installed
            kept = self._archive.keep(
                seen, lambda: self._reachable(source.load()), recomputable=recomputable
            )
        result = msgspec.structs.replace(
            result,
            description=result.description or case.describe(),
            rerun=self.reruns.of_case(source, result.id),
            group=source.group,
            beyond_budget=source.beyond_budget,
        )
        return Record(result, kept)

    def check(self, source: Source) -> Record:
        return self.record(source, *self.call(source))

    def with_shrunk_sequences(self, results: Sequence[CaseResult]) -> list[CaseResult]:
        """`results`, with a finding and a short rerun command for each sequence that failed."""
        if "sequences" not in vars(self) or not any(
            r.name in self.sequences.failed for r in results
        ):
            return list(results)
        from ropecheck.run.serving.explaining import with_shrunk_sequences

        return with_shrunk_sequences(self, results)

    def port_notes(self) -> list[str]:
        """What was not tested, because of how the port is called."""
        return notes_on(self.runner.traits, self.declared_settings.op)

    def conclude(
        self,
        results: Sequence[CaseResult],
        evidence: Sequence[Record],
        notes: Sequence[str],
        **fields: Any,
    ) -> Run:
        """As `RunBuilder.conclude`, with what a run says of its port."""
        traits = self.runner.traits
        newer = len(self._newer_than_outputs) if "selection" in vars(self) else 0
        # A later case may have shown a tighter limit, and the flags must work together.
        results = [
            msgspec.structs.replace(result, scope_flags=self._limit_finder.flags)
            if result.scope_flags
            else result
            for result in results
        ]
        return self.builder.conclude(
            results,
            evidence,
            notes=[*notes, *self.port_notes()],
            port=port_name(self.settings.port),
            dtype=self.settings.case_dtype,
            tables=traits.tables,
            conventions=traits.conventions,
            scope=tuple(scope_phrases(self.declared_settings, self._model, traits, newer)),
            **fields,
        )

    def conclude_cases(self, results: Sequence[CaseResult], evidence: Sequence[Record]) -> Run:
        """`conclude`, for cases of the selection."""
        selection = self.selection
        if "sequences" in vars(self):
            evidence = [*evidence, *self.sequences.evidence]
        warnings = tuple(selection.model.warnings) if selection.model else ()
        return self.conclude(
            results,
            evidence,
            selection.notes,
            shard=selection.shard,
            warnings=warnings,
            rerun=self.reruns.of_whole_run(),
        )
