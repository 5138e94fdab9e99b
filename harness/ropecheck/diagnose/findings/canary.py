"""Findings that only a canary can make."""

from ropecheck.diagnose.findings import FindingKind

TITLE = "Canaries"

LAYER_TYPE = FindingKind(
    id="layer-type",
    stage="frequencies",
    meaning="A layer gets the rotation of another of the model's layer types.",
    causes="The engine has the pattern of sliding and full layers wrong, or builds one table for "
    "all layers.",
    fix="Choose each layer's theta and scaling by its entry in layer_types, or by "
    "sliding_window_pattern.",
)
