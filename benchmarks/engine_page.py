"""The parts of docs/engines.md that are made from results. The page's comments mark them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from engine_columns import ENGINES, ROOT, Column, Effect, Fault, fault_script
from ropecheck.run.matrix.results import Cell

from ropecheck.models import preset_names

Columns = Mapping[str, Column]


def rewrite_page(page: Path, columns: Columns, faults: Sequence[Fault]) -> None:
    parts = {
        "headline": [_headline(columns, faults)],
        "engines": _engines(columns, faults),
        "grid": _grid(columns, faults),
        "faults": _faults(columns, faults),
    }

    def filled(part: re.Match[str]) -> str:
        return "\n".join([f"<!-- {part[1]} -->", "", *parts[part[1]], "", "<!-- end -->"])

    text = re.sub(r"<!-- (\w+) -->.*?<!-- end -->", filled, page.read_text("utf-8"), flags=re.S)
    page.write_text(text, "utf-8")


def _headline(columns: Columns, faults: Sequence[Fault]) -> str:
    real = [fault for fault in faults if not fault.convention]
    faulty = {engine for fault in real for engine in fault.engines}
    checked = sum(len(_checked(column)) for column in columns.values())
    return (
        f"**{len(columns)} engines against {len(preset_names())} models: {len(real)} confirmed "
        f"faults, in {len(faulty)} of the engines.** {checked} pairs of an engine and a model "
        "could be checked."
    )


def _checked(column: Column) -> set[str]:
    return {cell.model for cell in column.cells if cell.checked}


def _engines(columns: Columns, faults: Sequence[Fault]) -> Iterator[str]:
    yield from _header(["Engine", "Version", "Types", "Models checked", "Wrong"], right=2)
    for name, column in columns.items():
        (package, version), *others = column.versions.items()
        if name.lower() not in package:
            version = f"that of {package} {version}"
        wrong = {
            cell.model
            for cell in column.cells
            for fault in faults
            if cell.failed and fault.covers(name, cell) and not fault.convention
        }
        versions = ", ".join([version, *(f"with {each} {number}" for each, number in others)])
        types = ", ".join(ENGINES[name].dtypes)
        yield _row([name, versions, types, str(len(_checked(column))), str(len(wrong))])


def _grid(columns: Columns, faults: Sequence[Fault]) -> Iterator[str]:
    yield from _header(["Model", *columns])
    for model in preset_names():
        marks = (
            _mark(name, [cell for cell in column.cells if cell.model == model], faults)
            for name, column in columns.items()
        )
        yield _row([model, *marks])


def _mark(engine: str, cells: Sequence[Cell], faults: Sequence[Fault]) -> str:
    """For one model, in all types."""
    links = [
        f"[{number}](#{number})" if fault.convention else f"**[✗ {number}](#{number})**"
        for number, fault in enumerate(faults, 1)
        if any(cell.failed and fault.covers(engine, cell) for cell in cells)
    ]
    if links:
        return " ".join(links)
    if not any(cell.checked for cell in cells):
        return "–"
    return "(✓)" if any(map(_is_partial, cells)) else "✓"


def _is_partial(cell: Cell) -> bool:
    """Whether the engine declined a case. One that is left out for its size has no rerun."""
    return cell.run is None or any(case.status == "skip" and case.rerun for case in cell.run.cases)


def _faults(columns: Columns, faults: Sequence[Fault]) -> Iterator[str]:
    for number, fault in enumerate(faults, 1):
        name = fault.engines[0]
        effect = columns[name].effects[fault.id]
        cell = next(
            cell
            for cell in columns[name].cells
            if cell.model == effect.model and fault.covers(name, cell)
        )
        title = f"{' and '.join(fault.engines)}, {cell.model}"
        if fault.convention:
            title += " (a convention)"
        script = fault_script(name).relative_to(ROOT)
        yield f'{number}. <a id="{number}"></a>**{title}.** {fault.cause}'
        details = [
            f"Effect: {_effect(effect)} ([script](../{script})).",
            f"Source: {fault.source}.",
            f"`{_command(name, cell)}` {_findings(cell)}.",
        ]
        yield from (f"    - {detail}" for detail in details)


def _effect(effect: Effect) -> str:
    if effect.missing_rows:
        return f"no angle at all for {effect.missing_rows:,} positions from {effect.position:,} on"
    text = "0 radians"
    if effect.wrong_pairs:
        radians = f"{effect.radians:,.0f}" if effect.radians >= 10 else f"{effect.radians:.2g}"
        text = (
            f"{effect.wrong_pairs} of {effect.pairs} pairs are up to {radians} radians off at "
            f"position {effect.position:,}"
        )
    return text if effect.gain == 1 else f"{text}, and q and k are {effect.gain} times their size"


def _command(name: str, cell: Cell) -> str:
    engine = ENGINES[name]
    command = f"ropecheck run --model {cell.model} --port {engine.port} --contract rounding"
    if cell.dtype != "float32":
        command += f" --dtype {cell.dtype}"
    if engine.environment:
        command += f" --python .engines/{engine.environment}/bin/python"
    return command


def _findings(cell: Cell) -> str:
    ids = dict.fromkeys(f"`{finding.id}`" for finding in cell.findings)
    return f"finds {' and '.join(ids)}" if ids else "fails"


def _header(titles: Sequence[str], right: int = 0) -> list[str]:
    """The last `right` columns hold numbers."""
    return [_row(titles), "|" + "---|" * (len(titles) - right) + "---:|" * right]


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
