"""The pytest plugin. Every pytest session loads it, so it imports nothing until it is asked for."""

import pytest

_SETTINGS = {
    "port": ("PORT", "the port, as `ropecheck run --port` takes it"),
    "model": ("MODEL", "check this model's cases"),
    "part": ("NAME", "which of the model's rotations, such as vision"),
    "dtype": ("DTYPE", "the type of a model's cases"),
    "contract": ("METRIC[:LIMIT]", "ulp, pair-ulp or budget, and its limit; or rounding"),
    "reference": ("PROFILE", "the reference's profile"),
    "args": ("WORDS", "the port's parameters in order, such as q,k,cos,sin"),
    "layout": ("NAME", "thd, bthd, bhtd or flat"),
    "header": ("FILE.h", "the header that declares the function of a library"),
    "framework": ("NAME", "numpy, torch, jax or mlx"),
    "python": ("PATH", "the interpreter that runs a Python port"),
    "heads": ("model", "give every case the model's own head counts"),
    "op": ("OP", "forward, backward or shift"),
    "norm": ("ORDER", "the port also applies RMSNorm, before or after the rotation"),
    "baseline": ("RUN.json", "fail a case that is worse than in this run, or missing"),
    "allow-growth": ("N|N%", "how far a case's score may rise above the baseline's"),
}
_SWITCHES = {
    "in-process": "use no worker, so that a debugger works",
    "query-scale": "the port also applies the model's query scale",
    "complete": "fail a case that is skipped or has an unchecked element",
    "allow-mismatch": "compare with a baseline of another contract or reference",
    "allow-missing": "do not fail on the baseline's cases that are not here",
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
    group.addoption(
        "--ropecheck-skip",
        action="append",
        metavar="TEXT",
        help="skip the cases with TEXT in their name; may be repeated",
    )
    group.addoption(
        "--ropecheck-max-tokens", type=int, metavar="N", help="skip the cases with more tokens"
    )
    for name, (metavar, text) in _SETTINGS.items():
        group.addoption(f"--ropecheck-{name}", metavar=metavar, help=text)
    for name, text in _SWITCHES.items():
        group.addoption(f"--ropecheck-{name}", action="store_true", default=None, help=text)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ropecheck: a test that the ropecheck plugin adds")
    names = (
        name.replace("-", "_") for name in ("cases", "skip", "max-tokens", *_SETTINGS, *_SWITCHES)
    )
    values = {name: config.getoption(f"ropecheck_{name}") for name in names}
    flags = {name: value for name, value in values.items() if value is not None}
    if flags or config.getoption("ropecheck"):
        from ropecheck.testing.pytest_cases import Plugin

        config.pluginmanager.register(Plugin(flags), "ropecheck-cases")
