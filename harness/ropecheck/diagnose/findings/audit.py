"""Findings that only the audit of a whole model can make."""

from ropecheck.diagnose.findings import FindingKind

TITLE = "Audits"

OWN_POSITIONS = FindingKind(
    id="own-positions",
    stage="positions",
    meaning="The engine gives tokens the wrong positions when it numbers them itself.",
    causes="The length of the cache, or the padding of a batch row, is not taken into account.",
    fix="Number each sequence's tokens from 0, skip its padding, and continue from the length of "
    "its cache.",
)
LAYER_UNROTATED = FindingKind(
    id="layer-unrotated",
    stage="frequencies",
    meaning="A layer that should rotate its keys does not.",
    causes="The engine has the pattern of layers without a rotation wrong.",
    fix="Check which layers it takes for those without a rotation, and that it passes positions.",
)
SOFTMAX_SCALE = FindingKind(
    id="softmax-scale",
    stage=None,
    meaning="q·k is multiplied by the wrong factor before the softmax.",
    causes="The square of YaRN's magnitude is missing in multi-head latent attention, or "
    "query_pre_attn_scalar is ignored.",
    fix="Use the model's softmax scale.",
)
WEIGHT_ORDER = FindingKind(
    id="weight-order",
    stage="wiring",
    meaning="The rows of the Q and K weights are not in the order that the engine's pairing needs.",
    causes="A converter did not permute them, permuted them twice, or used the wrong head count "
    "for K.",
    fix="Convert the model again, with the permutation that the engine's pairing needs.",
)
CACHE_ROTATED_AGAIN = FindingKind(
    id="cache-rotated-again",
    stage=None,
    meaning="Keys that are already in the cache are rotated again in later steps.",
    causes="The rotation is applied to the keys that the cache returns, past ones included.",
    fix="Rotate only the new tokens' keys, and do so before they are stored.",
)
