"""The speed and memory targets, as ratios within one run. docs/evidence.md has the figures.

    python benchmarks/speed.py [start] [sequences] [sweep] [judging] [compare] [score] [rotate]
                               [profiles]

It needs torch and transformers, and an otherwise idle machine. It exits 1 if a target is missed.
Time an ordinary install: an editable one starts more slowly.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ropecheck
from rope_ports.core import cos_sin
from rope_ports.frequencies import inv_freq
from rope_ports.numpy_port import apply_tables
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import Array, Positions, numpy_dtype
from ropecheck.core.profile import Profile
from ropecheck.judge.heatmap import error_map, rows_for
from ropecheck.judge.scores import score_tensor
from ropecheck.judge.yardstick import Yardstick
from ropecheck.reference import BEST_ISA, ISA_NAMES, Plan
from ropecheck.run.environment import environment

ROPECHECK = [sys.executable, "-m", "ropecheck"]
TIMED = ["--model", "llama-3.1-8b", "--port", f"{__file__}:timed_port", "--no-config"]


class Figure(NamedTuple):
    what: str
    value: float
    detail: str = ""
    least: float = 0
    most: float = np.inf


def best_times(*jobs: Callable[[], object], rounds: int = 5) -> list[float]:
    """The jobs take turns, so that a slow spell of the machine falls on them all."""
    best = [np.inf] * len(jobs)
    for _ in range(rounds):
        for index, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def compare() -> Iterator[Figure]:
    import torch

    torch.set_num_threads(1)
    count, random = 32 << 20, np.random.default_rng(0)
    a = random.standard_normal(count, np.float32)
    a[np.abs(a) < 1e-30] = 1
    near = (a.view(np.int32) + random.integers(-4, 5, count, np.int32)).view(np.float32)
    equal = a.copy()
    baselines = {
        "assert_array_max_ulp": partial(np.testing.assert_array_max_ulp, a, near, 4),
        "assert_close": partial(torch.testing.assert_close, *map(torch.from_numpy, (a, near))),
    }
    slow = dict(zip(baselines, best_times(*baselines.values(), rounds=3), strict=True))
    for isa in range(BEST_ISA, -1, -1):
        on_near, on_equal, limit = best_times(
            partial(ropecheck.compare, a, near, isa=isa),
            partial(ropecheck.compare, a, equal, isa=isa),
            partial(np.array_equal, a, equal),
        )
        name, speed = ISA_NAMES[isa], f"{count / on_near / 1e6:,.0f} M elements/s"
        for baseline, seconds in slow.items():
            yield Figure(f"{name} / {baseline}", seconds / on_near, speed, (0, 10, 30)[isa])
        yield Figure(f"{name} / array_equal, equal data", limit / on_equal, least=0.5 * (isa > 0))


def score() -> Iterator[Figure]:
    import torch

    torch.set_num_threads(1)
    spec = ropecheck.RopeSpec(head_dim=128, rotary_dim=128, theta=5e5)
    for dtype, heads in product(("float32", "bfloat16"), (2, 32)):
        positions = np.arange(2**18 // heads)
        shape = (len(positions), heads, 128)
        x = np.random.default_rng(0).standard_normal(shape, np.float32).astype(numpy_dtype(dtype))
        got = Plan(spec, Profile.parse("fma"), dtype).rotate_tensor("k", x, positions)
        expected = Plan(spec, dtype=dtype).rotate_tensor("k", x, positions)
        seen = Observation(spec=spec, positions=positions, before={"k": x}, after={"k": got})
        sides = (torch.from_numpy(y.astype(np.float32)) for y in (got, expected))
        tensors = [side.to(getattr(torch, dtype)) for side in sides]
        isas = range(BEST_ISA, 0, -1)
        theirs, *by_isa = best_times(
            partial(torch.testing.assert_close, *tensors),
            *(partial(_score_with_heat_map, seen, isa) for isa in isas),
            rounds=9,
        )
        for isa, ours in zip(isas, by_isa, strict=True):
            what = f"{ISA_NAMES[isa]} score / assert_close, {dtype}, {heads} heads"
            speed = f"{x.size / ours / 1e6:,.0f} M elements/s"
            yield Figure(what, theirs / ours, speed, least=10 if isa == BEST_ISA else 0)


def _score_with_heat_map(observation: Observation, isa: int) -> object:
    rows = rows_for(observation.positions)
    scores = score_tensor(observation, "k", Yardstick("budget"), rows, isa)
    return error_map(rows.spans, scores.cells, 1)


def rotate() -> Iterator[Figure]:
    import torch
    from transformers import LlamaConfig
    from transformers.models.llama import modeling_llama

    torch.set_num_threads(1)
    x = np.random.default_rng(0).standard_normal((8192, 32, 128), np.float32)
    q, k, positions = x[:, :24].copy(), x[:, 24:].copy(), np.arange(8192)
    spec = ropecheck.RopeSpec(head_dim=128, rotary_dim=128)
    module = modeling_llama.LlamaRotaryEmbedding(LlamaConfig(max_position_embeddings=8192))
    tensors = [torch.from_numpy(array).transpose(0, 1).contiguous()[None] for array in (q, k)]

    def transformers() -> None:
        tables = module(tensors[0], torch.from_numpy(positions)[None])
        modeling_llama.apply_rotary_pos_emb(*tensors, *tables)

    fast, loop, theirs = best_times(
        lambda: Plan(spec).rotate(q, k, positions),
        lambda: Plan(spec).rotate_plain(x, positions),
        transformers,
    )
    speed = f"{x.size / fast / 1e6:,.0f} M elements/s"
    yield Figure("reference / loop with trig for each head", loop / fast, speed, least=8)
    yield Figure("reference / transformers", theirs / fast, speed, least=5)


def profiles() -> Iterator[Figure]:
    """The slowest row of profiles.py's table, for each shape."""
    from profiles import PAIRINGS, SHAPES, TARGET, TRIED, shares

    for shape in SHAPES:
        share, tried, pairing = min(
            (share, tried, pairing)
            for pairing in PAIRINGS
            for share, tried in zip(shares(*shape, pairing), TRIED, strict=True)
        )
        what = "slowest profile / default, {} tokens, {}+{} heads".format(*shape)
        yield Figure(what, share, " ".join((*tried, pairing)), least=TARGET)


