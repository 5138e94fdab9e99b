"""Real runs to report on, and a browser that fails a test on any error or request."""

import shutil

import msgspec
import numpy as np
import pytest

import rope_ports
import ropecheck
from ropecheck.options.gate import GateOptions
from ropecheck.render.html import render_html
from ropecheck.results import Cell, Finding, Report
from ropecheck.results.gate.baseline import with_baseline
from ropecheck.results.trend import trend_of
from ropecheck.run.sweep import sweep_model

# A case's width tells `moody_port` what to do with it.
SUITE = """
[defaults]
positions = [0, 1, 2, 100, 4096, 131071]
""" + "".join(
    f'[[case]]\nname = "{name}"\nhead_dim = {width}\n'
    for name, width in {
        "exact-2": 8,
        "exact-10": 10,
        "nudged": 12,
        "wrong-theta": 64,
        "poisoned": 16,
        "raises": 20,
        "declined": 24,
        "excused": 28,
    }.items()
)

THOUSAND = f"""
[defaults]
head_dim = 128
positions = {[index**3 for index in range(1, 33)]}
q_heads = 1
kv_heads = 1
""" + "".join(
    f'[[case]]\nname = "a-wide-head-with-theta-{theta}"\ntheta = {theta}\n'
    for theta in range(10_000, 1_010_000, 1000)
)


def wrong_theta(q, k, positions, spec):
    return rope_ports.port(q, k, positions, spec.replace(theta=spec.theta * 1.001))


def moody_port(q, k, positions, spec):
    if spec.head_dim == 20:
        raise ValueError("out of shared memory")
    if spec.head_dim == 24:
        raise ropecheck.Unsupported("only powers of two")
    if spec.head_dim in (28, 64):
        return wrong_theta(q, k, positions, spec)
    q, k = rope_ports.port(q, k, positions, spec)
    if spec.head_dim == 12:
        q.view(np.int32)[3, 0, 2] += 3
    if spec.head_dim == 16:
        q[4, 0, 5] = np.nan
    return q, k


def trend_by_day(days):
    """Runs of one port, a day apart. The commit of day 3 is 3333…"""

    def on_day(day, run):
        started, commit = f"2026-06-{day:02}T08:00:00+00:00", f"{day:x}" * 40
        return Report.of(
            run.replace(port="kernel.py", started=started, commit=commit, branch="main")
        )

    reports = [(label, on_day(day, run)) for day, (label, run) in enumerate(days.items(), 1)]
    return trend_of(reports, GateOptions())


def compared(run, baseline):
    return with_baseline(run, baseline, "main.json", GateOptions())


@pytest.fixture(scope="session")
def check_suite(tmp_path_factory):
    def check(port, suite=SUITE, **settings):
        path = tmp_path_factory.mktemp("suite") / "suite.toml"
        path.write_text(suite)
        run = ropecheck.check(port, path, diagnose=False, **settings)
        # No name leads to a port of this file once pytest has loaded another conftest.py.
        cases = (msgspec.structs.replace(c, rerun=f"ropecheck run -k {c.name}") for c in run.cases)
        return run.replace(cases=tuple(cases), dirty=False)

    return check


@pytest.fixture(scope="session")
def passing(check_suite):
    return check_suite(rope_ports.port)


@pytest.fixture(scope="session")
def mixed(check_suite):
    """A run with every status, and a finding on `wrong-theta`."""
    run = check_suite(moody_port, known_failures=(ropecheck.KnownFailure("excused", "old kernel"),))
    findings = (Finding(id="theta", message="uses theta 10010", fix="read it from the config"),)
    cases = tuple(
        msgspec.structs.replace(case, findings=findings) if case.name == "wrong-theta" else case
        for case in run.cases
    )
    return msgspec.structs.replace(run, cases=cases)


@pytest.fixture(scope="session")
def regressed(mixed, check_suite):
    """`mixed` against a baseline that passed, and had one more case."""
    larger = SUITE + '[[case]]\nname = "dropped"\nhead_dim = 32\n'
    return compared(mixed, check_suite(rope_ports.port, larger))


