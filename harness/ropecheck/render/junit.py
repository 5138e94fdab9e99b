"""A report as JUnit XML, in the form that the schema of Jenkins' xUnit plugin (junit-10) allows.

One run has a test for each case. A grid has a suite for each port, and a test for each cell.
"""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ropecheck.render import grid
from ropecheck.render.changes import change_rows, sentence
from ropecheck.render.plain import case_text, run_text, verdict_lines
from ropecheck.render.rows import Row, rows_of
from ropecheck.render.summary import breach, gap, headline, unchecked, words
from ropecheck.render.text import printable
from ropecheck.results import Cell, Report, Run

_TOTALS = {"tests": ".//testcase", "failures": ".//failure", "errors": ".//error"}


def render_junit(report: Report) -> str:
    """Unless the outcome is PASS, at least one test has a failure or an error."""
    root = Element("testsuites", name="ropecheck", time=f"{report.seconds:.3f}")
    if report.is_matrix:
        _add_grid(root, report)
        message = grid.grid_headline(report)
    else:
        _add_run(root, report.run)
        message = headline(report.run)
    if not report.passed and not root.findall(".//failure") + root.findall(".//error"):
        suite = root[0] if len(root) else _child(root, "testsuite", name="ropecheck matrix")
        test = _test(suite, report.command, f"the {report.command} as a whole")
        tag = "error" if report.outcome == "ERROR" else "failure"
        _child(
            test,
            tag,
            f"{report.outcome} {printable(message)}",
            type=report.outcome.lower(),
            message=message,
        )
    for element in (root, *root):
        for attribute, path in _TOTALS.items():
            element.set(attribute, str(len(element.findall(path))))
    for suite in root:
        suite.set("skipped", str(len(suite.findall(".//skipped"))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _child(parent: Element, tag: str, text: str | None = None, **attributes: str) -> Element:
    """XML cannot hold most control characters, even escaped. `text` must be printable already."""
    child = SubElement(parent, tag, {key: printable(value) for key, value in attributes.items()})
    child.text = text
    return child


def _test(suite: Element, group: str, name: str) -> Element:
    return _child(suite, "testcase", classname=f"ropecheck.{group}", name=name)


def _add_run(root: Element, run: Run) -> None:
    title = f"ropecheck {run.command}"
    title += f" (shard {run.shard.index}/{run.shard.count})" if run.shard else ""
    suite = _child(root, "testsuite", name=title, timestamp=run.started, time=f"{run.seconds:.3f}")
    properties = _child(suite, "properties")
    facts = {
        "outcome": run.outcome,
        words(run).label: run.port,
        "reference": run.reference,
        "contract": str(run.contract),
        "model": run.model,
        "commit": run.commit and run.commit + "-dirty" * run.dirty,
        "branch": run.branch,
        "scope": ", ".join(run.scope),
        "unchecked": unchecked(run),
        "baseline": run.comparison and run.comparison.baseline,
    }
    for name, value in facts.items():
        if value:
            _child(properties, "property", name=name, value=value)
    for row in rows_of(run):
        _add_case(_test(suite, run.command, row.case.name), row, run)
    for name, (change, *_) in change_rows(run):
        if change.kind == "missing":
            test = _test(suite, run.command, f"{name} (missing)")
            _child(test, "failure", type="missing", message=sentence(change, run.contract.unit))
    notes = run.comparison.notes if run.comparison else ()
    _child(suite, "system-out", "\n".join([*verdict_lines(run), *map(printable, notes)]))


def _add_case(test: Element, row: Row, run: Run) -> None:
    case = row.case
    if case.failed:
        tag = "failure" if case.status == "fail" else "error"
        kind = "reference" if case.blame == "reference" else case.verdict or "reference"
        _child(test, tag, case_text(case, run), type=kind, message=breach(case, run.contract))
    elif row.regression:
        message = sentence(row.regression, run.contract.unit)
        text = f"{printable(message)}\n{case_text(case, run)}"
        _child(test, "failure", text, type=row.regression.kind, message=message)
    elif run.complete and case.incomplete:
        advice = f"; if that is intended, add {case.scope_flags}" if case.scope_flags else ""
        _child(test, "failure", type="incomplete", message=gap(case) + advice)
    elif case.status == "xfail":
        _child(test, "skipped", message=f"known failure: {case.known_failure}")
    elif case.status == "skip":
        _child(test, "skipped", message=case.reason or "")
    if case.measured and case.unchecked:
        _child(test, "system-out", gap(case))


def _add_grid(root: Element, report: Report) -> None:
    keys = [*(cell.key for cell in report.cells), *report.missing]
    suites = {
        port: _child(root, "testsuite", name=port, timestamp=report.started)
        for port in dict.fromkeys(key.port for key in keys)
    }
    for cell in report.cells:
        name = grid.model_label(report, cell.key)
        _add_cell(_test(suites[cell.port], f"matrix.{cell.port}", name), cell)
    for key in report.missing:
        name = f"{grid.model_label(report, key)} (missing)"
        test = _test(suites[key.port], f"matrix.{key.port}", name)
        _child(test, "failure", type="missing", message="it is in the baseline, but not here")


def _add_cell(test: Element, cell: Cell) -> None:
    test.set("time", f"{cell.run.seconds:.3f}")
    state, message = grid.state(cell), " ".join(grid.explanation(cell))
    if state in ("xfail", "skip"):
        _child(test, "skipped", message=message)
    elif state != "pass":
        tag = "error" if state == "error" else "failure"
        kind = cell.verdict if state == "fail" and cell.verdict else state
        text = f"{printable(cell.rerun)}\n\n{run_text(cell.run)}".lstrip()
        _child(test, tag, text, type=kind, message=message)