_in_port = 0.0


def timed_port(q: Array, k: Array, positions: Positions, spec: ropecheck.RopeSpec) -> object:
    """The numpy port's arithmetic, with frequencies that PORT_KIND changes at no further cost.

    After a sweep's last call it leaves its own time and peak memory in a file.
    """
    global _in_port
    start = time.perf_counter()
    frequencies = inv_freq(spec)
    if os.environ["PORT_KIND"] == "rounds differently":
        frequencies[1:] = np.nextafter(frequencies[1:], 0)
    elif os.environ["PORT_KIND"] == "faulty":
        frequencies = inv_freq(spec.replace(theta=1.01 * spec.theta))
    tables = cos_sin(positions.astype(np.float32)[:, None] * frequencies)
    result = apply_tables(q, *tables, spec), apply_tables(k, *tables, spec)
    _in_port += time.perf_counter() - start
    if str(positions[-1] + 1) == os.environ.get("SWEEP_STOP"):
        Path(os.environ["SWEEP_NOTE"]).write_text(f"{_in_port} {_peak_megabytes()}")
    return result


def _peak_megabytes(process: object = "self") -> float:
    """From /proc: getrusage would count this script's memory, which a child has before exec."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1000


def _swept(stop: int, kind: str = "bit-exact", *more: str) -> tuple[float, float, float]:
    """The whole command's seconds, the port's own, and both processes' peak megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        note = Path(folder, "note")
        command = [
            *ROPECHECK,
            "sweep",
            *TIMED,
            "--max-position",
            str(stop),
            "--save",
            folder,
            *more,
        ]
        env = os.environ | {"SWEEP_STOP": str(stop), "SWEEP_NOTE": str(note), "PORT_KIND": kind}
        start, peak = time.perf_counter(), 0.0
        with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with suppress(IndexError):
                    peak = _peak_megabytes(process.pid)
                time.sleep(0.02)
        seconds = time.perf_counter() - start
        if process.returncode != (kind != "bit-exact"):
            raise RuntimeError(f"the sweep of the {kind} port exited with {process.returncode}")
        in_port, port_peak = map(float, note.read_text().split())
    return seconds, in_port, peak + port_peak


def sweep() -> Iterator[Figure]:
    seconds, in_port, peak = sorted((_swept(2**20) for _ in range(3)), key=lambda run: run[0])[1]
    longer, _, longer_peak = _swept(10 * 2**20)
    detail = f"{seconds:.2f} s, {in_port:.2f} s of it in the port"
    yield Figure("sweep of 2^20 / the port's own time", seconds / in_port, detail, most=1.5)
    yield Figure("its peak memory, both processes, in MB", peak, most=300)
    yield Figure("ten times the positions: time", longer / seconds, f"{longer:.1f} s", most=11)
    yield Figure("ten times the positions: memory", longer_peak / peak, most=1.05)


