"""`Session`: one port, taken through the settings' cases one at a time."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import msgspec

from ropecheck.cases.case import Case, Source
from ropecheck.cases.observation import Observation
from ropecheck.cases.probe import Probe
from ropecheck.cases.selection import Selection, select_cases
from ropecheck.core.errors import Unsupported
from ropecheck.core.float_mode import standard_mode
from ropecheck.core.port_target import port_name
from ropecheck.options.settings import Settings
from ropecheck.ports.call.given_tables import call_for, notes_on
from ropecheck.ports.factory import open_runner
from ropecheck.ports.observe import observe, probe_of
from ropecheck.ports.protocol import Runner
from ropecheck.results import CaseResult, Run
from ropecheck.run.archive import Archive
from ropecheck.run.builder import Record, RunBuilder
from ropecheck.run.case_results import unmeasured
from ropecheck.run.decoys import decoys
from ropecheck.run.references import ReferenceFailure, verify_stored
from ropecheck.run.rerun import Reruns

# The traits that decide which cases a port gets, unless a flag says otherwise.
_TRAITS_OF_CASES = ("heads", "op", "norm", "query_scale")


class Session:
    """`call` must be used in order, from one thread; `record` from any."""

    def __init__(
        self, settings: Settings, runner: Runner | None = None, *, poison: bool = True
    ) -> None:
        """A `runner` that is given is left open. `poison` is for one that is opened here."""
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
        selection = select_cases(self.settings)
        declared = self.declared_settings
        return selection if declared == self.settings else select_cases(declared)

    @cached_property
    def reruns(self) -> Reruns:
        return Reruns(self.settings, self.selection.names)

    @property
    def probe(self) -> Probe | None:
        return probe_of(self.runner, self.builder.profile, self.settings.max_tokens)

    @cached_property
    def decoy_calls(self) -> list[Observation]:
        """Their inputs alone. They are made when this is first read, before any case."""
        selection, traits = self.selection, self.runner.traits
        if selection.model is None or not selection.sources or traits.recorded or traits.tables:
            return []
        like = selection.sources[0].load()
        made = []
        for case in decoys(like):
            with suppress(Unsupported):
                seen = observe(self.runner, case, self.builder.profile)
                made.append(replace(seen, after={}, failure=None))
                if seen.failure and seen.failure.kind == "timeout":
                    break
        return made

    @cached_property
    def _predates_added_cases(self) -> bool:
        """Whether the port is a directory with outputs for none of the cases that were added."""
        traits, profile = self.runner.traits, self.builder.profile
        return traits.recorded and not any(
            self.runner.has_output(call_for(source.load(), traits, profile, name=source.name))
            for source in self.selection.sources
            if source.added
        )

    @standard_mode()
    def call(self, source: Source) -> tuple[Case, Observation | Unsupported]:
        _ = self.decoy_calls
        case = source.load()
        if case.name != source.name:
            case = replace(case, name=source.name)
        if source.added and self._predates_added_cases:
            return case, Unsupported("these outputs were made before ropecheck had this case")
        try:
            return case, observe(self.runner, case, self.builder.profile, thorough=True)
        except Unsupported as declined:
            return case, declined

    @standard_mode()
    def record(self, source: Source, case: Case, seen: Observation | Unsupported) -> Record:
        """Judge what `call` gave."""
        kept = None
        try:
            verify_stored(case)
            if isinstance(seen, Unsupported):
                raise seen
        except (Unsupported, ReferenceFailure) as problem:
            result = unmeasured(case.id, source.name, problem, case.q.size + case.k.size)
        else:
            result = self.builder.result_of(seen, case.id)
            same = result.max_ulp == 0 and result.verdict == "match" and not seen.other_ways
            recomputable = same and self.builder.reference.is_installed
            kept = self._archive.keep(seen, source.load, recomputable=recomputable)
        result = msgspec.structs.replace(
            result,
            description=case.describe(),
            rerun=self.reruns.of_case(source, case.id),
            group=source.group,
            beyond_budget=source.beyond_budget,
        )
        return Record(result, kept)

    def check(self, source: Source) -> Record:
        return self.record(source, *self.call(source))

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
        return self.builder.conclude(
            results,
            evidence,
            notes=[*notes, *self.port_notes()],
            port=port_name(self.settings.port),
            dtype=self.settings.case_dtype,
            tables=traits.tables,
            conventions=traits.conventions,
            **fields,
        )

    def conclude_cases(self, results: Sequence[CaseResult], evidence: Sequence[Record]) -> Run:
        """`conclude`, for cases of the selection."""
        selection = self.selection
        warnings = tuple(selection.model.warnings) if selection.model else ()
        return self.conclude(
            results,
            evidence,
            selection.notes,
            shard=selection.shard,
            warnings=warnings,
            rerun=self.reruns.of_whole_run(),
        )
