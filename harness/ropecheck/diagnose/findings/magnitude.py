"""Findings about m, the factor that YaRN and LongRoPE put on cos and sin."""

from ropecheck.diagnose.findings import FindingKind

TITLE = "Magnitude"

MAGNITUDE = FindingKind(
    id="magnitude",
    stage="magnitude",
    meaning="The rotated channels are scaled by the wrong factor.",
    causes="The formula for m is wrong, or an attention factor is applied that the model does not "
    "have.",
    fix="Look at what cos and sin, or the results, are multiplied by.",
)
MAGNITUDE_MISSING = FindingKind(
    id="magnitude-missing",
    stage="magnitude",
    meaning="The magnitude m is left out.",
    causes="Only the frequencies of the scaling were ported, or the engine folds m² into its "
    "softmax scale.",
    fix="Multiply cos and sin by m. If the engine folds m² into its softmax scale, --set "
    "mscale_in=softmax declares that, but the magnitude then goes unchecked.",
)
MAGNITUDE_TWICE = FindingKind(
    id="magnitude-twice",
    stage="magnitude",
    meaning="The magnitude m is applied twice.",
    causes="Both the tables and the result are multiplied by m, or a cache shift uses tables that "
    "include it.",
    fix="Multiply by m once, in the tables or in the result.",
)
ATTENTION_FACTOR_IGNORED = FindingKind(
    id="attention-factor-ignored",
    stage="magnitude",
    meaning="m comes from the default formula, although the config states attention_factor.",
    causes="The key is not read, or was lost in a conversion.",
    fix="Where the config has attention_factor, that is m.",
)
MSCALE_IGNORED = FindingKind(
    id="mscale-ignored",
    stage="magnitude",
    meaning="m comes from the default formula, although the config has mscale keys.",
    causes="DeepSeek's mscale and mscale_all_dim, or LongRoPE's short_mscale and long_mscale, are "
    "not read.",
    fix="With mscale and mscale_all_dim, m is the ratio of their two scales. LongRoPE's "
    "short_mscale and long_mscale are m itself.",
)
MAGNITUDE_UNEVEN = FindingKind(
    id="magnitude-uneven",
    stage="tables",
    meaning="cos and sin are scaled by different factors.",
    causes="The magnitude m is applied to only one of the two tables.",
    fix="Multiply both cos and sin by m.",
)