def judging() -> Iterator[Figure]:
    """What a port that does not equal the reference costs, against one that does."""
    sweeps = {
        "bit-exact": ["bit-exact"],
        "under budget": ["bit-exact", "--contract", "budget"],
        "rounds differently": ["rounds differently"],
        "faulty": ["faulty"],
    }
    for dtype in ("float32", "bfloat16"):
        rounds = [
            {name: _swept(2**20, *words, "--dtype", dtype) for name, words in sweeps.items()}
            for _ in range(3)
        ]
        best = {name: min(each[name] for each in rounds) for name in sweeps}
        exact = best.pop("bit-exact")[0]
        for name, (seconds, _, _) in best.items():
            detail = f"{seconds:.2f} s against {exact:.2f} s"
            yield Figure(f"{dtype} sweep, {name} / bit-exact", seconds / exact, detail, most=1.3)
        peak = max(peak for _, _, peak in best.values())
        yield Figure("their peak memory, both processes, in MB", peak, most=300)

    def run(kind: str) -> None:
        env = os.environ | {"PORT_KIND": kind}
        subprocess.run([*ROPECHECK, "run", *TIMED], env=env, stdout=subprocess.DEVNULL, check=False)

    exact, rounding = best_times(partial(run, "bit-exact"), partial(run, "rounds differently"))
    detail = f"{rounding:.2f} s against {exact:.2f} s"
    yield Figure("run with advice / bit-exact run", rounding / exact, detail, most=1.5)


def _command(*words: object) -> Callable[[], object]:
    return partial(subprocess.run, list(map(str, words)), check=True, stdout=subprocess.DEVNULL)


def start() -> Iterator[Figure]:
    run = [*ROPECHECK, "run", "--no-config"]
    bundled, numpy = best_times(
        _command(*run), _command(sys.executable, "-c", "import numpy"), rounds=15
    )
    detail = f"{bundled:.3f} s against {numpy:.3f} s"
    yield Figure("ropecheck run / import numpy", bundled / numpy, detail, most=6)
    with tempfile.TemporaryDirectory() as folder:
        for count in (100, 1000):
            suite = Path(folder, f"{count}.toml")
            case = '[[case]]\nname = "c{0}"\nseed = {0}\nhead_dim = 128\n'
            case += "positions = [{{ stop = 131072, random = 16 }}]\n"
            suite.write_text("".join(case.format(seed) for seed in range(count)))
            ropecheck.generate(suite, suite.with_suffix(""))
        few, many = best_times(*(_command(*run, Path(folder, name)) for name in ("100", "1000")))
    yield Figure("1000 cases / 100 cases", many / few, f"{many:.2f} s against {few:.2f} s", most=11)


def sequences() -> Iterator[Figure]:
    """What the calls that a server makes add to a model's single calls."""
    run = [*ROPECHECK, "run", "--model", "llama-3.1-8b", "--no-config"]
    whole, single = best_times(_command(*run), _command(*run, "--skip", "serving-"))
    detail = f"{whole:.2f} s against {single:.2f} s"
    yield Figure("run of a model / its single calls alone", whole / single, detail, most=3)
    peaks: dict[object, float] = {}
    with subprocess.Popen(run, stdout=subprocess.DEVNULL) as process:
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        while process.poll() is None:
            with suppress(IndexError, OSError):
                for each in (process.pid, *children.read_text().split()):
                    peaks[each] = _peak_megabytes(each)
            time.sleep(0.01)
    detail = f"{sum(peaks.values()):.0f} MB as the sum of all its processes' peaks"
    yield Figure("its largest process's peak memory, in MB", max(peaks.values()), detail, most=500)


def main(names: list[str]) -> int:
    every_part = (start, sequences, sweep, judging, compare, score, rotate, profiles)
    parts = {part.__name__: part for part in every_part}
    machine = environment("", "")
    print(f"{machine.cpu}, {machine.simd}, Python {machine.python}, numpy {machine.numpy}")
    missed = False
    for name in names or parts:
        for figure in parts[name]():
            met = figure.least <= figure.value <= figure.most
            missed |= not met
            target = f"<= {figure.most}" if figure.most < np.inf else f">= {figure.least}"
            row = f"{figure.what:56}{figure.value:8.2f}  {target:8}{'' if met else 'MISSED':7}"
            print(row + figure.detail, flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
