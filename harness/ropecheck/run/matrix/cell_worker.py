"""`Lane`: fills cells one after another, and keeps a port's worker between them."""

from collections.abc import Iterator

from ropecheck.core.errors import InputError
from ropecheck.models import Model
from ropecheck.options.settings import Settings
from ropecheck.ports.factory import open_runner
from ropecheck.ports.protocol import Runner
from ropecheck.results import Run
from ropecheck.run.check import run_checks
from ropecheck.run.matrix import sharing
from ropecheck.run.matrix.cells import cell_of_problem, cell_of_run
from ropecheck.run.matrix.plan import FEW_TOKENS, Entry, Task
from ropecheck.run.matrix.results import Cell

_KEEPS_STATE = (
    "It failed in a worker that had run other models, and not in a fresh one: "
    "the port keeps something from one model to the next."
)
_UNCONFIRMED = (
    "This port cannot be started afresh, so the models before this one may have caused the failure."
)


class Lane:
    """`abort` may be called from any thread, and all else from one."""

    def __init__(self) -> None:
        self._port: str | None = None
        self._runner: Runner | None = None
        self._refusal: InputError | None = None
        self._is_fresh = True

    def fill(self, task: Task) -> Iterator[Cell]:
        first: tuple[Model, Cell] | None = None
        for entry in task:
            if isinstance(entry.model, InputError):
                yield cell_of_problem(entry, entry.model)
                continue
            try:
                runner = self._runner_for(entry)
                cell = first and self._shared(entry, entry.model, runner, *first)
                cell = cell or self._checked(entry, runner)
            except InterruptedError:
                raise
            except Exception as problem:  # One bad cell never stops the rest.
                cell = cell_of_problem(entry, problem)
            first = first or (entry.model, cell)
            yield cell

    def _runner_for(self, entry: Entry) -> Runner:
        """A port that cannot be loaded is tried once."""
        if entry.place.port != self._port:
            self.close()
            self._port, self._is_fresh = entry.place.port, True
            try:
                self._runner = open_runner(entry.settings)
                _ = self._runner.traits
            except InputError as error:
                self._refusal = error
        if self._refusal is not None or self._runner is None:
            raise self._refusal or InputError(f"port {self._port}: cannot be started")
        return self._runner

    def _run(self, settings: Settings, runner: Runner) -> Run:
        self._is_fresh = False
        return run_checks(settings, runner=runner)

    def _checked(self, entry: Entry, runner: Runner) -> Cell:
        """A failure stands only if it happens in a worker that has run nothing else."""
        settings = entry.settings
        if self._is_fresh:
            return cell_of_run(entry, self._run(settings, runner))
        run = self._run(settings.replace(diagnose=False), runner)
        if not _has_failure(run):
            return cell_of_run(entry, run)
        is_restarted = runner.restart()
        confirmed = self._run(settings, runner)
        cell = cell_of_run(entry, confirmed)
        if not _has_failure(confirmed):
            return cell.replace(notes=(_KEEPS_STATE,))
        return cell if is_restarted else cell.replace(notes=(_UNCONFIRMED,))

    def _shared(
        self, entry: Entry, model: Model, runner: Runner, earlier_model: Model, earlier: Cell
    ) -> Cell | None:
        """The cell, if it can have the results of an earlier model with the same rotation."""
        run = earlier.run
        if run is not None and not sharing.is_copy(model, earlier_model):
            if not sharing.may_share(model, earlier_model, runner.traits):
                return None
            tokens = min(entry.settings.max_tokens or FEW_TOKENS, FEW_TOKENS)
            short = self._run(entry.settings.replace(max_tokens=tokens, diagnose=False), runner)
            run = sharing.with_short_cases(run, short)
        if run is None:
            return None
        cell = cell_of_run(entry, sharing.renamed(run, entry.place.model, model))
        return cell.replace(same_as=earlier.model, notes=earlier.notes)

    def abort(self) -> None:
        if (runner := self._runner) is not None:
            runner.abort()

    def close(self) -> None:
        runner, self._runner, self._refusal, self._port = self._runner, None, None, None
        if runner is not None:
            runner.close()


def _has_failure(run: Run) -> bool:
    """A known failure counts, and so does a fault that a loose contract lets pass."""
    return any(
        case.failed or case.status == "xfail" or case.verdict == "fault" for case in run.cases
    )
