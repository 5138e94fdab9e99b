"""Users' text stays text: in elements, attributes, the packed data and plotly's labels."""

import msgspec
import pytest

from ropecheck.results import Run, Trend

pytestmark = pytest.mark.integration

MARKUP = "</script><!--\"'><img src=x id=injected>{{ 7*7 }}%{x}<a href='#'>&lt;<b>é</b>"
FREE_TEXT = {
    *("id", "name", "reason", "description", "known_failure", "rerun", "message", "fix"),
    *("decimal", "hex", "exact", "port", "reference", "model", "cpu", "flags"),
    *("baseline", "label", "notes", "warnings", "conventions", "commit", "branch"),
}


def marked_up(value, key=None):
    """`value`, as JSON, with markup at the end of every free text in it."""
    if isinstance(value, dict):
        return {key: marked_up(each, key) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [marked_up(each, key) for each in value]
    return value + MARKUP if isinstance(value, str) and key in FREE_TEXT else value


@pytest.fixture
def page(visit, regressed, trending):
    remarks = dict.fromkeys(("notes", "warnings", "conventions"), ("text",))
    run = msgspec.structs.replace(regressed, model="model", commit="1", **remarks)
    return visit(
        msgspec.convert(marked_up(msgspec.to_builtins(run)), Run),
        msgspec.convert(marked_up(msgspec.to_builtins(trending[1])), Trend),
    )


def test_markup_is_shown_and_not_obeyed(page, open_case):
    for name in ("wrong-theta", "raises", "excused"):
        assert (
            open_case(page, name + MARKUP).locator(".command code").text_content().endswith(MARKUP)
        )
    for place in ("header", "#verdict", "#baseline", "#trend", "#environment", ".worst"):
        assert MARKUP in page.locator(place).first.inner_text()
    assert MARKUP in page.title()
    assert page.locator("#injected, img, b, a[href='#']").count() == 0


def test_a_link_works_whatever_the_id(page):
    page.locator("#verdict a").click()
    page.locator(".panel").wait_for()
    assert page.locator("[aria-expanded=true]").text_content() == "wrong-theta" + MARKUP


@pytest.mark.parametrize("kind", ["statuses", "largest"])
def test_chart_labels_and_hover_text_are_text(page, kind):
    chart = page.locator(f"[data-chart={kind}][data-drawn]")
    assert chart.locator(".xtick text").first.text_content().startswith("…" + MARKUP[-17:])
    chart.locator(".cartesianlayer .point").first.hover(force=True)
    assert MARKUP in chart.locator(".hovertext").text_content()
    chart.locator("summary").click()
    assert chart.locator("td").first.text_content().startswith("monday" + MARKUP)


def test_a_layer_type_in_a_sweeps_legend_is_text(visit, passing):
    cases = tuple(
        msgspec.structs.replace(passing.cases[0], series=layer)
        for layer in ("<b>x</b>&amp;", "plain")
    )
    page = visit(msgspec.structs.replace(passing, command="sweep", cases=cases))
    legend = page.locator("[data-chart=sweep][data-drawn] .legendtext")
    assert legend.first.text_content() == "<b>x</b>&amp;"
