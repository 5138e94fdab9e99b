"""A report of many runs, in a browser."""

import pytest

pytestmark = pytest.mark.integration


def test_the_grid_has_its_contract_a_legend_and_a_command_to_copy(visit, matrix):
    page = visit(matrix, permissions=["clipboard-read", "clipboard-write"])
    assert page.locator("#grid tbody th").all_inner_texts() == list(matrix.models)
    assert page.locator("#grid td").all_inner_texts() == ["✓ match", "✗ theta", "! error"]
    assert "contract ulp:4" in page.inner_text("header")
    legend = page.locator("#legend .badge").all_inner_texts()
    assert legend == ["✓ 1 passed", "✗ 1 failed", "! 1 in error"]
    page.get_by_role("button", name="Copy the rerun command").click()
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == "ropecheck run --model wrong"


def test_the_theme_chosen_in_the_grid_holds_in_a_cell(visit, matrix):
    page = visit(matrix, color_scheme="light")
    page.get_by_role("button", name="Dark", pressed=False).click()
    page.click("#grid .pass a")
    page.locator("#back").wait_for()
    assert page.get_by_role("button", name="Dark", pressed=True).is_visible()
    card = page.locator("#verdict").evaluate("card => getComputedStyle(card).backgroundColor")
    assert card != "rgb(255, 255, 255)"


def test_a_cases_link_inside_a_cell_opens_that_case_in_a_new_tab(visit, open_case, matrix):
    page = visit(matrix)
    page.click("#grid .fail a")
    link = open_case(page, "poisoned").get_by_role("link", name="Link")
    other = visit(matrix, anchor=link.evaluate("link => link.hash"))
    other.locator(".panel [data-drawn]").first.wait_for()
    assert "<img src=x>" in other.inner_text("header")
    assert other.locator("[aria-expanded=true]").all_text_contents() == ["poisoned"]


def test_the_link_the_back_button_and_escape_each_return_to_the_cell_in_the_grid(visit, matrix):
    page = visit(matrix)
    for leave in (lambda: page.click("#back"), page.go_back, lambda: page.keyboard.press("Escape")):
        page.click("#grid .fail a")
        page.fill("#filter", "poisoned")
        assert page.get_by_role("status").inner_text() == "1 of 8"
        page.locator("#filter").blur()
        leave()
        page.locator("#grid .fail a:focus").wait_for()


def test_a_cell_that_could_not_be_run_opens_its_error(visit, matrix):
    page = visit(matrix, anchor="#cell-2")
    page.locator("#back").wait_for()
    assert page.inner_text("h1").split() == ["!", "ERROR", "config.json", "is", "not", "JSON"]
    assert page.locator("#cases").count() == 0
