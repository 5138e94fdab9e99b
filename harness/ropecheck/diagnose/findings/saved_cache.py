"""Findings about what happens to keys after they are cached."""

from ropecheck.diagnose.findings import FindingKind

TITLE = "Cached keys"

MAGNITUDE_REAPPLIED = FindingKind(
    id="magnitude-reapplied",
    stage="magnitude",
    meaning="Cached keys are multiplied by the magnitude again each time that they are moved.",
    causes="A context shift or cache reuse turns the keys with the forward rotation, which "
    "includes YaRN's or LongRoPE's magnitude. llama.cpp 9222 does this.",
    fix="Move cached keys with a magnitude of 1. Until the engine does, turn off context shift and "
    "cache reuse: in llama-server, leave out --context-shift and --cache-reuse.",
)
