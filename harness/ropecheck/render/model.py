"""A model's rotations, and the list of presets, for the terminal."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from rich.console import Console
from rich.text import Text

from ropecheck.core.spec import RopeSpec
from ropecheck.models.model import TEXT, Model
from ropecheck.models.summary import LayerSummary, ModelSummary
from ropecheck.render.text import printable

_RUNS_SHOWN = 3


def show_model(summary: ModelSummary, console: Console) -> None:
    """What was understood comes first, then the warnings, then the long tables."""
    title = summary.name if summary.part == TEXT else f"{summary.name}, {summary.part}"
    _show_part(title, summary, console)
    for other in summary.other_parts:
        console.print()
        _show_part(f"--part {other.part}", other, console, shown=summary.warnings)
    for unread in summary.unread_parts:
        label = (f"--part {printable(unread.part)}", "bold")
        console.print(Text.assemble("\n", label, f": {printable(unread.problem)}"))
    whose = f" ({printable(summary.part)})" if len(summary.parts) > 1 else ""
    for layer in summary.layers:
        console.print(f"\nFrequencies of {_layers(layer.layer_type, summary)}{whose}", style="bold")
        show_rows(_frequencies(layer), console, indent="  ", right=range(5))


def _show_part(
    title: str, summary: ModelSummary, console: Console, shown: Collection[str] = ()
) -> None:
    """`shown` are the warnings that have been shown already."""
    heads = f"{summary.q_heads} query and {summary.kv_heads} key heads"
    console.print(Text.assemble((printable(title), "bold"), f": {heads}"), soft_wrap=True)
    if summary.grid:
        console.print(f"grid: {summary.grid.describe()}")
    for layer in summary.layers:
        heading = Text.assemble("\n", (_layers(layer.layer_type, summary), "bold"))
        if 0 < len(layer.indices) < summary.layer_count:
            heading.append(f": {index_ranges(layer.indices)} of {summary.layer_count}")
        console.print(heading)
        show_rows(_sources(layer), console, indent="  ")
    for layer_type in summary.unrotated:
        console.print(Text.assemble("\n", (_layers(layer_type, summary), "bold"), " do not rotate"))
    if scale := summary.query_scale:
        position = "(p + 1)" if scale.offset else "p"
        console.print(
            f"\nThe {summary.query_scale_in} layers scale q by "
            f"1 + {scale.beta:g} · ln(1 + floor({position} / {scale.length})).\n"
            "--query-scale declares that a port does so too."
        )
    if warnings := [warning for warning in summary.warnings if warning not in shown]:
        console.print()
        show_warnings(warnings, console)


def index_ranges(indices: Sequence[int]) -> str:
    """As "0-2, 4-6, 8-10, …, 44-46"."""
    runs = [
        [index for _, index in run]
        for _, run in groupby(enumerate(indices), key=lambda item: item[1] - item[0])
    ]
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    if len(texts) > _RUNS_SHOWN + 2:
        texts = [*texts[:_RUNS_SHOWN], "…", texts[-1]]
    return ", ".join(texts)


def show_warnings(warnings: Iterable[str], console: Console) -> None:
    """Each on one line, so that an override in it can be copied whole."""
    for warning in warnings:
        console.print(Text.assemble(("warning: ", "yellow"), printable(warning)), soft_wrap=True)


def show_presets(models: Iterable[Model], console: Console) -> None:
    rows = [["preset", "rotated", "pairing", "context", "scaling"]]
    for model in models:
        first = model.specs[0]
        scalings = [_scaling(layer.spec) for layer in model.layer_types]
        widths = dict.fromkeys(f"{spec.rotary_dim}/{spec.head_dim}" for spec in model.specs)
        context = f"{first.max_position:,}"
        rows.append([model.name, " ".join(widths), first.pairing, context, ", ".join(scalings)])
    show_rows(rows, console, right=[3])


def _scaling(spec: RopeSpec | None) -> str:
    if spec is None:
        return "unrotated"
    names = [spec.scaling and spec.scaling.kind, spec.axes and "M-RoPE"]
    return " ".join(str(name) for name in names if name) or "none"


def _layers(layer_type: str | None, summary: ModelSummary) -> str:
    rotating = sum(len(layer.indices) for layer in summary.layers)
    unnamed = "rotating" if rotating < summary.layer_count else "all"
    return f"{printable(layer_type or unnamed)} layers"


def show_rows(
    rows: Sequence[Sequence[str]], console: Console, indent: str = "", right: Collection[int] = ()
) -> None:
    """Aligned columns under a header. A key too long for its line moves down, and stays whole."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        *cells, last = (
            cell.rjust(width) if column in right else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        line = (indent + "  ".join([*cells, last])).rstrip()
        if len(line) > console.width and not right:
            line = f"{(indent + '  '.join(cells)).rstrip()}\n{last.rstrip():>{console.width - 1}}"
        console.print(line, style="dim" if number == 0 else None, soft_wrap=True)


def _sources(layer: LayerSummary) -> list[list[str]]:
    rows = [[item.field, printable(item.value), printable(item.origin)] for item in layer.sources]
    m = ["m", f"{layer.mscale:.9g}", "the scaling" if layer.scaling else "no scaling"]
    return [["field", "value", "from"], *rows, m]


def _frequencies(layer: LayerSummary) -> list[list[str]]:
    """The pairs that do not turn come last, and share one row."""
    extras = []
    if layer.scaling:
        extras.append("slowed by")
    if layer.axes:
        extras.append("axis")
    rows = [["pair", "inv_freq", "wavelength", *extras]]
    for pair, frequency in enumerate(layer.inv_freq):
        if not frequency:
            rows.append([f"{pair}-{len(layer.inv_freq) - 1}", "0", "never", *[""] * len(extras)])
            break
        rows.append([str(pair), f"{frequency:.7e}", f"{layer.wavelength[pair]:,.1f}"])
        if layer.scaling:
            rows[-1].append(f"{layer.divisor[pair]:.4f}")
        if layer.axes:
            rows[-1].append(str(layer.axes[pair]))
    return rows
