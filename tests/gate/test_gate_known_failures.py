"""What a known failure excuses, and what it never does."""

from pathlib import Path

import pytest

import ropecheck
from rope_ports import faulty, port
from ropecheck import KnownFailure


def raises_on_narrowest(q, k, positions, spec):
    if spec.head_dim == 2:
        raise ValueError("too narrow")
    return port(q, k, positions, spec)


def raises(q, k, positions, spec):
    raise ValueError("not yet")


def check(function, **keys):
    known = [KnownFailure(reason="reported", **keys)]
    return ropecheck.check(function, "cases", known_failures=known)


def test_a_crash_is_excused_only_if_the_entry_says_so(project):
    run = check(raises_on_narrowest, case="width-2")
    assert run.outcome == "FAIL"
    assert "`crashes = true`" in run.notes[-1]
    assert check(raises_on_narrowest, case="width-2", crashes=True).outcome == "PASS"


def test_a_run_in_which_nothing_was_measured_is_never_excused(project):
    assert check(raises).outcome == "FAIL"
    assert check(raises, crashes=True).outcome == "INCOMPLETE"


@pytest.mark.parametrize(
    ("keys", "outcome"),
    [
        ({}, "PASS"),
        ({"findings": ("direction",)}, "PASS"),
        ({"findings": ("theta",)}, "FAIL"),
        ({"port": "another"}, "FAIL"),
        ({"case": "width-2"}, "FAIL"),
    ],
)
def test_an_entry_excuses_only_what_it_names(project, keys, outcome):
    assert check(faulty.backwards, **keys).outcome == outcome


def test_an_entry_that_matches_nothing_is_reported(project):
    run = check(port, case="widht-*")
    assert run.notes == ("The known failure 'widht-*' matches no case: correct it or remove it.",)
    assert check(port, case="width-*").notes == ()


def test_the_settings_file_can_say_that_a_case_crashes(cli):
    Path("kernel.py").write_text(
        "from ports import exact\ndef port(q, k, p, s):\n    1 / (s.head_dim - 2)\n"
        "    return exact(q, k, p, s)"
    )
    settings = "port = 'kernel.py'\nin-process = true\n[known-failures]\nwidth-2 = "
    Path("ropecheck.toml").write_text(settings + "'later'")
    cli("run cases", 1)
    Path("ropecheck.toml").write_text(settings + "{ reason = 'later', crashes = true }")
    assert "1 known to fail" in cli("run cases", 0)
