"""One `ropecheck matrix --jobs 2` against a separate `ropecheck run` for each model.

    python benchmarks/matrix.py [--models N] [--repeats N]

Both check the numpy port on the same presets, in full, under the contract `rounding`. It exits 1
if the matrix takes more than a third of the time.
"""

import subprocess
import sys
import time

import click

from ropecheck.models import preset_names

TARGET = 1 / 3


def seconds(*arguments: str) -> float:
    command = [sys.executable, "-m", "ropecheck", *arguments, "--port", "numpy", "--no-config"]
    start = time.perf_counter()
    subprocess.run([*command, "--contract", "rounding"], check=True, capture_output=True)
    return time.perf_counter() - start


@click.command(help=__doc__)
@click.option("--models", "count", type=click.IntRange(1, len(preset_names())), default=30)
@click.option("--repeats", type=click.IntRange(1), default=3, help="The best time is taken.")
def main(count: int, repeats: int) -> None:
    models = preset_names()[:count]
    separate, matrix = [], []
    for _ in range(repeats):
        separate.append(sum(seconds("run", "--model", model) for model in models))
        matrix.append(seconds("matrix", "--model", *models, "--jobs", "2"))
    share = min(matrix) / min(separate)
    print(f"{count} separate runs: {min(separate):.1f} s")
    print(f"one matrix, --jobs 2: {min(matrix):.1f} s, {share:.2f} of that (target {TARGET:.2f})")
    sys.exit(0 if share <= TARGET else 1)


if __name__ == "__main__":
    main()
