"""What can be told from the file alone."""

import re

import msgspec
import numpy as np
import pytest

import rope_ports
from ropecheck.render.html import render_html
from ropecheck.results import Finding


@pytest.mark.integration
def test_a_thousand_failing_cases_stay_under_ten_megabytes(thousand):
    run, trend = thousand
    assert run.counts == {"fail": 1000}
    assert len({case.error_map.cells for case in run.cases}) == 1000
    size = len(render_html(run, trend).encode())
    print(f"{size:,} bytes")
    assert size < 10_000_000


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


def text_of(page, section):
    start = page.index(f'<section id="{section}"')
    return " ".join(re.sub("<[^>]*>", "", page[start : page.index("</section>", start)]).split())


def test_the_gravest_case_is_first_and_the_verdict_links_to_it(check_suite):
    def too_long(q, k, positions, spec):
        q, k = rope_ports.port(q, k, positions, spec)
        gain = np.float32(2 if spec.head_dim == 20 else 1.01)
        return q * gain, k * gain

    run = check_suite(too_long)
    findings = (Finding(id="magnitude", message="scales every pair"),)
    cases = tuple(msgspec.structs.replace(case, findings=findings) for case in run.cases)
    page = render_html(msgspec.structs.replace(run, cases=cases, warnings=("It is odd.",)))
    gravest = next(case for case in cases if case.description.count("20 of 20"))
    assert re.search('<tbody id="([^"]*)"', page)[1] == f"case-{gravest.id}"
    assert f"Finding: The port scales every pair. See {gravest.name}." in text_of(page, "verdict")
    assert text_of(page, "verdict").endswith("Warning about the model: It is odd.")


def test_a_regression_that_healed_says_so(healed):
    text = text_of(render_html(*healed), "trend")
    assert "6 cases got worse, of which 6 recovered. First worse in tuesday (commit 2222" in text
    assert text.count("recovered in wednesday (commit 3333333333 on main, 2026-06-03") == 6
