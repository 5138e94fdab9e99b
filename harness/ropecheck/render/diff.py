"""How two models differ, for the terminal."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from ropecheck.models.diff.results import Drift, LayerDiff, ModelDiff, Side
from ropecheck.models.model import TEXT
from ropecheck.render.model import index_ranges, show_warnings
from ropecheck.render.text import printable

if TYPE_CHECKING:
    from ropecheck.diagnose.diff_advice import DiffAdvice

_STYLES = {"PASS": "bold green", "FAIL": "bold red", "INCOMPLETE": "bold yellow"}


def show_diff(diff: ModelDiff, console: Console, advice: Sequence["DiffAdvice"] = ()) -> None:
    """The outcome comes last, as it does for a run."""
    console.print(f"A  {printable(diff.first)}\nB  {printable(diff.second)}", soft_wrap=True)
    for layer, advised in zip_longest(diff.layers, advice):
        console.print(f"\n{_heading(layer)}", style="bold")
        for difference in layer.differences:
            console.print(f"  {difference.field}")
            for label, side in (("A", difference.first), ("B", difference.second)):
                console.print(_side(label, side), soft_wrap=True)
        if layer.drift:
            console.print(f"  {_drift(layer.drift)}", soft_wrap=True)
        if advised and advised.effect:
            console.print(f"  effect: {advised.effect}", soft_wrap=True)
        for fix in advised.fixes if advised else ():
            console.print(Text(f"  to make B like A: {printable(fix)}"), soft_wrap=True)
    if diff.weights or diff.unchecked or diff.notes or diff.warnings:
        console.print()
    if diff.weights and diff.weights.status != "skip":
        console.print(f"weights: {printable(diff.weights.message)}", soft_wrap=True)
    for problem in diff.unchecked:
        console.print(f"not compared: {printable(problem)}", soft_wrap=True)
    for note in diff.notes:
        console.print(f"note: {printable(note)}", soft_wrap=True)
    show_warnings(diff.warnings, console)
    console.print(_last_line(diff), soft_wrap=True)


def _heading(layer: LayerDiff) -> str:
    words = [] if layer.part == TEXT else [f"{layer.part}:"]
    if layer.layer_type or not layer.indices:
        words.append(layer.layer_type or "all")
    words.append("layer" if len(layer.indices) == 1 else "layers")
    return printable(" ".join([*words, index_ranges(layer.indices)]).rstrip())


def _side(label: str, side: Side) -> Text:
    origin = f"  ({printable(side.origin)})" if side.origin else ""
    return Text.assemble(f"    {label}  {printable(side.value)}", (origin, "dim"))


def _drift(drift: Drift) -> str:
    radians = f"{drift.radians:,.0f}" if drift.radians >= 100 else f"{drift.radians:.3g}"
    return (
        f"{drift.pairs_differing} of {drift.pairs} pairs differ, by up to {radians} radians "
        f"(pair {drift.pair}) at position {drift.position:,.10g}"
    )


def _last_line(diff: ModelDiff) -> Text:
    fields = [each.field for layer in diff.layers for each in layer.differences]
    if diff.weights and diff.weights.status == "fail":
        fields.append("the order of Q and K")
    if fields:
        summary = f"the models differ in {', '.join(dict.fromkeys(fields))}"
    elif diff.outcome == "INCOMPLETE":
        summary = "no difference was found, but not everything could be compared"
    else:
        summary = "the rotations agree"
    scope = list(diff.scope)
    if diff.unchecked and diff.outcome != "INCOMPLETE":
        scope.append(f"{len(diff.unchecked)} not compared")
    if scope:
        summary += f" ({'; '.join(scope)})"
    return Text.assemble("\n", (diff.outcome, _STYLES[diff.outcome]), f"  {printable(summary)}")
