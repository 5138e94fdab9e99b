"""Findings about the position that each token gets."""

from ropecheck.diagnose.findings import FindingKind

TITLE = "Positions"

TOKEN_INDEX = FindingKind(
    id="token-index",
    stage="positions",
    meaning="A token's index in the call is used as its position.",
    causes="The table is sliced as table[:tokens], which is right for a first prefill and wrong "
    "for decoding.",
    fix="Give each token the position that is passed for it.",
)
POSITIONS_CONSECUTIVE = FindingKind(
    id="positions-consecutive",
    stage="positions",
    meaning="Only the first position is read, and the others are counted up from it.",
    causes="The port assumes one sequence, which fails for packed batches and speculative "
    "decoding.",
    fix="Give each token the position that is passed for it.",
)
POSITION_SHARED = FindingKind(
    id="position-shared",
    stage="positions",
    meaning="Every token gets the first token's position.",
    causes="A decode kernel for one token is used for several.",
    fix="Give each token the position that is passed for it.",
)
OFFSET_IGNORED = FindingKind(
    id="offset-ignored",
    stage="positions",
    meaning="Every run of tokens starts at position 0.",
    causes="The length of the KV cache is not added.",
    fix="A token's position is its own sequence's offset, plus its index in that sequence.",
)
OFFSET_NOT_ADVANCED = FindingKind(
    id="offset-not-advanced",
    stage="positions",
    meaning="Every token of a run gets the run's offset as its position.",
    causes="The token's index is not added to the offset.",
    fix="A token's position is its own sequence's offset, plus its index in that sequence.",
)
OFFSET_SHARED = FindingKind(
    id="offset-shared",
    stage="positions",
    meaning="Every sequence starts at the first sequence's offset.",
    causes="The offsets are not indexed by sequence.",
    fix="A token's position is its own sequence's offset, plus its index in that sequence.",
)
SEQUENCE_NOT_RESET = FindingKind(
    id="sequence-not-reset",
    stage="positions",
    meaning="The token count runs on from one sequence of a call into the next.",
    causes="The index in the packed buffer is used, not the index in the sequence.",
    fix="A token's position is its own sequence's offset, plus its index in that sequence.",
    is_self_comparison=True,
)
POSITIONS_INT32 = FindingKind(
    id="positions-int32",
    stage="positions",
    meaning="64-bit positions are read as 32-bit ones, so every second token gets position 0.",
    causes="The kernel's pointer type does not match the tensor's type.",
    fix="Read positions as int64, or convert them before the call.",
)
POSITIONS_AS_DENSE = FindingKind(
    id="positions-as-dense",
    stage="positions",
    meaning="A strided view of the positions is read as if it were dense.",
    causes="The positions are a slice of a larger buffer, as with M-RoPE or captured graphs.",
    fix="Step through the positions by their strides, or copy them into a dense array first.",
)
POSITIONS_WHOLE = FindingKind(
    id="positions-whole",
    stage="positions",
    meaning="The fraction of each position is dropped.",
    causes="Fractional coordinates are cast to integers to index a table.",
    fix="Keep the positions in float32: this model's lie between the whole numbers.",
)
POSITION_OFFSET = FindingKind(
    id="position-offset",
    stage="positions",
    meaning="A constant is added to every position.",
    causes="Positions are counted from 1, or the cache length is added twice.",
    fix="Count positions from 0, and add the length of the cache once.",
)
TABLE_SHORT = FindingKind(
    id="table-short",
    stage="positions",
    meaning="Positions past some limit are refused, clamped, wrapped round or left unrotated.",
    causes="The table is sized for the original context, or for a hard-coded length.",
    fix="Size the table for the whole context, extension included, or let it grow.",
    setting="context",
)
NEGATIVE_POSITIONS = FindingKind(
    id="negative-positions",
    stage="positions",
    meaning="Negative positions are refused or misread.",
    causes="They index a table. Engines use them to shift a KV cache.",
    fix="Turn them backwards, or decline them with ropecheck.Unsupported.",
)
