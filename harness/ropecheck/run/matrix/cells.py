"""From a run, or from what kept one from being made, to a cell."""

from ropecheck.core.errors import InputError
from ropecheck.models import DoesNotRotate
from ropecheck.render.ranking import troubled
from ropecheck.render.summary import breach, excuses, top_findings, unchecked
from ropecheck.results import Run, Status, Verdict
from ropecheck.run.matrix.plan import Entry
from ropecheck.run.matrix.results import Cell
from ropecheck.run.rerun import command_line, model_flags

_GRAVEST_FIRST: tuple[Verdict, ...] = ("fault", "rounding", "match")


def cell_of_run(entry: Entry, run: Run) -> Cell:
    verdicts = {case.verdict for case in run.cases}
    verdict = next((verdict for verdict in _GRAVEST_FIRST if verdict in verdicts), None)
    known = (case.known_failure for case in run.cases if case.status == "xfail")
    return _blank(entry, _status(run)).replace(
        verdict=verdict,
        findings=tuple(top_findings(run)),
        reason=_reason(run),
        checked=len(run.cases) - run.counts["skip"],
        skipped=run.counts["skip"],
        known_failure=next(known, None),
        run=run,
    )


def cell_of_problem(entry: Entry, problem: Exception) -> Cell:
    if _has_no_rotation(problem):
        return _blank(entry, "skip").replace(reason=str(problem))
    is_expected = isinstance(problem, InputError | OSError)
    reason = str(problem) if is_expected else f"ropecheck itself failed: {problem!r}"
    # A lone surrogate cannot be written to JSON.
    return _blank(entry, "error").replace(reason=reason.encode(errors="replace").decode())


def _has_no_rotation(problem: BaseException | None) -> bool:
    """An error that names its file is raised from the one that says what is wrong."""
    return problem is not None and (
        isinstance(problem, DoesNotRotate) or _has_no_rotation(problem.__cause__)
    )


def _blank(entry: Entry, status: Status) -> Cell:
    settings = entry.settings
    if settings.dtype == "float32":
        settings = settings.replace(dtype=None)
    rerun = command_line(settings, "run", *model_flags(settings))
    return Cell(**entry.place._asdict(), status=status, rerun=rerun)


def _status(run: Run) -> Status:
    match run.shortfall:
        case "reference-in-doubt":
            return "error"
        case "failed" | "incomplete":
            return "fail"
        case _ if run.counts["xfail"]:
            return "xfail"
        case "nothing-checked":
            return "fail" if run.complete else "skip"
    return "pass"


def _reason(run: Run) -> str | None:
    if run.shortfall == "incomplete":
        return f"--complete is given, and {unchecked(run)} went unchecked"
    if failed := [case for case in troubled(run) if case.failed]:
        return f"{failed[0].name}: {breach(failed[0], run.contract)}"
    if run.shortfall == "nothing-checked":
        return next((excuse for excuse, _ in excuses(run).most_common(1)), "it has no case")
    return None
