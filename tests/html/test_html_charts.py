"""The charts, in a browser: that they are drawn, and that they show the run's figures."""

import math

import pytest

import rope_ports
from ropecheck.results import UNBOUNDED
from ropecheck.run.sweep import sweep_model

pytestmark = pytest.mark.integration

FAR = '[[case]]\nname = "far"\nhead_dim = 16\npositions = [1, 2, 2000000000]\n'


def plot(root, kind):
    found = root.locator(f"[data-chart={kind}][data-drawn] .plot")
    found.wait_for()
    return found


def traces(chart):
    """What plotly was given, by each trace's name or else its type."""
    given = chart.evaluate("plot => plot.data")
    return {trace.get("name") or trace.get("type"): trace for trace in given}


def line_height(chart):
    return chart.evaluate("plot => plot.layout.shapes[0].y0")


def named(run, name):
    return next(case for case in run.cases if case.name == name)


def test_a_failing_case_has_four_charts_and_its_details(visit, open_case, mixed):
    result = named(mixed, "wrong-theta")
    case = open_case(visit(mixed), result.name)
    assert plot(case, "heatMap").locator(".hm image").bounding_box()["width"] > 200
    assert plot(case, "byPosition").locator(".scatterlayer .point").count() == 6
    assert plot(case, "frequencies").locator(".scatterlayer .point").count() == 2 * 32
    labels = plot(case, "histogram").locator(".bartext").all_text_contents()
    assert labels == [f"{count:,}" for count in result.histogram]
    assert case.locator(".worst tbody tr").count() == len(result.worst)
    text = case.locator(".panel").inner_text()
    for part in (result.worst[0].got.hex, result.findings[0].fix, result.rerun, result.description):
        assert part in text


def test_the_charts_hold_the_figures_of_the_run(visit, open_case, mixed):
    result = named(mixed, "wrong-theta")
    case = open_case(visit(mixed), result.name)
    by_pair = zip(*result.error_map.grid(), strict=True)
    for drawn, due in zip(traces(plot(case, "heatMap"))["heatmap"]["z"], by_pair, strict=True):
        assert [0 if z is None else 10**z for z in drawn] == pytest.approx(due)
    above = traces(plot(case, "byPosition"))["above the limit"]
    assert [10**y for y in above["y"]] == pytest.approx(result.error_map.by_position[1:])
    assert line_height(plot(case, "byPosition")) == pytest.approx(math.log10(4))
    frequencies = traces(plot(case, "frequencies"))
    assert frequencies["expected"]["y"] == list(result.frequencies.expected)
    assert frequencies["recovered"]["y"] == list(result.frequencies.recovered)


def test_an_unbounded_cell_is_marked_where_it_is(visit, open_case, mixed):
    assert UNBOUNDED in named(mixed, "poisoned").error_map.by_position
    case = open_case(visit(mixed), "poisoned")
    cells = traces(plot(case, "heatMap"))
    assert (cells["unbounded"]["x"], cells["unbounded"]["y"]) == ([4], [5])
    assert len(cells["no error"]["x"]) == 6 * 8 - 1
    points = traces(plot(case, "byPosition"))
    limit = line_height(plot(case, "byPosition"))
    assert points["no error"]["y"][0] < limit < points["unbounded"]["y"][0]
    assert points["no error"]["marker"]["symbol"] != points["unbounded"]["marker"]["symbol"]


def test_unchecked_cells_do_not_look_like_good_ones(visit, open_case, check_suite):
    case = open_case(visit(check_suite(rope_ports.port, FAR, contract="budget")), "far")
    cells = traces(plot(case, "heatMap"))
    assert set(cells["unchecked"]["x"]) == {2}
    assert all(cells["heatmap"]["z"][pair][2] is None for pair in cells["unchecked"]["y"])
    case.locator("[data-chart=heatMap] summary").click()
    row = case.locator("[data-chart=heatMap] tbody tr").last
    row.wait_for()
    assert row.get_by_text("unchecked").count() == len(cells["unchecked"]["y"])


def test_a_limit_of_zero_has_a_line_too(visit, open_case, check_suite):
    run = check_suite(rope_ports.port, FAR, contract="ulp:0", reference="f64")
    chart = plot(open_case(visit(run), "far"), "byPosition")
    assert line_height(chart) < min(traces(chart)["above the limit"]["y"])


