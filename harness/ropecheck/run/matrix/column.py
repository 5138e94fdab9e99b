"""`Column`: takes one port through its cells, in order and in one worker, as a server would."""

from collections.abc import Iterator, Sequence

import msgspec

from ropecheck.cases.selection import settings_model
from ropecheck.core.errors import InputError
from ropecheck.core.redaction import redacted
from ropecheck.models import DoesNotRotate
from ropecheck.options.command_line import command_line
from ropecheck.options.commands import MATRIX, RUN
from ropecheck.options.model import ModelOptions
from ropecheck.options.settings import Settings
from ropecheck.ports.factory import open_runner
from ropecheck.ports.protocol import Runner
from ropecheck.results import Cell, CellKey, Run
from ropecheck.run.check import check_with
from ropecheck.run.empty_run import empty_run

_CANNOT_RESTART = (
    "This port runs in ropecheck's own process and cannot be restarted, so the failure may need "
    "the models before this one. If the cell's command passes, it does."
)


class Column:
    """`abort` may be called from any thread, and all else from one."""

    def __init__(self, settings: Settings, keys: Sequence[CellKey]) -> None:
        self._settings = settings.replace(cases=(), shard=None, known_failures=())
        self._keys = keys
        self._runner: Runner | None = None
        self._load_error: InputError | None = None
        self._is_aborted = False
        # The cells that the worker has run since it started.
        self._earlier: list[CellKey] = []

    def cells(self) -> Iterator[Cell]:
        try:
            for key in self._keys:
                if self._is_aborted:
                    raise InterruptedError
                yield Cell(**key._asdict(), run=self._run_of(key))
        finally:
            if self._runner is not None:
                self._runner.close()

    def abort(self) -> None:
        self._is_aborted = True
        if self._runner is not None:
            self._runner.abort()

    def _run_of(self, key: CellKey) -> Run:
        dtype = None if key.dtype == "float32" else key.dtype
        settings = self._settings.replace(model=key.model, dtype=dtype)
        try:
            if reason := _why_nothing_rotates(settings):
                return empty_run(settings, notes=(reason,), rerun=command_line(RUN, settings))
            return self._check(key, settings, self._open_runner())
        except InterruptedError:
            raise
        except Exception as problem:  # One bad cell never stops the rest.
            is_expected = isinstance(problem, InputError | OSError)
            error = str(problem) if is_expected else f"ropecheck itself failed: {problem!r}"
            return empty_run(settings, error=error, rerun=command_line(RUN, settings))

    def _open_runner(self) -> Runner:
        """A port that cannot be loaded is tried once."""
        if self._load_error is not None:
            raise InputError(str(self._load_error))
        try:
            self._runner = self._runner or open_runner(self._settings)
            _ = self._runner.traits
        except InputError as error:
            self._load_error = error
            raise
        return self._runner

    def _check(self, key: CellKey, settings: Settings, runner: Runner) -> Run:
        """A failure is repeated in a fresh worker, to tell whether it needs the earlier cells."""
        earlier, self._earlier = self._earlier, [*self._earlier, key]
        if not earlier:
            return check_with(settings, runner)
        after_others = check_with(settings.replace(diagnose=False), runner)
        if not any(case.failed for case in after_others.cases):
            return after_others
        is_fresh = runner.restart()
        if is_fresh:
            self._earlier = [key]
        alone = check_with(settings, runner)
        fails_alone = {case.name for case in alone.cases if case.failed}
        if any(case.failed and case.name not in fails_alone for case in after_others.cases):
            return self._with_earlier_cells(alone, after_others, [*earlier, key])
        return alone if is_fresh else alone.replace(notes=(*alone.notes, _CANNOT_RESTART))

    def _with_earlier_cells(self, alone: Run, after_others: Run, keys: Sequence[CellKey]) -> Run:
        """`alone`, with the failures that happen only after the other cells of `keys`."""
        from ropecheck.diagnose.findings.calls import HISTORY

        options = ModelOptions.options
        words = [
            word
            for name in ("model", "dtype")
            for value in dict.fromkeys(getattr(key, name) for key in keys)
            for word in options[name].words(value)
        ]
        rerun = command_line(MATRIX, self._settings.replace(model=None, dtype=None), *words)
        found = HISTORY.finding(
            "fails on this model after it has run other models, and passes when it runs this one "
            "again",
            "Look for a cache that outlives a model, and whose key omits part of the rotation, "
            "such as its scaling.",
        )
        cases = {case.name: case for case in alone.cases}
        for case in after_others.cases:
            if case.failed and not (case.name in cases and cases[case.name].failed):
                cases[case.name] = msgspec.structs.replace(case, rerun=rerun, findings=(found,))
        return redacted(alone.replace(cases=tuple(cases.values()), rerun=rerun, advice=None))


def _why_nothing_rotates(settings: Settings) -> str | None:
    """Among many models, one that has no rotation or lacks the part is no mistake."""
    try:
        settings_model(settings)
    except DoesNotRotate as reason:
        return str(reason)
    except InputError:
        if settings.part is None:
            raise
        whole = settings_model(Settings(model=settings.model, pairing=settings.pairing))
        if whole is None or settings.part in whole.parts:
            raise
        return f"{settings.model}: it has no {settings.part} part that rotates"
    return None
