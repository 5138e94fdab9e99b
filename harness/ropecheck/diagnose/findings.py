"""The id of every finding.

docs/explanation/diagnosis.md lists them, and users' programs rely on them.
"""

from typing import Literal

from ropecheck.results import Finding

FindingId = Literal[
    # Pairs
    "pairing",
    "direction",
    "applied-twice",
    "sine-sign",
    "cos-sin-swapped",
    "table-layout",
    "in-place-overwrite",
    # Width
    "partial-lost",
    "partial-twice",
    "rotary-dim",
    "block-offset",
    "exponent-divisor",
    "proportional-as-partial",
    "width-padded",
    "tail-unrotated",
    "passed-channels",
    # Tensors
    "q-unrotated",
    "k-unrotated",
    "tensor-dependent",
    "head-dependent",
    "heads-as-time",
    "value-dependent",
    "view-as-dense",
    "input-changed",
    "stray-write",
    "unwritten",
    # Calls
    "large-call",
    "run-to-run",
    "history",
    "stale-cache",
    "stale-length",
    "batch-positions",
    "batch-dependent",
    "token-dependent",
    "split-dependent",
    "failed",
    # Positions
    "token-index",
    "positions-consecutive",
    "position-shared",
    "offset-ignored",
    "offset-not-advanced",
    "offset-shared",
    "sequence-not-reset",
    "positions-int32",
    "positions-as-dense",
    "positions-whole",
    "position-offset",
    "table-short",
    "negative-positions",
    # Precision
    "positions-narrow",
    "frequencies-narrow",
    "tables-narrow",
    # Theta
    "theta",
    "theta-default",
    "theta-other-layer",
    "frequencies-zero",
    "unwanted-rotation",
    # Scalings
    "scaling-dropped",
    "scaling-factor",
    "llama3-ramp-length",
    "dynamic-below-trained",
    "dynamic-length",
    "longrope-switch",
    "longrope-one-table",
    "longrope-swapped",
    # YaRN
    "yarn-formula",
    "yarn-truncate",
    "yarn-ramp-clamped",
    "yarn-ramp-length",
    "yarn-ramp-reversed",
    "yarn-betas-swapped",
    "yarn-betas-default",
    "yarn-factor-ratio",
    # Magnitude
    "magnitude",
    "magnitude-missing",
    "magnitude-twice",
    "attention-factor-ignored",
    "mscale-ignored",
    # M-RoPE
    "mrope-first-axis",
    "mrope-layout",
    "mrope-axes",
    # Images and video
    "axes-swapped",
    "axes-bands",
    "axes-one-ladder",
    # Operations
    "no-gradient",
    "norm-missing",
    "norm-order",
    "norm-weight",
    "norm-eps",
    "query-scale-missing",
    "query-scale",
    # Conventions
    "output-order",
    "scores-kept",
    # No known cause
    "unexplained",
]


def finding(
    id: FindingId, message: str, fix: str | None = None, *, convention: bool = False
) -> Finding:
    """`message` goes on from the words "The port"."""
    return Finding(id=id, message=message, fix=fix, convention=convention)


def unexplained(description: str) -> Finding:
    return finding("unexplained", f"is wrong in a way that is unexplained: {description}")
