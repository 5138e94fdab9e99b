"""The verdict and the tables, in a browser."""

import msgspec
import pytest

from ropecheck.render.conclusions import conclusions
from ropecheck.render.summary import headline

pytestmark = pytest.mark.integration
WEDNESDAY = "commit 3333333333 on main, 2026-06-03 08:00 UTC"


def names(page):
    return page.locator(".case:visible button").all_text_contents()


def cells(rows):
    return [
        [" ".join(text.split()) for text in row.locator("td").all_inner_texts()] for row in rows
    ]


def test_the_verdict_leads_with_the_finding(visit, mixed):
    page = visit(mixed)
    verdict = page.locator("main > :first-child").inner_text()
    for sentence in ("FAIL", headline(mixed), *conclusions(mixed)):
        assert sentence in verdict
    assert verdict.count("uses theta 10010") == verdict.count("read it from the config") == 1
    assert page.title().startswith("FAIL")
    assert names(page)[:4] == ["wrong-theta", "poisoned", "raises", "excused"]


def test_a_passing_run_says_so(visit, passing):
    assert visit(passing).locator(".outcome").inner_text() == "✓ PASS"


def test_rounding_gets_its_flags_to_copy(visit, check_suite):
    run = check_suite("numpy", reference="f64")
    page = visit(run, permissions=["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy the flags").click()
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == run.advice.flags


def test_figures_sort_as_numbers_with_unbounded_above_and_unmeasured_below(visit, mixed):
    page = visit(mixed)
    heading = page.get_by_role("columnheader", name="Max ULP")
    heading.get_by_role("button").click()
    assert heading.get_attribute("aria-sort") == "descending"
    large = sorted(
        (case for case in mixed.cases if (case.max_ulp or 0) > 4), key=lambda c: c.max_ulp
    )
    assert names(page)[:4] == ["poisoned", large[1].name, large[0].name, "nudged"]
    heading.get_by_role("button").click()
    assert heading.get_attribute("aria-sort") == "ascending"
    assert names(page)[:5] == ["raises", "declined", "exact-2", "exact-10", "nudged"]


def test_names_sort_in_natural_order(visit, mixed):
    page = visit(mixed)
    page.get_by_role("button", name="Case", exact=True).click()
    assert names(page)[:4] == ["declined", "exact-2", "exact-10", "excused"]


def test_text_and_status_filters_combine(visit, mixed):
    page = visit(mixed)
    search = page.get_by_role("searchbox")
    for text, expected in {
        "shared MEMORY": ["raises"],
        "fault theta": ["wrong-theta"],
        mixed.cases[2].id[:8]: ["nudged"],
        "ex": ["excused", "exact-2", "exact-10"],
    }.items():
        search.fill(text)
        assert names(page) == expected
    page.get_by_role("checkbox", name="pass").uncheck()
    assert names(page) == ["excused"]
    assert page.get_by_role("status").inner_text() == "1 of 8"
    search.fill("no such thing")
    assert names(page) == []
    assert page.get_by_text("No case to show.").is_visible()


def test_the_keyboard_alone_filters_sorts_opens_and_closes(visit, mixed):
    page = visit(mixed)
    page.keyboard.press("/")
    page.keyboard.type("exact")
    for key in ("Tab", "Tab", "Enter", "Enter"):
        page.keyboard.press(key)
    assert names(page) == ["exact-10", "exact-2"]
    for key in [*["Tab"] * 5, "ArrowDown", "Space"]:
        page.keyboard.press(key)
    page.locator("[data-drawn]").first.wait_for()
    assert page.locator("[aria-expanded=true]").all_text_contents() == ["exact-2"]
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    page.locator(".numbers table").wait_for()
    page.keyboard.press("Escape")
    assert page.locator(".panel").count() == 0
    assert page.locator(":focus").text_content() == "exact-2"


def test_an_address_opens_its_case(visit, mixed):
    case = mixed.cases[3]
    page = visit(mixed, anchor=f"#case-{case.id}")
    assert page.locator(".panel .command code").text_content() == case.rerun


def test_a_link_opens_a_case_that_the_filter_hid(visit, mixed):
    page = visit(mixed)
    for _ in range(2):
        page.get_by_role("searchbox").fill("exact")
        page.locator("#verdict").get_by_role("link", name="wrong-theta").click()
        page.locator(".panel").wait_for()
        page.locator("[aria-expanded=true]").click()


def test_cases_that_share_an_id_keep_their_own_panels(visit, open_case, passing):
    twins = tuple(
        msgspec.structs.replace(passing.cases[0], name=name, rerun=f"rerun {name}")
        for name in ("first", "again")
    )
    page = visit(msgspec.structs.replace(passing, cases=twins))
    for twin in twins:
        assert open_case(page, twin.name).locator("code").text_content() == twin.rerun


@pytest.mark.parametrize(
    ("name", "reason"), [("raises", "out of shared memory"), ("declined", "only powers of two")]
)
def test_a_case_without_output_has_its_reason_and_its_command(
    visit, open_case, mixed, name, reason
):
    panel = open_case(visit(mixed), name).locator(".panel")
    assert reason in panel.inner_text()
    (command,) = (case.rerun for case in mixed.cases if case.name == name)
    assert command.startswith("ropecheck run ")
    assert panel.locator("code").text_content() == command
    assert panel.locator("figure").count() == 0


def test_the_baseline_shows_before_and_after_by_outcome(visit, regressed):
    groups = visit(regressed).locator("#baseline details").all()
    found = {
        group.locator(".badge").inner_text(): cells(group.locator("tbody tr").all())
        for group in groups
    }
    assert list(found) == ["✗ newly failing", "▲ worse", "− missing"]
    assert ["poisoned", "✓ pass 0", "✗ fail fault ∞"] in found["✗ newly failing"]
    assert found["▲ worse"] == [
        ["nudged", "✓ pass 0", "▲ pass 3"],
        ["declined no longer checked", "✓ pass 0", "▲ skip"],
    ]
    assert found["− missing"] == [["dropped", "✓ pass 0", "absent"]]


def test_a_case_that_is_only_worse_says_so_and_can_be_found(visit, open_case, regressed):
    page = visit(regressed)
    page.get_by_role("searchbox").fill("worse")
    assert names(page) == ["nudged", "declined"]
    case = open_case(page, "nudged")
    assert case.locator(".badge").all_inner_texts() == ["✓ pass", "▲ worse"]
    assert (
        "Worse against the baseline: was pass 0, now pass 3" in case.locator(".lead").inner_text()
    )
    page.get_by_role("checkbox", name="worse").uncheck()
    assert names(page) == []


def test_each_filter_shows_as_many_cases_as_the_counts_above_it_say(visit, regressed):
    page = visit(regressed)
    for count in ("3 passed", "2 failed", "1 in error", "1 known to fail", "1 skipped"):
        assert count in page.inner_text("h1")
    assert "4 newly failing, 2 worse, 1 missing, 2 unchanged" in page.inner_text("#baseline")
    due = {
        "#statuses": {"fail": 2, "error": 1, "xfail": 1, "skip": 1, "pass": 3},
        "#changes": {"newly-failing": 4, "worse": 2, "unchanged": 2},
    }
    for group, counts in due.items():
        labels = page.locator(f"{group} label").all_inner_texts()
        assert [int(label.split()[-1]) for label in labels] == list(counts.values())
        for kind, count in counts.items():
            page.uncheck(f"{group} [value={kind}]")
            assert len(names(page)) == 8 - count
            page.check(f"{group} [value={kind}]")


def test_an_audit_names_every_wrong_layer_and_each_layer_can_be_found(visit, audited):
    page = visit(audited)
    wrong, right = names(page)
    assert wrong == "layers 5, 11, 17, 23, 29, 35, 41, 47"
    assert page.get_by_role("status").inner_text() == "48 of 48"
    searches = {"layer 23": [wrong], "layer 2": [right], "Layer 1": [right], "layer 48": []}
    for search, due in (searches | {"layer 23 pass": [], audited.cases[29].id: [wrong]}).items():
        page.fill("#filter", search)
        assert names(page) == due
    assert page.get_by_role("status").inner_text() == "8 of 48"


def test_the_address_of_one_layer_opens_the_row_that_covers_it(visit, audited):
    page = visit(audited, anchor=f"#case-{audited.cases[29].id}")
    assert page.locator("[aria-expanded=true]").text_content().startswith("layers 5, 11")


def test_a_sweeps_first_screen_has_one_first_position(visit, short_table):
    text = visit(short_table).inner_text("#verdict")
    assert "The first failing position is 5000." in text
    assert "fails at 5000" in text


def test_a_trend_blames_uncommitted_edits_and_not_their_commit(visit, relapsed):
    text = " ".join(visit(*relapsed).locator("#trend p").first.inner_text().split())
    assert "First worse in tuesday (uncommitted changes after commit 2222222222 on main" in text
    assert "Still worse since thursday (commit 4444444444 on main" in text


def test_on_a_phone_before_and_after_have_lines_of_their_own(visit, regressed):
    page = visit(regressed, viewport={"width": 360, "height": 740})
    before, after = page.locator("#baseline tbody tr").first.locator(".side").all()
    assert before.bounding_box()["y"] + before.bounding_box()["height"] <= after.bounding_box()["y"]
    label = after.evaluate("cell => getComputedStyle(cell, '::before').content")
    assert label == '"After"'


def test_the_trend_names_the_first_run_that_was_worse(visit, trending):
    rows = cells(visit(*trending).locator("#trend .changes tbody tr").all())
    assert ["raises", f"wednesday ✓✓!! {WEDNESDAY}", "✓ pass 0", "! error fault"] in rows
    assert not any(row[0].startswith("exact") for row in rows)


def test_without_scripts_the_verdict_and_the_table_remain(visit, mixed):
    page = visit(mixed, java_script_enabled=False)
    assert headline(mixed) in page.locator("h1").inner_text()
    assert len(names(page)) == len(mixed.cases)
    assert page.locator("#table").get_by_text("out of shared memory").is_visible()
    assert page.get_by_text("Scripts are off").is_visible()
    assert not page.locator("#filter").is_visible()


def test_an_empty_shard_has_a_page(visit, passing):
    page = visit(msgspec.structs.replace(passing, cases=()))
    assert page.get_by_text("No case to show.").is_visible()


def test_a_thousand_cases_open_without_drawing_and_can_be_searched(visit, open_case, thousand):
    run, _ = thousand
    page = visit(run)
    assert page.get_by_role("status").inner_text() == "1,000 of 1,000"
    assert page.evaluate("window.Plotly") is None
    page.fill("#filter", run.cases[777].id)
    assert open_case(page, run.cases[777].name).locator("[data-drawn]").count() == 4
