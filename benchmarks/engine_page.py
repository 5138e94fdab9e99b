"""The parts of docs/engines.md that are made from results. The page's comments mark them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from engine_columns import ENGINES
from engine_results import ROOT, Column, Effect, Fault, Result, fault_script

from ropecheck.models import preset_names

Columns = Mapping[str, Column]

_MARKS = {"pass": "✓", "partial": "(✓)", "unchecked": "–"}


def rewrite_page(page: str, columns: Columns, faults: Sequence[Fault]) -> str:
    parts = {
        "headline": [_headline(columns, faults)],
        "engines": _engines(columns, faults),
        "grid": _grid(columns, faults),
        "faults": _faults(columns, faults),
    }

    def filled(part: re.Match[str]) -> str:
        return "\n".join([f"<!-- {part[1]} -->", "", *parts[part[1]], "", "<!-- end -->"])

    return re.sub(r"<!-- (\w+) -->.*?<!-- end -->", filled, page, flags=re.S)


def _headline(columns: Columns, faults: Sequence[Fault]) -> str:
    real = [fault for fault in faults if not fault.convention]
    faulty = {engine for fault in real for engine in fault.engines}
    checked = sum(map(_count_checked, columns.values()))
    return (
        f"**{len(columns)} engines against {len(preset_names())} models: {len(real)} confirmed "
        f"faults, in {len(faulty)} of the engines.** {checked} pairs of an engine and a model "
        "could be checked."
    )


def _count_checked(column: Column) -> int:
    return sum(result.status != "unchecked" for result in column.results.values())


def _engines(columns: Columns, faults: Sequence[Fault]) -> Iterator[str]:
    yield from _header(["Engine", "Version", "Types", "Models checked", "Wrong"], right=2)
    for name, column in columns.items():
        (package, version), *others = column.versions.items()
        if name.lower() not in package:
            version = f"that of {package} {version}"
        wrong = {
            model
            for model, result in column.results.items()
            for fault in faults
            if result.status == "fail" and fault.covers(name, model) and not fault.convention
        }
        versions = ", ".join([version, *(f"with {each} {number}" for each, number in others)])
        types = ", ".join(ENGINES[name].dtypes) or "its defaults"
        yield _row([name, versions, types, str(_count_checked(column)), str(len(wrong))])


def _grid(columns: Columns, faults: Sequence[Fault]) -> Iterator[str]:
    yield from _header(["Model", *columns])
    for model in preset_names():
        marks = (_mark(name, model, each.results[model], faults) for name, each in columns.items())
        yield _row([model, *marks])


def _mark(engine: str, model: str, result: Result, faults: Sequence[Fault]) -> str:
    if result.status != "fail":
        return _MARKS[result.status]
    return " ".join(
        f"[{number}](#{number})" if fault.convention else f"**[✗ {number}](#{number})**"
        for number, fault in enumerate(faults, 1)
        if fault.covers(engine, model)
    )


def _faults(columns: Columns, faults: Sequence[Fault]) -> Iterator[str]:
    for number, fault in enumerate(faults, 1):
        name, *others = fault.engines
        title = " and ".join(filter(None, [", ".join([name, *others[:-1]]), *others[-1:]]))
        details = [f"Source: {fault.source}."]
        if fault.setup:
            title += f", {fault.setup}"
            details.append(fault.shown_by or "")
        else:
            effect, script = columns[name].effects[fault.id], fault_script(name).relative_to(ROOT)
            title += f", {effect.model}" + " (a convention)" * fault.convention
            details.insert(0, f"Effect: {_effect(effect)} ([script](../{script})).")
            details.append(_how_found(name, effect.model, columns[name].results[effect.model]))
        details += [f"Canary: {fault.canary}"] if fault.canary else []
        details += [f"Later: {fault.later}"] if fault.later else []
        yield f'{number}. <a id="{number}"></a>**{title}.** {fault.cause}'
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


def _how_found(name: str, model: str, result: Result) -> str:
    engine = ENGINES[name]
    ids = " and ".join(f"`{each}`" for each in result.findings)
    outcome = f"finds {ids}" if ids else "fails"
    if engine.port is None:
        return f"The audit of `ropecheck canary --model {model}` {outcome}."
    command = f"ropecheck run --model {model} --port {engine.port} --contract rounding"
    if "float32" not in result.failing_dtypes:
        command += f" --dtype {result.failing_dtypes[0]}"
    if engine.environment:
        command += f" --python .engines/{engine.environment}/bin/python"
    return f"`{command}` {outcome}."


def _header(titles: Sequence[str], right: int = 0) -> list[str]:
    """The last `right` columns hold numbers."""
    return [_row(titles), "|" + "---|" * (len(titles) - right) + "---:|" * right]


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
