"""The time and memory of `ropecheck matrix`, against a separate `ropecheck run` for each model.

    python benchmarks/matrix.py [--models N]

Both check the numpy port on the same presets, in full, under the contract `rounding`. It exits 1
if the matrix is slower than the runs, or if any of its processes ever takes 400 MB, in one type or
with three times the cells.
"""

import os
import subprocess
import sys
import time

import click

from ropecheck.models import preset_names

MAX_MEGABYTES = 400


def measure(*arguments: str) -> tuple[float, float]:
    """A command's seconds, and the peak megabytes of the largest of its processes."""
    command = [sys.executable, "-m", "ropecheck", *arguments, "--port", "numpy", "--no-config"]
    start = time.perf_counter()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen([*command, "--contract", "rounding"], stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


@click.command(help=__doc__)
@click.option("--models", "count", type=click.IntRange(1, len(preset_names())))
def main(count: int | None) -> None:
    models = preset_names()[:count]
    separate = sum(measure("run", "--model", model)[0] for model in models)
    seconds, peak = measure("matrix", "--model", *models)
    _, larger_peak = measure(
        "matrix", "--model", *models, "--dtype", "float32", "float16", "bfloat16"
    )
    print(f"{len(models)} separate runs: {separate:.1f} s")
    print(f"one matrix: {seconds:.1f} s, {seconds / separate:.2f} of that; peak {peak:.0f} MB")
    print(f"in three types: peak {larger_peak:.0f} MB (target: under {MAX_MEGABYTES})")
    sys.exit(int(seconds > separate or max(peak, larger_peak) >= MAX_MEGABYTES))


if __name__ == "__main__":
    main()
