"""Mutate the oracle, the budget and the verdict, and list the mutants that no test notices.

    python -m benchmarks.survivors [--only TEXT]... [FILE]...

A FILE is one of `FILES`, and `--only` keeps the mutants with TEXT in their names. known.toml says
why each known survivor is harmless. It exits 1 on any other, and on an entry that is out of date.

mutmut leaves out constants and cached functions, which is where a budget lives, and cosmic-ray
starts Python again for each mutant. Here a mutant is a fork of one warm pytest, and runs only the
tests that reach its line. No file is changed.
"""

import argparse
import ast
import gc
import importlib
import mmap
import os
import resource
import sys
import time
import tomllib
from collections import Counter
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NamedTuple, NoReturn

import pytest

from .edits import Edit, edits

ROOT = Path(__file__).parents[2]
_ORACLE = ("budget", "drift", "frequencies", "fused", "rotation")
_JUDGE = (
    *("bias", "bias/drift", "bias/gain", "bias/pair_gain", "bias/sample", "channels"),
    *("definition", "fast_sine", "judgement", "rounding", "scores", "tensor_check", "verdict"),
    "yardstick",
)
_ORACLE_TESTS = [
    f"tests/core/test_{name}.py" for name in ("oracle", "budget_terms", "output_bound")
]
# Each file below ropecheck/, and the tests that have to notice a change in it.
FILES = {
    **{f"oracle/{name}": _ORACLE_TESTS for name in _ORACLE},
    **{f"judge/{name}": ["tests/judge"] for name in _JUDGE},
}
# A mutant that loops for ever, or takes all memory, is stopped and counts as noticed.
_MOST_CPU_SECONDS = 30
_MOST_BYTES = 4 << 30


class Traced(NamedTuple):
    """A test, the lines of each file that it reaches, and its CPU time."""

    item: pytest.Item
    lines: dict[str, set[int]]
    seconds: float


class Mutating:
    """A pytest plugin that runs the tests once for each mutant."""

    def __init__(self, files: list[str], only: list[str]) -> None:
        self.files, self.only = files, only
        self.tried: dict[str, list[Edit]] = {}
        self.survivors: dict[str, list[Edit]] = {}
        self.is_forked = False
        # Forks share this, and leave in it the number of the test that they are running.
        self.running = memoryview(mmap.mmap(-1, 4)).cast("i")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if self.is_forked and call.excinfo:
            os._exit(1)

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        paths = {str(_module(file).__file__) for file in self.files}
        traced = sorted((_trace(item, paths) for item in session.items), key=lambda t: t.seconds)
        if session.testsfailed or not traced:
            pytest.exit("the tests fail with no mutant", 2)
        _clear_caches()
        gc.freeze()
        for file in self.files:
            own = [test for test in traced if test.item.nodeid.startswith(tuple(FILES[file]))]
            self._mutate(file, own)
        return True

    def _mutate(self, file: str, tests: list[Traced]) -> None:
        module = _module(file)
        path = str(module.__file__)
        tree = ast.parse(Path(path).read_text(encoding="utf-8"))
        if self._first_failure(module, tree, None, [test for test in tests if test.lines[path]]):
            pytest.exit(f"the tests fail once {file} is loaded again, with no mutant", 2)
        self.tried[file] = [e for e in edits(tree) if any(text in e.name for text in self.only)]
        self.survivors[file] = []
        for edit in self.tried[file]:
            reaching = [
                test
                for test in tests
                if (test.lines[path].intersection(edit.lines) if edit.lines else test.lines[path])
            ]
            if failed := self._first_failure(module, tree, edit, reaching):
                # It is the likeliest to notice the next mutant too.
                tests = [failed, *(test for test in tests if test is not failed)]
            else:
                self.survivors[file].append(edit)

    def _first_failure(
        self, module: ModuleType, tree: ast.Module, edit: Edit | None, tests: list[Traced]
    ) -> Traced | None:
        if not tests:
            return None
        self.running[0] = 0
        if not (child := os.fork()):
            self._run_forked(module, tree, edit, tests)
        _, status = os.waitpid(child, 0)
        return tests[self.running[0]] if status else None

    def _run_forked(
        self, module: ModuleType, tree: ast.Module, edit: Edit | None, tests: list[Traced]
    ) -> NoReturn:
        self.is_forked, status = True, 1
        limits = {"CPU": _MOST_CPU_SECONDS, "AS": _MOST_BYTES, "CORE": 0}
        try:
            for name, most in limits.items():
                resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (most, most))
            if edit:
                edit.apply()
            _load_again(module, tree)
            for number, test in enumerate(tests):
                self.running[0] = number
                test.item.ihook.pytest_runtest_protocol(item=test.item, nextitem=None)
            status = 0
        finally:
            os._exit(status)


