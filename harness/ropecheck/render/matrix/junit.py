"""A matrix as JUnit XML: a suite for each port, and in it a test for each cell."""

from xml.etree.ElementTree import Element, indent, tostring

from ropecheck.render.junit import child
from ropecheck.render.matrix import words
from ropecheck.render.plain import run_text
from ropecheck.render.text import printable
from ropecheck.results import Cell, Report

_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error"}


def render_junit(matrix: Report) -> str:
    """A matrix that did not pass always has a failure or an error."""
    root = Element("testsuites", name="ropecheck matrix", time=f"{matrix.seconds:.3f}")
    suites: dict[str, Element] = {}

    def add_test(port: str, name: str) -> Element:
        if port not in suites:
            suites[port] = child(root, "testsuite", name=port, timestamp=matrix.started)
        return child(suites[port], "testcase", classname=f"ropecheck.matrix.{port}", name=name)

    for cell in matrix.cells:
        _add_outcome(add_test(cell.port, words.model_label(matrix, cell.model, cell.dtype)), cell)
    for model, dtype, port in matrix.missing:
        test = add_test(port, f"{words.model_label(matrix, model, dtype)} (missing)")
        child(test, "failure", type="missing", message="it is in the baseline, and not here")
    if not matrix.passed and not root.findall(".//failure") + root.findall(".//error"):
        test = add_test(matrix.ports[0], "the matrix as a whole")
        child(test, "error", type="matrix", message=words.headline(matrix))
    for element in (root, *suites.values()):
        for attribute, tag in _TOTALS.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    for suite in suites.values():
        suite.set("skipped", str(len(suite.findall(".//skipped"))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_outcome(test: Element, cell: Cell) -> None:
    message = " ".join(words.explanation(cell))
    if cell.run is not None:
        test.set("time", f"{cell.run.seconds:.3f}")
    if cell.failed or cell.status == "error":
        tag = "failure" if cell.failed else "error"
        problem = child(test, tag, type=cell.verdict or cell.status, message=message)
        details = run_text(cell.run) if cell.run else printable(message)
        problem.text = f"{printable(cell.rerun)}\n\n{details}"
    elif cell.status != "pass":
        child(test, "skipped", message=message)