def test_a_rotation_the_wrong_way_is_not_lost_on_the_logarithmic_axis(
    visit, open_case, check_suite
):
    run = check_suite(lambda q, k, positions, spec: rope_ports.port(q, k, -positions, spec))
    drawn = traces(plot(open_case(visit(run), "exact-2"), "frequencies"))
    assert drawn["recovered, reversed"]["y"] == pytest.approx(drawn["expected"]["y"])


def test_a_sweep_has_one_line_for_each_layer_type(visit):
    def wraps(q, k, positions, spec):
        return rope_ports.port(q, k, positions % 2048, spec)

    run = sweep_model("gemma-3-27b", wraps, max_position=4096, diagnose=False)
    drawn = traces(plot(visit(run), "sweep"))
    lines = {name for name, trace in drawn.items() if trace["mode"] == "lines"}
    assert lines == {"full_attention", "sliding_attention"}
    assert max(drawn["no error"]["x"]) < 2048 == min(drawn["above the limit"]["x"])


def test_a_sweeps_chart_marks_the_segments_that_raised(visit, short_table):
    chart = plot(visit(short_table), "sweep")
    drawn = traces(chart)
    assert drawn["no output"]["x"] == [5000, 5000]
    assert max(drawn["no error"]["y"]) < line_height(chart) < min(drawn["no output"]["y"])


def test_a_sweep_in_which_every_segment_raised_has_a_chart(visit, short_table):
    raised = tuple(case for case in short_table.cases if case.failed)
    assert "no output" in traces(plot(visit(short_table.replace(cases=raised)), "sweep"))


def test_a_trends_charts_tell_the_first_worse_run_from_a_relapse(visit, open_case, relapsed):
    page = visit(*relapsed)
    history = plot(open_case(page, "nudged"), "history")
    for chart in (plot(page, "statuses"), plot(page, "largest"), history):
        lines = chart.evaluate("plot => plot.layout.shapes.map(line => [line.name, line.x0])")
        assert lines[-2:] == [["first worse", 1], ["still worse since", 3]]
        assert (
            "tuesday2222222222-dirty2026-06-02" in chart.locator(".xtick text").all_text_contents()
        )


def test_the_trend_is_drawn_for_the_run_and_for_a_case(visit, open_case, trending):
    page = visit(*trending)
    assert traces(plot(page, "statuses"))["✓ pass"]["y"] == [8, 8, 3, 3]
    assert traces(plot(page, "largest"))["no output"]["x"] == [2, 3]
    case = open_case(page, "nudged")
    assert traces(plot(case, "history"))["within"]["x"] == [2, 3]
    for chart in (plot(page, "statuses"), plot(page, "largest"), plot(case, "history")):
        assert chart.evaluate("plot => plot.layout.shapes.at(-1).x0") == 2
        assert "wednesday33333333332026-06-03" in chart.locator(".xtick text").all_text_contents()
    assert "in wednesday (commit 3333333333 on main" in case.locator(".facts").inner_text()


def test_the_whole_runs_histogram_is_drawn_when_unfolded(visit, mixed):
    page = visit(mixed)
    page.get_by_text("ULP histogram of the whole run").click()
    assert traces(plot(page, "histogram"))["bar"]["x"][0] == mixed.histogram[0]


def test_the_theme_follows_the_system_and_the_button(visit, open_case, mixed):
    page = visit(mixed, color_scheme="dark")
    chart = plot(open_case(page, "wrong-theta"), "heatMap")

    def card():
        return page.locator("#verdict").evaluate("card => getComputedStyle(card).backgroundColor")

    assert chart.evaluate("plot => plot.layout.paper_bgcolor") == card() != "rgb(255, 255, 255)"
    page.get_by_role("button", name="Dark", pressed=True).click()
    assert card() == "rgb(255, 255, 255)"
    chart.locator("svg[style*='rgb(255, 255, 255)']").wait_for()
    page.reload()
    page.get_by_role("button", name="Dark", pressed=False).wait_for()
    assert card() == "rgb(255, 255, 255)"


def test_nothing_is_wider_than_a_phone(visit, open_case, regressed, trending):
    page = visit(regressed, trending[1], viewport={"width": 360, "height": 740})
    chart = plot(open_case(page, "wrong-theta"), "heatMap")
    assert 250 < chart.locator("svg").first.bounding_box()["width"] < 360
    assert page.evaluate("document.documentElement.scrollWidth") == 360
