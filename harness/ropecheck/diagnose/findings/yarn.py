"""Findings about YaRN's frequencies."""

from ropecheck.diagnose.findings import FindingKind

TITLE = "YaRN"

YARN_FORMULA = FindingKind(
    id="yarn-formula",
    stage="frequencies",
    meaning="YaRN's factor is on the wrong side of the power of theta.",
    causes="The port computes 1 / (factor · theta)^(2i/d) where the model has 1 / (factor · "
    "theta^(2i/d)), or the reverse.",
    fix="Divide each slow frequency by the factor, after taking the power of theta.",
)
YARN_TRUNCATE = FindingKind(
    id="yarn-truncate",
    stage="frequencies",
    meaning="The ends of YaRN's ramp are rounded to whole pairs when they should not be, or the "
    "reverse.",
    causes="The key truncate, which gpt-oss sets to false, is ignored.",
    fix="Round the ends outwards, unless the config has truncate: false.",
    quantity="yarn ramp",
)
YARN_RAMP_CLAMPED = FindingKind(
    id="yarn-ramp-clamped",
    stage="frequencies",
    meaning="The end of YaRN's ramp is clamped to the last pair.",
    causes="The bound is rotary_dim/2 − 1, where the published code has rotary_dim − 1.",
    fix="Clamp the ends to rotary_dim − 1.",
    quantity="yarn ramp",
)
YARN_RAMP_LENGTH = FindingKind(
    id="yarn-ramp-length",
    stage="frequencies",
    meaning="YaRN's ramp is placed from the wrong context length.",
    causes="max_position_embeddings is read in place of original_max_position_embeddings.",
    fix="Place the ramp from original_max_position_embeddings.",
    quantity="yarn ramp",
    setting="scaling",
)
YARN_RAMP_REVERSED = FindingKind(
    id="yarn-ramp-reversed",
    stage="frequencies",
    meaning="YaRN slows the fast pairs, and leaves the slow ones as they are.",
    causes="The blend uses ramp where it needs 1 − ramp.",
    fix="Blend as slow · ramp + plain · (1 − ramp).",
    quantity="yarn ramp",
)
YARN_BETAS_SWAPPED = FindingKind(
    id="yarn-betas-swapped",
    stage="frequencies",
    meaning="beta_fast and beta_slow are exchanged.",
    causes="Two arguments are in the wrong order.",
    fix="Place the start of the ramp from beta_fast, and its end from beta_slow.",
    quantity="yarn ramp",
)
YARN_BETAS_DEFAULT = FindingKind(
    id="yarn-betas-default",
    stage="frequencies",
    meaning="The default betas, 32 and 1, are used in place of the model's.",
    causes="The keys are not read, or were lost in a conversion.",
    fix="Read beta_fast and beta_slow from the config.",
    quantity="yarn ramp",
    setting="scaling",
)
YARN_FACTOR_RATIO = FindingKind(
    id="yarn-factor-ratio",
    stage="frequencies",
    meaning="YaRN's factor is computed as the ratio of two context lengths, although the config "
    "states it.",
    causes="The port always divides max_position_embeddings by original_max_position_embeddings.",
    fix="Use the stated factor, and the ratio only where none is stated.",
)
YARN_RAMP_EMPTY = FindingKind(
    id="yarn-ramp-empty",
    stage="frequencies",
    meaning="A pair's frequency is NaN, because both ends of YaRN's ramp lie on it.",
    causes="The ramp divides 0 by 0.",
    fix="If the ends are equal, add 0.001 to the upper one.",
    quantity="yarn ramp",
)
