"""A whole matrix."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ropecheck.cases.narrowing import parse_shard
from ropecheck.core.arrays import numpy_dtype
from ropecheck.core.contract import Contract
from ropecheck.core.errors import InputError
from ropecheck.core.port_target import port_name
from ropecheck.options.settings import Settings
from ropecheck.run.check import Progress
from ropecheck.run.matrix.cell_worker import Lane
from ropecheck.run.matrix.known import KnownCell, with_known_failures
from ropecheck.run.matrix.models import expand_models
from ropecheck.run.matrix.plan import Task, plan_tasks
from ropecheck.run.matrix.results import FORMAT_VERSION, Cell, Matrix, MatrixShard

DEFAULT_CONTRACT = "rounding"
Port = str | Path | Callable[..., Any]


def check_matrix(
    models: str | Path | Iterable[str | Path],
    ports: Port | Iterable[Port] | Mapping[str, Port | Mapping[str, Any]] = "numpy",
    *,
    dtypes: str | Iterable[str] = (),
    known_cells: Iterable[KnownCell] = (),
    progress: Progress | None = None,
    **settings: Any,
) -> Matrix:
    """Check every port on every model, in every type.

    Args:
        models: as `--model` takes them: also a directory of configs, or "presets" for all.
        ports: as `--port` takes them, or functions. In a mapping, each has the name of its
            column, and may be a dict of the fields of `Settings` that are its own.
        dtypes: float32, if none is given.
        known_cells: the cells that may fail.
        progress: called with the number of cells done so far, and of all cells.
        settings: the fields of `Settings` that all ports share.

    Raises:
        InputError: an argument is wrong. A bad model or port only makes its own cells errors.
    """
    shared = {"contract": DEFAULT_CONTRACT} | settings
    named = ports if isinstance(ports, Mapping) else _by_name(_several(ports))
    columns = {
        name: Settings(**shared | (dict(own) if isinstance(own, Mapping) else {"port": own}))
        for name, own in named.items()
    }
    types = _several(dtypes) or [settings.get("dtype") or "float32"]
    return fill_matrix(expand_models(_several(models)), types, columns, [*known_cells], progress)


def _several(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | Path) or callable(given) else list(given)


def _by_name(ports: Iterable[Port]) -> dict[str, Port]:
    """Two functions may have one name, as lambdas do."""
    uses: Counter[str] = Counter()
    named = {}
    for port in dict.fromkeys(ports):
        name = port_name(str(port) if isinstance(port, Path) else port)
        uses[name] += 1
        named[name if uses[name] == 1 else f"{name} ({uses[name]})"] = port
    return named


def fill_matrix(
    models: Sequence[str],
    dtypes: Sequence[str],
    ports: Mapping[str, Settings],
    known: Sequence[KnownCell] = (),
    progress: Progress | None = None,
) -> Matrix:
    """`jobs` and `shard` are those of the first port's settings."""
    started, clock = datetime.now(UTC), time.monotonic()
    dtypes = tuple(dict.fromkeys(dtypes))
    _require_valid(dtypes, ports)
    first = next(iter(ports.values()))
    shard = None if first.shard is None else MatrixShard(*parse_shard(first.shard))
    # A port in this process is called from this thread alone, and its runs use the cores.
    lanes = 1 if any(settings.in_this_process for settings in ports.values()) else first.jobs
    if lanes > 1:
        ports = {name: settings.replace(jobs=1) for name, settings in ports.items()}
    tasks = list(plan_tasks(models, dtypes, ports))
    if shard is not None:
        tasks = tasks[shard.index - 1 :: shard.count]
    cells = _fill(tasks, lanes, progress)
    return Matrix(
        format_version=FORMAT_VERSION,
        command="matrix",
        started=started.isoformat(timespec="seconds"),
        seconds=round(time.monotonic() - clock, 3),
        models=tuple(models),
        dtypes=dtypes,
        ports=tuple(ports),
        shard=shard,
        cells=tuple(with_known_failures(cell, known) for cell in cells),
    ).settled()


def _require_valid(dtypes: Sequence[str], ports: Mapping[str, Settings]) -> None:
    """What is wrong for every cell is said once."""
    if not ports:
        raise InputError("no port is named")
    for dtype in dtypes:
        numpy_dtype(dtype)
    for settings in ports.values():
        Contract.parse(settings.contract)


def _fill(tasks: Sequence[Task], count: int, progress: Progress | None) -> list[Cell]:
    waiting, total = list(reversed(tasks)), sum(map(len, tasks))
    cells: list[Cell] = []
    lock = threading.Lock()

    def next_task() -> Task | None:
        with lock:
            return waiting.pop() if waiting else None

    def work(lane: Lane) -> None:
        with closing(lane):
            for task in iter(next_task, None):
                for cell in lane.fill(task):
                    with lock:
                        cells.append(cell)
                        if progress is not None:
                            progress(len(cells), total)

    lanes = [Lane() for _ in range(min(count, len(tasks)))]
    if len(lanes) <= 1:
        work(Lane())
        return cells
    with ThreadPoolExecutor(len(lanes)) as pool:
        try:
            list(pool.map(work, lanes))
        except BaseException:
            with lock:
                waiting.clear()
            for lane in lanes:
                lane.abort()
            raise
    return cells
