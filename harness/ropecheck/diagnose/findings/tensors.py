"""Findings about how q and k are read and written."""

from ropecheck.diagnose.findings import FindingKind

TITLE = "Tensors and memory"

Q_UNROTATED = FindingKind(
    id="q-unrotated",
    stage="tensors",
    meaning="q comes back unrotated, while k is rotated.",
    causes="The result for q is discarded, or k is passed twice.",
    fix="Rotate q and k.",
)
K_UNROTATED = FindingKind(
    id="k-unrotated",
    stage="tensors",
    meaning="k comes back unrotated, while q is rotated.",
    causes="The result for k is discarded, or k is written to the cache before it is rotated.",
    fix="Rotate q and k.",
)
TENSOR_DEPENDENT = FindingKind(
    id="tensor-dependent",
    stage="tensors",
    meaning="Equal values at equal positions give different results in q and in k.",
    causes="q and k have separate code, tables or positions.",
    fix="Rotate both with the same tables and the same code.",
)
HEAD_DEPENDENT = FindingKind(
    id="head-dependent",
    stage="tensors",
    meaning="Equal values give different results in different heads.",
    causes="The head count of k is used for q, or the stride between heads is wrong.",
    fix="Look at the count of heads, and at the stride from one head to the next.",
    is_self_comparison=True,
)
HEADS_AS_TIME = FindingKind(
    id="heads-as-time",
    stage="positions",
    meaning="The angle depends on the index of the head.",
    causes="The tensor is [batch, heads, tokens, head_dim] where the code expects [batch, tokens, "
    "heads, head_dim], or the reverse.",
    fix="The token and head axes are swapped somewhere. Look for a missing transpose, or a table "
    "that is broadcast along the wrong axis. --layout declares the order that a kernel takes.",
    is_self_comparison=True,
)
VALUE_DEPENDENT = FindingKind(
    id="value-dependent",
    stage="data",
    meaning="The result is right for some input values and wrong for others.",
    causes="A clamp, an overflow in a narrow type, or a fused norm that was not declared.",
    fix="Look for a clamp, an overflow, or a step in a narrower type.",
)
VIEW_AS_DENSE = FindingKind(
    id="view-as-dense",
    stage="call",
    meaning="A strided view is read as if it were a dense array.",
    causes="q and k are slices of one fused QKV buffer, and the kernel ignores their strides.",
    fix="Step from token to token and from head to head by the strides of the view.",
)
INPUT_CHANGED = FindingKind(
    id="input-changed",
    stage="call",
    meaning="The port returns new tensors, and also changes its inputs.",
    causes="An in-place operation runs on a view of the argument.",
    fix="Work on a copy, or else work wholly in place and return None.",
)
STRAY_WRITE = FindingKind(
    id="stray-write",
    stage="call",
    meaning="The port writes outside its output buffer.",
    causes="A loop bound is too large, or the last block of a kernel is not masked.",
    fix="Check the bounds of the loops over tokens, heads and pairs.",
)
UNWRITTEN = FindingKind(
    id="unwritten",
    stage="call",
    meaning="Some output elements are never written.",
    causes="An out-of-place kernel does not copy the channels that are not rotated, or it skips "
    "some tokens.",
    fix="Write every element of the outputs, the channels that are not rotated too.",
    leaves_garbage=True,
)
HEAD_COUNT = FindingKind(
    id="head-count",
    stage="tensors",
    meaning="The port is right with the model's head counts, and fails with others.",
    causes="The counts, or their ratio, are compiled in.",
    fix="If the kernel is built for this model alone, add --heads model. Otherwise use the "
    "counts that are passed.",
)
MISALIGNED = FindingKind(
    id="misaligned",
    stage="call",
    meaning="The result changes when q and k do not start at an aligned address.",
    causes="Vector loads round the address down, or a scalar path for such addresses has a bug.",
    fix="Use unaligned loads, or check the address and fall back to a scalar loop.",
)
