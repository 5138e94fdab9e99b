"""A model's rotations, and the list of presets, for the terminal."""

from collections.abc import Collection, Iterable, Sequence

from rich.console import Console
from rich.text import Text

from ropecheck.models.model import Model
from ropecheck.models.summary import LayerSummary, ModelSummary
from ropecheck.render.text import printable
from ropecheck.spec import RopeSpec


def show_model(summary: ModelSummary, console: Console) -> None:
    """What was understood comes first, then the warnings, then the long tables."""
    heads = f"{summary.q_heads} query and {summary.kv_heads} key heads"
    console.print(Text.assemble((printable(summary.name), "bold"), f": {heads}"), soft_wrap=True)
    for layer in summary.layers:
        console.print(f"\n{_layers(layer.layer_type)}", style="bold")
        _show_rows(_sources(layer), console, indent="  ")
    for layer_type in summary.unrotated:
        console.print(Text.assemble("\n", (_layers(layer_type), "bold"), " do not rotate"))
    if summary.warnings:
        console.print()
    show_warnings(summary.warnings, console)
    for layer in summary.layers:
        console.print(f"\nFrequencies of {_layers(layer.layer_type)}", style="bold")
        _show_rows(_frequencies(layer), console, indent="  ", right=range(5))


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
    _show_rows(rows, console, right=[3])


def _scaling(spec: RopeSpec | None) -> str:
    if spec is None:
        return "unrotated"
    names = [spec.scaling and spec.scaling.kind, spec.axes and "M-RoPE"]
    return " ".join(str(name) for name in names if name) or "none"


def _layers(layer_type: str | None) -> str:
    return f"{printable(layer_type or 'all')} layers"


def _show_rows(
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
    extras = ["slowed by"] * bool(layer.scaling) + ["axis"] * bool(layer.axes)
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
