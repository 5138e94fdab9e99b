"""Differences from the model's outputs that leave q·k unchanged."""

from ropecheck.diagnose.findings import FindingKind

TITLE = "Conventions"

OUTPUT_ORDER = FindingKind(
    id="output-order",
    stage="wiring",
    meaning="The right pairs are rotated, but the results are stored in the other pairing's "
    "order. q·k is unchanged.",
    causes="The kernel de-interleaves q and k as it rotates them.",
    fix="If that is meant, declare it with --set output_pairing=half or --set "
    "output_pairing=interleaved.",
    is_convention=True,
)
SCORES_KEPT = FindingKind(
    id="scores-kept",
    stage="rotation",
    meaning="The outputs differ from the model's in a way that leaves q·k unchanged.",
    causes="q and k get the same permutation, sign or constant phase.",
    fix="No flag declares this convention: undo it in the function that wraps the kernel.",
    is_convention=True,
)
