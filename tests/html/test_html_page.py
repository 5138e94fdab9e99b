"""What can be told from the file alone."""

import subprocess
import sys

import msgspec

from ropecheck.render.html import render_html


def test_a_thousand_failing_cases_stay_under_ten_megabytes(thousand):
    run, trend = thousand
    assert run.counts == {"fail": 1000}
    assert len({case.error_map.cells for case in run.cases}) == 1000
    assert len(render_html(run, trend).encode()) < 10_000_000


def test_the_same_run_gives_the_same_file(mixed):
    assert render_html(mixed) == render_html(mixed)


def test_sections_come_in_the_order_of_a_readers_questions(regressed, trending):
    page = render_html(regressed, trending[1])
    names = ("verdict", "baseline", "trend", "cases", "environment")
    places = [page.index(f'<section id="{name}"') for name in names]
    assert places == sorted(places)


def test_a_name_that_is_not_unicode_can_be_written(passing):
    case = msgspec.structs.replace(passing.cases[0], name="caf\udce9\x1b[0m")
    page = render_html(msgspec.structs.replace(passing, cases=(case,))).encode()
    assert rb"caf\udce9\x1b[0m" in page


def test_a_run_without_html_imports_neither_jinja2_nor_plotly():
    command = [sys.executable, "-X", "importtime", "-m", "ropecheck", "run", "-k", "width-2"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "numpy" in imports
    assert "jinja2" not in imports
    assert "plotly" not in imports