@pytest.fixture(scope="session")
def trending(passing, mixed):
    """(run, trend): all is well until Wednesday."""
    days = {"monday": passing, "tuesday": passing, "wednesday": mixed, "thursday": mixed}
    return trend_by_day(days)


@pytest.fixture(scope="session")
def healed(passing, mixed):
    return trend_by_day({"monday": passing, "tuesday": mixed, "wednesday": passing})


@pytest.fixture(scope="session")
def relapsed(passing, mixed):
    """Tuesday's uncommitted edits were worse, Wednesday was right, and Thursday is worse again."""
    edited = mixed.replace(dirty=True)
    return trend_by_day(
        {"monday": passing, "tuesday": edited, "wednesday": passing, "thursday": mixed}
    )


@pytest.fixture(scope="session")
def matrix(passing, mixed):
    """Three models on one port: one passes, one fails, and one could not be read."""
    runs = {
        "right": passing,
        "<img src=x>": mixed.replace(rerun="ropecheck run --model wrong"),
        "unread": passing.replace(cases=(), error="config.json is not JSON"),
    }
    cells = [
        Cell(model=model, port="kernel.py", dtype="float32", run=run.replace(model=model))
        for model, run in runs.items()
    ]
    axes = {"models": tuple(runs), "ports": ("kernel.py",), "dtypes": ("float32",)}
    return Report(command="matrix", started=passing.started, seconds=1, cells=tuple(cells), **axes)


@pytest.fixture(scope="session")
def audited(mixed):
    """An audit of 48 layers, in which every sixth is wrong."""
    right, wrong = mixed.cases[0], mixed.cases[3]
    cases = [
        msgspec.structs.replace(
            wrong if layer % 6 == 5 else right,
            id=f"{layer:012}",
            name=f"layer {layer}",
            layer=layer,
        )
        for layer in range(48)
    ]
    return mixed.replace(command="audit", cases=tuple(cases))


@pytest.fixture(scope="session")
def short_table():
    """A sweep of a model with two layer types, by a port that raises from position 5000 on."""

    def port(q, k, positions, spec):
        if positions.max() >= 5000:
            raise ValueError("the table is too short")
        return rope_ports.port(q, k, positions, spec)

    return sweep_model("gemma-3-27b", port, max_position=8192)


@pytest.fixture(scope="session")
def thousand(check_suite):
    """(run, trend) at their largest: 1000 cases, each failing, diagnosed, and worse than before."""
    run = check_suite(wrong_theta, THOUSAND)
    cases = tuple(
        msgspec.structs.replace(
            case, findings=(Finding(id="theta", message=f"{case.id} {case.description}"),)
        )
        for case in run.cases
    )
    good = check_suite(rope_ports.port, THOUSAND)
    run = compared(msgspec.structs.replace(run, cases=cases), good)
    return trend_by_day({f"before-{day}": good for day in range(9)} | {"after": run})


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    executable = shutil.which("chromium")
    assert executable, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a run's report. The test fails if a page logs an error or asks for anything."""
    contexts, complaints = [], []

    def visit(run, trend=None, *, anchor="", **options):
        path = tmp_path / f"report-{len(contexts)}.html"
        path.write_text(render_html(run, trend), encoding="utf-8")
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()

        def requested(request):
            if not request.url.startswith((path.as_uri(), "data:")):
                complaints.append(request.url)

        page.on("request", requested)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(path.as_uri() + anchor)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert complaints == []


@pytest.fixture
def open_case():
    """Opens the case of this name, waits for its charts, and returns its rows."""

    def open_case(page, name):
        button = page.locator(".case").get_by_role("button", name=name, exact=True)
        button.click()
        case = button.locator("xpath=ancestor::tbody")
        case.locator(".panel").wait_for()
        for chart in case.locator("[data-chart]").all():
            chart.and_(page.locator("[data-drawn]")).wait_for()
        return case

    return open_case
