"""A diagnosis in the terminal: the measured rotation beside the expected one, then the findings."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.console import Console
from rich.text import Text

from ropecheck.diagnose.result import Diagnosis, Measurement, Rotation
from ropecheck.render.findings import finding_details
from ropecheck.render.summary import sentence
from ropecheck.render.terminal import paragraph, print_lines, print_verdict, text_width
from ropecheck.render.terminal.run import labelled_lines
from ropecheck.render.text import printable
from ropecheck.results import Run

_SHOWN_PAIRS = 10
# A smaller relative error does not show in the five digits of a ratio.
_VISIBLE_ERROR = 1e-4


def print_diagnosis(
    console: Console, diagnosis: Diagnosis, run: Run, *, verbose: bool = False
) -> None:
    width = text_width(console)
    model = f", model {diagnosis.model}" if diagnosis.model else ""
    lines = list(paragraph(f"Port {diagnosis.port}{model}", width))
    for measurement in diagnosis.measurements:
        lines += [Text(), *_measurement(measurement, width, verbose)]
    for note in diagnosis.notes:
        if note not in (*run.notes, *run.warnings):  # Those come with the verdict.
            lines += [Text(), *paragraph(note, width)]
    for finding in diagnosis.findings:
        label, style = ("CONVENTION ", "yellow") if finding.convention else ("FINDING ", "bold red")
        lines += [Text(), *paragraph(f"{sentence(finding)} [{finding.id}]", width, label, style)]
        lines += labelled_lines(finding_details(finding), width)
    if diagnosis.saved:
        lines += [Text(), Text("The smallest case that shows it, for `ropecheck run`:")]
        lines += [Text(f"    {printable(path)}") for path in diagnosis.saved]
    elif diagnosis.findings:
        lines += [Text(), Text("--save DIR stores the smallest case that shows it.", "dim")]
    print_lines(console, lines)
    print_verdict(console, run, findings=False)


def _facts(rotation: Rotation) -> dict[str, object]:
    width, start = rotation.rotary_dim, rotation.rotary_offset or 0
    facts = {
        "channels": width and f"{start} to {start + width - 1}",
        "pairing": rotation.pairing,
        "results stored": rotation.output_pairing,
        "direction": {1: "forwards", -1: "backwards", None: None}[rotation.direction],
        "magnitude": None if rotation.magnitude is None else f"{rotation.magnitude:.6g}",
    }
    return dict(facts)


def _measurement(measurement: Measurement, width: int, verbose: bool) -> Iterator[Text]:
    expected, recovered = measurement.expected, measurement.recovered
    yield from paragraph(
        f"{measurement.case}: {measurement.description}", width, "Measured on ", "bold"
    )

    def row(label: str, due: object, got: object, remark: str | None = None) -> Text:
        remark = "differs" * (got not in (None, due)) if remark is None else remark
        cells = f"  {label:16}{due!s:>15}{'?' if got is None else got!s:>15}  "
        return Text.assemble(cells if remark else cells.rstrip(), (remark, "red"))

    yield Text(f"  {'':16}{'expected':>15}{'recovered':>15}", "bold")
    for (label, due), got in zip(_facts(expected).items(), _facts(recovered).values(), strict=True):
        yield row(label, due, got, "" if label == "magnitude" and _close(due, got) else None)
    for given, used in zip(expected.positions, recovered.positions, strict=True):
        yield row("position", given, used)
    frequencies = list(zip_longest(expected.frequencies, recovered.frequencies))
    for pair in range(len(frequencies)) if verbose else _shown_pairs(frequencies):
        rate, found = frequencies[pair]
        ratio = f"× {found / rate:.5g}" if rate and found is not None else ""
        remark = ratio if measurement.differences and ratio != "× 1" else ""
        shown = ("–" if rate is None else f"{rate:.6e}", None if found is None else f"{found:.6e}")
        axis = ""
        if expected.axes and recovered.axes and pair < min(len(expected.axes), len(recovered.axes)):
            axes = expected.axes[pair], recovered.axes[pair]
            axis = f" axis {axes[1]}, not {axes[0]}" * (axes[0] != axes[1])
        yield row(f"pair {pair} (rad)", *shown, (remark + axis).strip())
    for difference in measurement.differences:
        yield from paragraph(f"{difference[0].upper()}{difference[1:]}.", width, "  ")


def _shown_pairs(frequencies: Sequence[tuple[float | None, float | None]]) -> list[int]:
    """An even spread, and the pair that is furthest from its expected frequency."""
    last, count = len(frequencies) - 1, min(_SHOWN_PAIRS, len(frequencies))
    pairs = {index * last // max(count - 1, 1) for index in range(count)}
    errors = [abs(got / due - 1) if due and got is not None else 0 for due, got in frequencies]
    if errors and max(errors) > _VISIBLE_ERROR:
        pairs.add(errors.index(max(errors)))
    return sorted(pairs)


def _close(due: object, got: object) -> bool:
    return got is not None and abs(float(str(due)) - float(str(got))) < 0.005
