"""The page's main uses, in Firefox. Playwright drives only its own build, hence Marionette."""

import shutil

import pytest

from ropecheck.render.html import render_html
from ropecheck.render.summary import headline

pytestmark = pytest.mark.integration

CSS = "css selector"
PATIENCE_SECONDS = 60


class Page:
    def __init__(self, browser):
        self.browser = browser

    def find(self, selector):
        """Waits for it to appear."""
        return self.browser.find_element(CSS, selector)

    def evaluate(self, expression):
        return self.browser.execute_script(f"return {expression}", sandbox=None)

    def names(self):
        buttons = "[...document.querySelectorAll('.case button')]"
        return self.evaluate(f"{buttons}.filter(b => b.checkVisibility()).map(b => b.textContent)")


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    from marionette_driver.marionette import Marionette

    executable = shutil.which("firefox-esr") or shutil.which("firefox")
    assert executable, "these tests need firefox-esr or firefox on PATH"
    log = tmp_path_factory.mktemp("firefox") / "gecko.log"
    browser = Marionette(bin=executable, app="fxdesktop", headless=True, port=0, gecko_log=str(log))
    try:
        browser.start_session()
        browser.timeout.implicit = PATIENCE_SECONDS
        yield browser
    finally:
        browser.cleanup()


@pytest.fixture
def page(firefox, tmp_path, regressed, trending):
    """A report with every section. The test fails if the page had to say that it is in trouble."""
    path = tmp_path / "report.html"
    path.write_text(render_html(regressed, trending[1]), encoding="utf-8")
    firefox.set_window_rect(width=1200, height=900)
    firefox.navigate(path.as_uri())
    page = Page(firefox)
    page.find("[data-chart=largest][data-drawn]")
    yield page
    assert page.find("#trouble").get_property("textContent") == ""


def test_the_verdict_leads_to_a_case_with_all_its_charts(page, regressed):
    case = next(case for case in regressed.cases if case.findings)
    assert headline(regressed) in page.find("h1").text
    page.find("#verdict a").click()
    for kind in ("heatMap", "byPosition", "frequencies", "histogram", "history"):
        assert page.find(f"#case-{case.id} [data-chart={kind}][data-drawn] svg").rect["width"] > 200
    assert page.find(".panel .hm image").rect["width"] > 200
    assert page.find(".panel .command code").text == case.rerun
    page.find(".panel [data-chart=histogram] summary").click()
    assert page.find(".panel .numbers td + td").text == f"{case.histogram[0]:,}"


def test_the_table_sorts_and_filters(page):
    assert page.names()[:3] == ["wrong-theta", "poisoned", "raises"]
    page.find("#table thead th:nth-child(2) button").click()
    assert page.names()[:3] == ["declined", "exact-2", "exact-10"]
    page.find("#filter").send_keys("worse")
    assert page.names() == ["declined", "nudged"]
    page.find("#changes [value=worse]").click()
    assert page.names() == []


def test_the_theme_outlasts_a_reload(page):
    def background():
        return page.find("#verdict").value_of_css_property("background-color")

    at_first = background()
    page.find("#theme").click()
    chosen = background()
    page.browser.refresh()
    page.find(".live")
    assert background() == chosen != at_first


def test_nothing_is_wider_than_a_narrow_window(page):
    page.browser.set_window_rect(width=500, height=800)
    page.browser.refresh()
    page.find(".case button").click()
    page.find(".panel [data-drawn]")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth && innerWidth <= 500")
    before, after = (page.find(f"#baseline td:nth-child({n})").rect for n in (2, 3))
    assert before["y"] + before["height"] <= after["y"] + 1


def test_a_case_inside_a_cell_has_an_address_that_outlasts_a_reload(page, tmp_path, matrix):
    path = tmp_path / "matrix.html"
    path.write_text(render_html(matrix), encoding="utf-8")
    page.browser.navigate(path.as_uri())
    page.find("#grid .fail a").click()
    page.find("#verdict .finding a").click()
    page.browser.refresh()
    assert page.find(".panel [data-chart=heatMap][data-drawn] svg").rect["width"] > 200
    page.find("#back").click()
    assert "1 failed" in page.find("#legend").text
