"""A whole matrix: every cell is one run, checked in full."""

import dataclasses
import shlex
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ropecheck.core.errors import InputError
from ropecheck.core.port_target import port_name
from ropecheck.core.redaction import redacted
from ropecheck.options.command_line import flags_of
from ropecheck.options.commands import MATRIX
from ropecheck.options.known_failures import KnownFailure
from ropecheck.options.model import ModelOptions
from ropecheck.options.settings import Settings, settings_for
from ropecheck.results import Cell, Report
from ropecheck.results.consistency import MAX_CELLS
from ropecheck.results.known import (
    matches_any,
    notes_on_crashes,
    notes_on_unmatched,
    with_known_failures,
)
from ropecheck.run.check import Progress
from ropecheck.run.empty_run import shard_of
from ropecheck.run.matrix.column import Column
from ropecheck.run.matrix.models import expand_models
from ropecheck.run.pool import ordered_map

Port = str | Path | Callable[..., Any]


def check_matrix(
    models: str | Path | Iterable[str | Path],
    ports: Port | Iterable[Port] | Mapping[str, Port | Mapping[str, Any]] = "numpy",
    *,
    dtypes: str | Iterable[str] = (),
    known_cells: Iterable[KnownFailure] = (),
    progress: Progress | None = None,
    **settings: Any,
) -> Report:
    """Check every port on every model, in every type.

    Args:
        models: as `--model` takes them: also a directory of configs, or "presets" for all.
        ports: as `--port` takes them, or functions. In a mapping, each has the name of its
            column, and may be a dict of the fields of `Settings` that are its own.
        dtypes: float32, if none is given.
        known_cells: known failures, each for the models, ports and types that it names.
        progress: called with the number of cells done so far, and of all cells.
        settings: the fields of `Settings` that all ports share.

    Raises:
        InputError: an argument is wrong. A bad model or port only makes its own cells errors.
    """
    if misplaced := settings.keys() & {"model", "port"}:
        raise InputError(f"check_matrix takes `models` and `ports`, not {', '.join(misplaced)}")
    named = ports if isinstance(ports, Mapping) else _by_name(_several(ports))
    columns = {
        name: settings_for(
            MATRIX, **settings | (dict(own) if isinstance(own, Mapping) else {"port": own})
        )
        for name, own in named.items()
    }
    types = _several(dtypes) or [settings.get("dtype") or "float32"]
    return run_matrix(expand_models(_several(models)), types, columns, [*known_cells], progress)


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


def run_matrix(
    models: Sequence[str],
    dtypes: Sequence[str],
    columns: Mapping[str, Settings],
    known: Sequence[KnownFailure] = (),
    progress: Progress | None = None,
) -> Report:
    """`jobs` and `shard` are those of the first column's settings."""
    clock, grid = time.monotonic(), _empty_grid(models, dtypes, columns)
    cells = _fill(grid, columns, progress)
    listed = {port: (*settings.known_failures, *known) for port, settings in columns.items()}
    # The cases that an entry is for may be in another shard, or left out by -k.
    is_whole = grid.shard is None and not any(each.select for each in columns.values())
    return redacted(
        grid.replace(
            seconds=round(time.monotonic() - clock, 3),
            notes=tuple(notes_on_unmatched(_unmatched(cells, listed)) if is_whole else ()),
            cells=[_with_known_failures(cell, listed[cell.port]) for cell in cells],
        )
    )


def _empty_grid(
    models: Sequence[str], dtypes: Sequence[str], columns: Mapping[str, Settings]
) -> Report:
    """What is wrong for every cell is said once, here."""
    if not columns:
        raise InputError("no port is named")
    for dtype in dtypes:
        ModelOptions.among({"dtype": dtype})
    if (size := len(models) * len(set(dtypes)) * len(columns)) > MAX_CELLS:
        raise InputError(f"{size:,} cells is past the limit of {MAX_CELLS:,}")
    return Report(
        command="matrix",
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        seconds=0,
        models=tuple(models),
        dtypes=tuple(dict.fromkeys(dtypes)),
        ports=tuple(columns),
        flags=tuple(map(_shared_flags, columns.values())),
        shard=shard_of(next(iter(columns.values()))),
    )


def _shared_flags(settings: Settings) -> str:
    of_column = settings.replace(model=None, dtype=None, port=port_name(settings.port))
    return shlex.join(flags_of(of_column, shared_by_shards=True))


def _fill(grid: Report, settings: Mapping[str, Settings], progress: Progress | None) -> list[Cell]:
    """A port meets its cells in one order whatever `jobs` is, so that no result depends on it."""
    keys = sorted(grid.grid(), key=lambda key: grid.ports.index(key.port))
    if grid.shard is not None:
        keys = keys[grid.shard.index - 1 :: grid.shard.count]
    jobs = next(iter(settings.values())).jobs
    # A port in this process is called from this thread alone.
    in_this_process = any(each.in_this_process for each in settings.values())
    threads = 1 if in_this_process else min(jobs, len(settings))
    columns = [
        Column(own.replace(jobs=jobs // threads), [key for key in keys if key.port == port])
        for port, own in settings.items()
    ]
    done, lock = 0, threading.Lock()

    def fill(column: Column) -> list[Cell]:
        nonlocal done
        cells = []
        for cell in column.cells():
            cells.append(cell)
            with lock:
                done += 1
                if progress is not None:
                    progress(done, len(keys))
        return cells

    def abort() -> None:
        for column in columns:
            column.abort()

    filled = ordered_map(fill, columns, threads, ahead=len(columns), abort=abort)
    return [cell for cells in filled for cell in cells]


def _with_known_failures(cell: Cell, listed: Sequence[KnownFailure]) -> Cell:
    known = [entry for entry in listed if entry.applies_to(*cell.key)]
    cases = with_known_failures(cell.run.cases, known)
    notes = (*cell.run.notes, *notes_on_crashes(cases, known))
    return cell.with_run(cell.run.replace(cases=tuple(cases), notes=notes))


def _unmatched(
    cells: Sequence[Cell], listed: Mapping[str, Sequence[KnownFailure]]
) -> list[KnownFailure]:
    entries = {dataclasses.astuple(entry): entry for each in listed.values() for entry in each}
    return [
        entry
        for entry in entries.values()
        if not any(
            entry.applies_to(*cell.key) and matches_any(entry, cell.run.cases) for cell in cells
        )
    ]
