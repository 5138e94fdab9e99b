"""How CPU time grows with the number of cases. docs/evidence.md has the figures.

    python benchmarks/case_count.py [CASES]

Each command gets a suite of one case, which shows what it costs to start, then CASES (300), then
ten times as many. The cases are tiny, so that the work on their tensors hides nothing. It needs
pytest, and exits 1 if ten times the cases cost more than `MOST_GROWTH` times as much.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

# Ten, and a little for the noise of a timing.
MOST_GROWTH = 11
FAULTY = "rope_ports.faulty:off_by_one"
REPORTS = "--json run.json --junit run.xml --markdown run.md --html run.html"
# By what each is: the module with its arguments, and the exit status that is due.
COMMANDS = {
    "run": ("ropecheck run suite.toml --json base.json", 0),
    "run, faulty port, baseline, all reports": (
        f"ropecheck run suite.toml --port {FAULTY} --baseline base.json {REPORTS}",
        1,
    ),
    "report, trend": ("ropecheck report base.json run.json --allow-mismatch", 1),
    "pytest, baseline": (
        "pytest -p ropecheck.testing.pytest_plugin --ropecheck-cases suite.toml "
        "--ropecheck-port numpy --ropecheck-baseline base.json",
        0,
    ),
}


def write_suite(folder: Path, count: int) -> None:
    cases = (f"[[case]]\nname = 'case-{n}'\ntheta = {1000 + n}\n" for n in range(count))
    defaults = "[defaults]\nhead_dim = 8\npositions = [0, 1, 100]\n"
    (folder / "suite.toml").write_text(defaults + "".join(cases))


def cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def cpu_seconds(folder: Path, command: str, status: int) -> float:
    """Of the command and its worker."""
    before = cpu_of_children()
    done = subprocess.run(
        [sys.executable, "-m", *command.split()],
        cwd=folder,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        stdout=subprocess.DEVNULL,
    )
    if done.returncode != status:
        raise RuntimeError(f"`{command}` exited with {done.returncode}, not {status}")
    return cpu_of_children() - before


def measure(count: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        write_suite(Path(folder), count)
        return [cpu_seconds(Path(folder), *command) for command in COMMANDS.values()]


def main(count: int) -> int:
    counts = (1, count, 10 * count)
    rows = list(zip(COMMANDS, *map(measure, counts), strict=True))
    print(f"{'CPU seconds, by cases':40}", *(f"{each:7,}" for each in counts), " growth")
    for name, one, few, many in rows:
        print(f"{name:40} {one:7.2f} {few:7.2f} {many:7.2f} {many / few:7.1f}")
    return int(any(many / few > MOST_GROWTH for _, _, few, many in rows))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 300))
