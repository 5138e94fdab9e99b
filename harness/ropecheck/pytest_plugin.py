"""The pytest plugin. Every pytest session loads it, so it imports nothing until it is asked for."""

import pytest

_SETTINGS = {
    "port": ("PORT", "the port, as `ropecheck run --port` takes it"),
    "model": ("MODEL", "check this model's cases"),
    "dtype": ("DTYPE", "the type of a model's cases"),
    "contract": ("METRIC[:LIMIT]", "ulp, pair-ulp or budget, and its limit"),
    "reference": ("PROFILE", "the reference's profile"),
    "baseline": ("RUN.json", "fail a case that is worse than in this run, or missing"),
    "allow-growth": ("N|N%", "how far a case's score may rise above the baseline's"),
}
_SWITCHES = {
    "in-process": "use no worker, so that a debugger works",
    "no-baseline": "ignore the baseline that the settings file names",
    "no-config": "ignore ropecheck.toml and pyproject.toml",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ropecheck", "checking a port of rotary position embeddings")
    group.addoption(
        "--ropecheck",
        action="store_true",
        help="add a test for each ropecheck case; each option below implies this",
    )
    group.addoption(
        "--ropecheck-cases",
        action="append",
        metavar="PATH",
        help="a case file, a directory of them, or a suite; may be repeated",
    )
    for name, (metavar, text) in _SETTINGS.items():
        group.addoption(f"--ropecheck-{name}", metavar=metavar, help=text)
    for name, text in _SWITCHES.items():
        group.addoption(f"--ropecheck-{name}", action="store_true", default=None, help=text)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ropecheck: a test that the ropecheck plugin adds")
    names = (name.replace("-", "_") for name in ("cases", *_SETTINGS, *_SWITCHES))
    values = {name: config.getoption(f"ropecheck_{name}") for name in names}
    flags = {name: value for name, value in values.items() if value is not None}
    if flags or config.getoption("ropecheck"):
        from ropecheck.pytest_cases import Plugin

        config.pluginmanager.register(Plugin(flags), "ropecheck-cases")
