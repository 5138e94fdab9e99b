"""The docs' links lead somewhere, and the generated page of options is current."""

import re
import runpy
from pathlib import Path

import pytest

import ropecheck

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from headings, and those that are written as HTML."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    slugs = {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
    return slugs | set(re.findall(r'(?:id|name)="([^"]+)"', prose(page)))


def links(page):
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        yield (page.parent / target).resolve() if target else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    broken = [
        f"{target.relative_to(ROOT)}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {target for target, _ in links(PAGES[0])}


def test_the_page_of_options_is_current():
    made = runpy.run_path(str(ROOT / "docs/make_options_page.py"))
    assert made["PAGE"].read_text("utf-8") == made["page"](), "run python docs/make_options_page.py"


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs/reference/api.md").read_text("utf-8")
    assert [name for name in ropecheck.__all__ if not re.search(rf"`{name}\b", page)] == []
    assert all(getattr(ropecheck, name) for name in ropecheck.__all__)
