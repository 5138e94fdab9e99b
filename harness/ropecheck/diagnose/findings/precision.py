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
ANGLES_NARROW = FindingKind(
    id="angles-narrow",
    stage="angles",
    meaning="The product of position and frequency is rounded to a narrow type.",
    causes="The outer product runs in the 16-bit type of the model, or under autocast.",
    fix="Multiply positions and frequencies in float32, and cast only cos and sin.",
)
DATA_NARROW = FindingKind(
    id="data-narrow",
    stage="data",
    meaning="q and k, or the results, pass through a narrower type than their own.",
    causes="A kernel that was written for 16-bit data converts float32 tensors on entry or exit.",
    fix="Keep the data in its own type. If the engine runs in the narrower type, check it with "
    "that --dtype.",
)
TABLES_COARSE = FindingKind(
    id="tables-coarse",
    stage="tables",
    meaning="cos and sin have small errors that do not grow with the position.",
    causes="They come from a short lookup table, an interpolated one, a fixed-point one, or a "
    "polynomial of low degree.",
    fix="Compute cos and sin to the precision of float32, or of the data.",
)
COARSE_SINE = FindingKind(
    id="coarse-sine",
    stage="tables",
    meaning="cos and sin are off by no more than 2^-11, as shader languages allow.",
    causes="Metal's fast sine is good to about 2^-13, and WGSL's to 2^-11.",
    fix="Use a precise sine, such as precise::sin in Metal, or pass in tables. If that "
    "precision is intended, admit it with --contract rounding --reference coarse-sine.",
)
QUANTISED = FindingKind(
    id="quantised",
    stage="data",
    meaning="The outputs for k lie on the grid of an 8-bit or 4-bit format.",
    causes="The kernel writes a quantised KV cache, and the test reads it back.",
    fix="Declare the format with --stored-as, so that the rotation is checked through it.",
)
ARGUMENT_REDUCTION = FindingKind(
    id="argument-reduction",
    stage="tables",
    meaning="This is a note, not a fault: the errors are those of a fast sine, and count as "
    "rounding.",
    causes="A GPU's sine takes whole turns off the angle in float32, so its error grows with the "
    "position.",
    fix="None is needed. To pass, use --contract rounding.",
    names_cause=False,
)
