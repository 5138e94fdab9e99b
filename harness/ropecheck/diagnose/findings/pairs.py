"""Findings about which channels are paired, and how a pair is combined with its cosine and sine."""

from ropecheck.diagnose.findings import FindingKind

TITLE = "Pairs"

PAIRING = FindingKind(
    id="pairing",
    stage="wiring",
    meaning="Channels are paired the other way: neighbours (2i and 2i + 1) where the model pairs "
    "halves (i and i + rotary_dim/2), or the reverse.",
    causes="Code from a Meta-style or GPT-J-style implementation runs on Hugging Face weights, or "
    "the reverse. A converter permuted the rows of Q and K, or failed to.",
    fix="Pair the channels as the model does. If the weights were permuted to suit the kernel, "
    "declare that with --pairing.",
)
DIRECTION = FindingKind(
    id="direction",
    stage="angles",
    meaning="Every pair turns by the negative of its angle.",
    causes="The two sine terms have their signs exchanged, or a backward kernel reuses the "
    "forward formula.",
    fix="Compute y0 = x0·cos − x1·sin and y1 = x0·sin + x1·cos.",
    quantity="direction",
)
APPLIED_TWICE = FindingKind(
    id="applied-twice",
    stage="rotation",
    meaning="The rotation is applied twice, so every angle is doubled.",
    causes="Both the attention layer and the kernel rotate, or keys are rotated again when they "
    "are read from the cache.",
    fix="Rotate once. Look for a second call, or a cache that holds rotated keys.",
    quantity="factor",
)
SINE_SIGN = FindingKind(
    id="sine-sign",
    stage="rotation",
    meaning="One of the two sine terms has the wrong sign, so the result is not a rotation.",
    causes="rotate_half lacks its negation, or a minus was typed for a plus.",
    fix="Compute y0 = x0·cos − x1·sin and y1 = x0·sin + x1·cos.",
)
COS_SIN_SWAPPED = FindingKind(
    id="cos-sin-swapped",
    stage="tables",
    meaning="The sine is used as the cosine, and the cosine as the sine.",
    causes="Two arguments, the halves of a combined cache, or the results of sincos are in the "
    "wrong order.",
    fix="Look at the order of the two tables: in the arguments, in a cache that holds both, and "
    "in the results of sincos.",
    quantity="direction",
)
TABLE_LAYOUT = FindingKind(
    id="table-layout",
    stage="wiring",
    meaning="The right channels are paired, but the two members of a pair turn by different "
    "angles.",
    causes="The cos and sin tables were laid out for the other pairing.",
    fix="For half pairing concatenate the angles with themselves; for interleaved pairing repeat "
    "each angle twice.",
)
IN_PLACE_OVERWRITE = FindingKind(
    id="in-place-overwrite",
    stage="rotation",
    meaning="The second output of a pair is computed from the first output, not from the first "
    "input.",
    causes="An in-place kernel stores y0 before it has computed y1.",
    fix="Load both members of a pair before storing either.",
)
PAIR_FORMULA = FindingKind(
    id="pair-formula",
    stage="rotation",
    meaning="One term of the rotation is missing, or has the wrong input, table or sign.",
    causes="A typing slip in the two lines of the formula, or the same table passed as cos and "
    "as sin.",
    fix="Compute y0 = x0·cos − x1·sin and y1 = x0·sin + x1·cos.",
)
CHANNEL_INDEX = FindingKind(
    id="channel-index",
    stage="wiring",
    meaning="One member of each pair is read from, or written to, the wrong channel.",
    causes="The partner is taken at i + head_dim/2 in a partial rotation, the offset of the "
    "rotated block is added to one member only, or a stride of 2 is missing.",
    fix="Correct the index of that member.",
)
