"""Findings about which channels of a head are rotated."""

from ropecheck.diagnose.findings import FindingKind

TITLE = "Rotated width"

PARTIAL_LOST = FindingKind(
    id="partial-lost",
    stage="wiring",
    meaning="The whole head is rotated, although the model rotates only a part.",
    causes="partial_rotary_factor, rotary_pct or rotary_dim was not read from the config.",
    fix="Rotate only rotary_dim channels, and pass the others through.",
    setting="rotary_dim",
)
PARTIAL_TWICE = FindingKind(
    id="partial-twice",
    stage="wiring",
    meaning="Too few channels are rotated, because the partial rotary factor is applied twice.",
    causes="The caller passes rotary_dim, and the kernel multiplies it by the factor again.",
    fix="Apply the factor once: rotary_dim already includes it.",
    setting="rotary_dim",
)
ROTARY_DIM = FindingKind(
    id="rotary-dim",
    stage="wiring",
    meaning="The number of rotated channels is wrong.",
    causes="The width is hard-coded, or is computed as hidden_size / heads for a model that "
    "states head_dim.",
    fix="Take rotary_dim from the model.",
    setting="rotary_dim",
)
BLOCK_OFFSET = FindingKind(
    id="block-offset",
    stage="wiring",
    meaning="The rotated block has the right width, but starts at the wrong channel.",
    causes="The model rotates the end of each head, as multi-head latent attention does, and the "
    "port rotates the start.",
    fix="Start the block at the model's rotary_offset.",
)
EXPONENT_DIVISOR = FindingKind(
    id="exponent-divisor",
    stage="frequencies",
    meaning="The exponent of theta is not 2i / rotary_dim.",
    causes="It is divided by head_dim in a partial rotation, or the loop counts channels where "
    "the formula counts pairs.",
    fix="Give pair i the frequency theta^(−2i / rotary_dim).",
    quantity="theta",
)
PROPORTIONAL_AS_PARTIAL = FindingKind(
    id="proportional-as-partial",
    stage="wiring",
    meaning="Proportional RoPE is run as an ordinary partial rotation.",
    causes="Both use the key partial_rotary_factor, but they pair different channels and have "
    "different exponents.",
    fix="Pair the channels and divide the exponent as for the whole head, and give the remaining "
    "pairs frequency zero.",
)
WIDTH_PADDED = FindingKind(
    id="width-padded",
    stage="call",
    meaning="The port writes past the rotated channels, up to the next power of two.",
    causes="A kernel pads its block to a power of two, and does not mask the extra lanes.",
    fix="Mask the loads and stores of the lanes past rotary_dim.",
    leaves_garbage=True,
)
TAIL_UNROTATED = FindingKind(
    id="tail-unrotated",
    stage="frequencies",
    meaning="The last pairs of the rotated block do not turn.",
    causes="A vector loop has no remainder loop.",
    fix="Handle the pairs that are left after the vector loop.",
)
PASSED_CHANNELS = FindingKind(
    id="passed-channels",
    stage="data",
    meaning="Channels that are not rotated keep their value, but not their bits.",
    causes="They are converted to another type and back, or multiplied by a cosine of 1 and a "
    "sine of 0.",
    fix="Copy those channels; do not convert them, or multiply them by 1 and 0.",
)
