"""A run as JUnit XML, in the form that the schema of Jenkins' xUnit plugin (junit-10) allows."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ropecheck.render.changes import sentence
from ropecheck.render.plain import case_text, verdict_lines
from ropecheck.render.rows import rows_of
from ropecheck.render.summary import breach, gap, headline, unchecked, words
from ropecheck.render.text import printable
from ropecheck.results import CaseResult, Run


def render_junit(run: Run) -> str:
    """A test for each case. A run that did not pass always has a failure or an error."""
    title = f"ropecheck {run.command}"
    title += f" (shard {run.shard.index}/{run.shard.count})" if run.shard else ""
    root = Element("testsuites", name="ropecheck")
    suite = child(root, "testsuite", name=title, timestamp=run.started)
    properties = child(suite, "properties")
    facts = {
        words(run).label: run.port,
        "reference": run.reference,
        "contract": str(run.contract),
        "model": run.model,
        "commit": run.commit,
        "branch": run.branch,
        "unchecked": unchecked(run) or None,
        "baseline": run.comparison.baseline if run.comparison else None,
    }
    for name, value in facts.items():
        if value is not None:
            child(properties, "property", name=name, value=value)
    _add_tests(suite, run)
    notes = run.comparison.notes if run.comparison else ()
    child(suite, "system-out").text = "\n".join([*verdict_lines(run), *map(printable, notes)])
    totals = {"tests": "testcase", "failures": "testcase/failure", "errors": "testcase/error"}
    for element in (root, suite):
        element.set("time", f"{run.seconds:.3f}")
        for attribute, path in totals.items():
            element.set(attribute, str(len(suite.findall(path))))
    suite.set("skipped", str(len(suite.findall("testcase/skipped"))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def child(parent: Element, tag: str, **attributes: str) -> Element:
    """XML cannot hold most control characters, even escaped."""
    return SubElement(parent, tag, {key: printable(value) for key, value in attributes.items()})


def _add_tests(suite: Element, run: Run) -> None:
    def add_test(name: str) -> Element:
        return child(suite, "testcase", classname=f"ropecheck.{run.command}", name=name)

    changes = run.comparison.changes if run.comparison else ()
    for row in rows_of(run):
        case, change = row.case, row.regression
        test = add_test(case.name)
        if change and not case.failed:
            message = sentence(change, run.contract.unit)
            failure = child(test, "failure", type=change.kind, message=message)
            failure.text = f"{printable(message)}\n{case_text(case, run)}"
        else:
            _add_outcome(test, case, run)
    for change in changes:
        if change.kind == "missing":
            message = sentence(change, run.contract.unit)
            child(add_test(f"{change.name} (missing)"), "failure", type="missing", message=message)
    if run.exit_status and not suite.findall("testcase/failure") + suite.findall("testcase/error"):
        whole = child(add_test("the run as a whole"), "failure", type="run", message=headline(run))
        whole.text = "\n".join(verdict_lines(run))


def _add_outcome(test: Element, case: CaseResult, run: Run) -> None:
    if case.failed:
        tag = "failure" if case.status == "fail" else "error"
        message = breach(case, run.contract)
        problem = child(test, tag, type=_kind_of_failure(case), message=message)
        problem.text = case_text(case, run)
    elif run.complete and case.incomplete:
        child(test, "failure", type="incomplete", message=gap(case))
    elif case.status == "xfail":
        child(test, "skipped", message=f"known failure: {case.known_failure}")
    elif case.status == "skip":
        child(test, "skipped", message=case.reason or "")
    if remarks := _remarks(case, run):
        child(test, "system-out").text = "\n".join(remarks)


def _kind_of_failure(case: CaseResult) -> str:
    return "reference" if case.blame == "reference" else case.verdict or "reference"


def _remarks(case: CaseResult, run: Run) -> list[str]:
    """What a test that does not fail must still say."""
    remarks = [case_text(case, run)] if case.passes_with_fault else []
    if case.measured and case.unchecked:
        remarks.append(gap(case))
    return remarks
