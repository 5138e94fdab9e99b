"""Whether a port fails only because a case has other head counts than the model."""

from collections.abc import Sequence
from contextlib import suppress

from ropecheck.cases.observation import Observation
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import Unsupported
from ropecheck.diagnose.evidence import is_faulty
from ropecheck.diagnose.experiments.probed_port import ProbedPort, head_counts, with_head_counts
from ropecheck.diagnose.findings.tensors import HEAD_COUNT
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.prediction import SAMPLE_ELEMENTS, predicts
from ropecheck.results import Finding

_MAX_ELEMENTS = 32 * SAMPLE_ELEMENTS
_HEAD_KEYS = ("num_attention_heads", "n_head", "n_heads")


def model_heads(
    observations: Sequence[Observation], faulty: Sequence[int]
) -> dict[str, int] | None:
    """The head counts of the cases that have the model's, unless one of those has a fault."""
    own = [index for index, each in enumerate(observations) if _has_models_heads(each)]
    if not own or not set(own).isdisjoint(faulty):
        return None
    return head_counts(observations[own[0]].case)


def _has_models_heads(seen: Observation) -> bool:
    if seen.spec.config is None or not (seen.after or seen.failure):
        return False
    config = seen.spec.to_config()
    config = config.get("text_config") or config
    return any(config.get(key) == seen.case.q.shape[1] for key in _HEAD_KEYS)


def check_head_counts(port: ProbedPort, seen: Observation) -> Finding | None:
    """Makes the failing call again with the model's head counts."""
    heads, own = port.model_heads, head_counts(seen.case)
    if heads is None or port.heads is not None or own == heads:
        return None
    if seen.tokens * heads["q"] * seen.spec.head_dim > _MAX_ELEMENTS:
        return None
    # A fault that only pooled evidence shows may be missed in one call by chance.
    if not seen.failure and predicts(Behaviour.correct(seen.spec), seen):
        return None
    with suppress(Unsupported, PortFailure):
        if not is_faulty(port.observe(with_head_counts(seen.case, heads)), port.profile):
            return HEAD_COUNT.finding(
                f"fails with {own['q']} query and {own['k']} key heads, but is right on the same "
                f"tokens with the model's {heads['q']} and {heads['k']}"
            )
    return None
