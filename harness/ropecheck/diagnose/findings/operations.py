"""Findings about a backward pass, a fused norm or a query scale."""

from ropecheck.diagnose.findings import FindingKind

TITLE = "Fused operations and gradients"

NO_GRADIENT = FindingKind(
    id="no-gradient",
    stage="call",
    meaning="No gradient reaches the inputs.",
    causes="The computation leaves the autograd graph.",
    fix="Look for detach, no_grad, stop_gradient, a step through numpy, or a kernel with no "
    "backward.",
)
NORM_MISSING = FindingKind(
    id="norm-missing",
    stage="norm",
    meaning="The port rotates, but does not apply the declared norm.",
    causes="The engine applies the norm in a separate step.",
    fix="Apply RMSNorm to each head. If the engine does that elsewhere, leave out --norm.",
)
NORM_ORDER = FindingKind(
    id="norm-order",
    stage="norm",
    meaning="The norm is applied on the wrong side of the rotation.",
    causes="Models differ: most normalise before the rotation, and some after it.",
    fix="Apply the norm where the model does, and declare that with --norm.",
)
NORM_WEIGHT = FindingKind(
    id="norm-weight",
    stage="norm",
    meaning="The norm's weight is missing, belongs to the other tensor, or has 1 added to it.",
    causes="q and k share a weight by mistake, or Gemma's form of the norm is used for another "
    "model.",
    fix="Multiply q by q_weight and k by k_weight, channel by channel, as they are passed.",
)
NORM_EPS = FindingKind(
    id="norm-eps",
    stage="norm",
    meaning="The norm uses the wrong eps.",
    causes="eps is hard-coded.",
    fix="Add the eps that is passed to the mean square, under the root.",
)
QUERY_SCALE_MISSING = FindingKind(
    id="query-scale-missing",
    stage="query scale",
    meaning="The position-dependent scale on q is left out.",
    causes="It has no effect on short prompts, so it is easily missed.",
    fix="Multiply q by 1 + beta · ln(1 + floor((p + offset) / length)). If the engine does that "
    "elsewhere, leave out --query-scale.",
)
QUERY_SCALE = FindingKind(
    id="query-scale",
    stage="query scale",
    meaning="The scale on q has a wrong parameter, or is applied to k as well.",
    causes="Its offset, length or beta is hard-coded for another model.",
    fix="Multiply q by 1 + beta · ln(1 + floor((p + offset) / length)).",
)
