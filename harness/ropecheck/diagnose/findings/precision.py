"""Findings about a stage that is computed in too narrow a type."""

from ropecheck.diagnose.findings import FindingKind

TITLE = "Precision"

POSITIONS_NARROW = FindingKind(
    id="positions-narrow",
    stage="positions",
    meaning="Positions are held in a type that cannot represent them all.",
    causes="Positions are cast to the model's 16-bit type, or multiplied by the frequencies under "
    "autocast or TF32.",
    fix="Keep positions in float32 or as integers. Turn autocast and TF32 off for the product of "
    "positions and frequencies.",
)
FREQUENCIES_NARROW = FindingKind(
    id="frequencies-narrow",
    stage="frequencies",
    meaning="The frequencies are held in a 16-bit type.",
    causes="inv_freq is a buffer, and is cast along with the model.",
    fix="Keep the frequencies in float32, also when the model is cast to a narrower type.",
)
TABLES_NARROW = FindingKind(
    id="tables-narrow",
    stage="tables",
    meaning="cos and sin are held in a narrower type than the data.",
    causes="The tables are cached in the model's 16-bit type, and used on float32 data.",
    fix="Keep the tables and the products in float32. If the engine runs in the narrower type, "
    "check it on cases of that type.",
)