def _module(file: str) -> ModuleType:
    return importlib.import_module("ropecheck." + file.replace("/", "."))


def _clear_caches() -> None:
    for file in FILES:
        for value in vars(_module(file)).values():
            if hasattr(value, "cache_clear"):
                value.cache_clear()


def _trace(item: pytest.Item, paths: set[str]) -> Traced:
    lines: dict[str, set[int]] = {path: set() for path in paths}

    def on_event(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code.co_filename not in lines:
            return None
        lines[frame.f_code.co_filename].add(frame.f_lineno)
        return on_event

    _clear_caches()
    start = time.process_time()
    sys.settrace(on_event)
    item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
    sys.settrace(None)
    return Traced(item, lines, time.process_time() - start)


def _load_again(module: ModuleType, tree: ast.Module) -> None:
    """Run `tree` as the module, and hand its new values to all that imported the old ones."""
    before = dict(vars(module))
    exec(compile(ast.fix_missing_locations(tree), str(module.__file__), "exec"), vars(module))
    replaced = [name for name, old in before.items() if vars(module)[name] is not old]
    for importer in list(sys.modules.values()):
        names = getattr(importer, "__dict__", {})
        for name in names.keys() & replaced:
            if names[name] is before[name]:
                names[name] = vars(module)[name]


def report(done: Mutating) -> bool:
    """Print the counts, and what known.toml does not foresee. True if there is none of that."""
    known = tomllib.loads(Path(__file__).with_name("known.toml").read_text(encoding="utf-8"))
    kinds, surprises = ("equivalent", "tie", "tuning", "unexplained"), []
    print("| file | mutants | killed |", " | ".join(kinds), "|\n|---|" + "---:|" * 6)
    for file, survivors in done.survivors.items():
        entries = known.get(file, [])
        kind_of = {name: entry["kind"] for entry in entries for name in entry["mutants"]}
        counts = Counter(kind_of.get(edit.name, "unexplained") for edit in survivors)
        tried = len(done.tried[file])
        row = (file, tried, tried - len(survivors), *(counts[kind] for kind in kinds))
        print("|", " | ".join(map(str, row)), "|")
        surprises += [f"{file}:{e.old.lineno} {e.name}" for e in survivors if e.name not in kind_of]
        gone = kind_of.keys() - {edit.name for edit in survivors}
        asked = sorted(name for name in gone if any(text in name for text in done.only))
        surprises += [f"{file}: no longer a survivor: {name}" for name in asked]
    print(*surprises, sep="\n")
    return not surprises


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", metavar="FILE")
    parser.add_argument("--only", action="append", metavar="TEXT")
    arguments = parser.parse_args()
    if unknown := set(arguments.files) - FILES.keys():
        parser.error(f"{', '.join(sorted(unknown))}: the files are {', '.join(FILES)}")
    plugin = Mutating(arguments.files or list(FILES), arguments.only or [""])
    tests = dict.fromkeys(str(ROOT / path) for file in plugin.files for path in FILES[file])
    unused = ("cacheprovider", "faulthandler", "terminal", "logging", "hypothesispytest")
    options = ["--assert=plain", *(f"-pno:{name}" for name in unused)]
    if status := pytest.main([*tests, *options], [plugin]):
        print("the tests must pass first: pytest", *tests, file=sys.stderr)
        return int(status)
    return 0 if report(plugin) else 1


if __name__ == "__main__":
    sys.exit(main())
