"""`ropecheck explain`, and the reference page that it writes."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from ropecheck.cli import commands
from ropecheck.diagnose.findings import kinds

PAGE = Path(__file__).parents[2] / "docs/reference/findings.md"


def explain(*arguments):
    return CliRunner().invoke(commands, ["explain", *arguments], catch_exceptions=False)


@pytest.mark.parametrize("typed", ["theta-default", "[theta-default]", "THETA_DEFAULT"])
def test_it_prints_the_meaning_the_causes_and_the_fix(typed):
    result, kind = explain(typed), kinds()["theta-default"]
    assert result.exit_code == 0
    assert all(
        text in " ".join(result.output.split()) for text in (kind.meaning, kind.causes, kind.fix)
    )


def test_an_unknown_id_is_an_error_with_a_suggestion():
    result = explain("theta-defualt")
    assert result.exit_code == 2
    assert "Did you mean theta-default" in " ".join(result.output.split())


def test_without_an_id_it_lists_them_all():
    assert set(kinds()) <= set(explain().output.replace(",", " ").split())


def test_the_reference_page_is_current():
    hint = "run: ropecheck explain --markdown > docs/reference/findings.md"
    assert PAGE.read_text(encoding="utf-8") == explain("--markdown").output, hint
