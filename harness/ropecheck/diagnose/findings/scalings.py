"""Findings about linear, Llama 3, dynamic NTK and LongRoPE scaling."""

from ropecheck.diagnose.findings import FindingKind

TITLE = "Scalings"

SCALING_DROPPED = FindingKind(
    id="scaling-dropped",
    stage="frequencies",
    meaning="The model's scaling is ignored, and the plain frequencies are used.",
    causes="The port does not implement this scaling, or reads its kind from only one of the keys "
    "type and rope_type.",
    fix="Apply the scaling. A config has it under rope_scaling or rope_parameters, and its kind "
    "under type or rope_type.",
    setting="scaling",
)
SCALING_FACTOR = FindingKind(
    id="scaling-factor",
    stage="frequencies",
    meaning="The scaling's factor is wrong, or all frequencies are divided by a factor that the "
    "model lacks.",
    causes="The factor is hard-coded for a sibling model, or a flag overrides it.",
    fix="Use the model's factor.",
    quantity="factor",
    setting="scaling",
)
LLAMA3_RAMP_LENGTH = FindingKind(
    id="llama3-ramp-length",
    stage="frequencies",
    meaning="Llama 3's ramp is placed from the wrong context length.",
    causes="max_position_embeddings is read in place of original_max_position_embeddings.",
    fix="Place the ramp from original_max_position_embeddings.",
    setting="scaling",
)
DYNAMIC_BELOW_TRAINED = FindingKind(
    id="dynamic-below-trained",
    stage="frequencies",
    meaning="Dynamic NTK changes theta for sequences shorter than the trained length.",
    causes="The formula is applied without its condition.",
    fix="Leave theta as it is up to the trained length.",
)
DYNAMIC_LENGTH = FindingKind(
    id="dynamic-length",
    stage="frequencies",
    meaning="Dynamic NTK stretches theta for the wrong sequence length.",
    causes="The configured context is used, or the largest position without adding 1.",
    fix="Take the length as the largest position plus 1.",
    quantity="theta",
)
LONGROPE_SWITCH = FindingKind(
    id="longrope-switch",
    stage="frequencies",
    meaning="LongRoPE changes from its short to its long factors one token early or late.",
    causes="The comparison has ≥ for >, or uses the largest position in place of the length.",
    fix="Use short_factor up to the original length, and long_factor for longer sequences.",
    quantity="longrope table",
)
LONGROPE_ONE_TABLE = FindingKind(
    id="longrope-one-table",
    stage="frequencies",
    meaning="LongRoPE uses one list of factors at every length.",
    causes="The list is chosen once, when the model is loaded.",
    fix="Use short_factor up to the original length, and long_factor for longer sequences.",
    quantity="longrope table",
)
LONGROPE_SWAPPED = FindingKind(
    id="longrope-swapped",
    stage="frequencies",
    meaning="LongRoPE's short and long factors are exchanged.",
    causes="The comparison with the original length is reversed.",
    fix="Use short_factor up to the original length, and long_factor for longer sequences.",
    quantity="longrope table",
)
SCALING_PARAMETER = FindingKind(
    id="scaling-parameter",
    stage="frequencies",
    meaning="One parameter of the scaling has another value than the model's.",
    causes="The value is hard-coded for another model, or its key is not read.",
    fix="Read that parameter from the config.",
    setting="scaling",
)
SCALING_RAMP = FindingKind(
    id="scaling-ramp",
    stage="frequencies",
    meaning="The ramp between the unscaled and the scaled pairs of YaRN or Llama 3 is in the "
    "wrong place.",
    causes="A parameter that places the ramp is wrong, or its formula or rounding is.",
    fix="Check how the ends of the ramp are computed.",
)
SCALING_BLEND = FindingKind(
    id="scaling-blend",
    stage="frequencies",
    meaning="The ramp of YaRN or Llama 3 is in the right place, but blends wrongly weighted "
    "frequencies.",
    causes="A term of the blend is missing, or lacks its factor of ramp or 1 − ramp.",
    fix="Check the line that blends the scaled and the unscaled frequencies.",
)
SCALING_STRAY = FindingKind(
    id="scaling-stray",
    stage="frequencies",
    meaning="YaRN or Llama 3's scaling is applied, although the model does not have it.",
    causes="A flag or an override that was copied from another model, or an engine that turns "
    "YaRN on by itself when the context is raised.",
    fix="Apply only the scaling that the config states.",
    setting="scaling",
)
DYNAMIC_STRETCH = FindingKind(
    id="dynamic-stretch",
    stage="frequencies",
    meaning="Dynamic NTK stretches theta by the wrong amount.",
    causes="Its formula lacks a term, or the exponent rotary_dim / (rotary_dim − 2).",
    fix="Check the formula that stretches theta.",
    quantity="theta",
)
LONGROPE_MIXED = FindingKind(
    id="longrope-mixed",
    stage="frequencies",
    meaning="Within one long sequence, earlier tokens have LongRoPE's short factors and later "
    "ones its long factors.",
    causes="Keys that were cached before the sequence passed the original length are kept, or "
    "the table is chosen by each token's own position.",
    fix="Compute the cached keys again when the sequence passes the original length, or use the "
    "long factors from the start of a request that will pass it.",
    quantity="longrope table",
)
