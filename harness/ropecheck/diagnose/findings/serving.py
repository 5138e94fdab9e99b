"""Findings that come from shrinking a sequence of calls. Each states when the port is wrong."""

from ropecheck.diagnose.findings import FindingKind

TITLE = "Sequences of calls"

CALL_SHAPE = FindingKind(
    id="call-shape",
    stage="call",
    meaning="The port is wrong only for some token counts, head counts or batch sizes.",
    causes="A tile that is full or partly full is handled wrongly, the launch grid is too small, "
    "or another kernel is chosen for this shape.",
    fix="Look at the launch grid, at the last tile of each loop, and at which kernel this shape "
    "selects.",
)
CALL_POSITION = FindingKind(
    id="call-position",
    stage="positions",
    meaning="The port is wrong only for some positions, or some patterns of positions in a call.",
    causes="It assumes that a call starts at position 0, or that its positions are consecutive or "
    "distinct; or it crosses the end of a page of its table wrongly.",
    fix="Look at how each token's position is read, and how the table is indexed by it.",
)
CALL_ORDER = FindingKind(
    id="call-order",
    stage="call",
    meaning="A call is right by itself, and wrong after certain earlier calls.",
    causes="Positions or tables were captured in a graph or cached by shape, or a counter "
    "outlasts the call.",
    fix="Look for positions, tables or counters that are kept from one call to the next.",
    depends_on_history=True,
)
CALL_VALUES = FindingKind(
    id="call-values",
    stage="data",
    meaning="The port is wrong only if the input has exact zeros, or NaN in a padding token.",
    causes="It divides by a value, takes a zero for padding, or masks a token by multiplying it "
    "by zero.",
    fix="Rotate each token from its own values alone, and mask by selecting, not by multiplying.",
)
LAYER_INDEX = FindingKind(
    id="layer-index",
    stage="call",
    meaning="The port is wrong only in some layers.",
    causes="The pattern of layer types is off by one, or only the first layers were set up.",
    fix="Look at how a layer's index selects its rotation.",
)
