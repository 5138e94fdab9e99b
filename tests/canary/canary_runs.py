"""Running a canary's audit, and reading its result."""

from ropecheck.canary.driver import run_canary_audit
from ropecheck.options.settings import Settings


def audit(directory, source, max_position=1100, **settings):
    chosen = Settings(contract="rounding", max_position=max_position, **settings)
    target, engine = (None, source) if callable(source) else (source, None)
    return run_canary_audit(directory, target, engine, chosen)


def named(run):
    return {finding.id for case in run.cases for finding in case.findings}


def reasons(run):
    return " ".join(case.reason or "" for case in run.cases if case.status == "skip")
