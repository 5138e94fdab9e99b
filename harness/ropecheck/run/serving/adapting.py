"""Which steps of a sequence a port's signature can tell apart, or take at all.

A step that no engine could make with that signature is not sent, and is no gap in the check.
"""

from collections.abc import Sequence

from ropecheck.cases.sequence import ModelCalls
from ropecheck.cases.steps import Step
from ropecheck.core.scalings import DynamicNTK
from ropecheck.ports.call.call_plan import reads_length_from_position
from ropecheck.ports.declare.signature import CACHES
from ropecheck.ports.declare.traits import Traits

# To a port that takes one token a call, a longer prefill is just another decoding loop.
_MOST_SINGLE_TOKENS = 33
_FEW_HEADS = (2, 1)


def steps_for_port(steps: Sequence[Step], calls: ModelCalls, traits: Traits) -> list[Step]:
    if traits.recorded:
        return []
    kept = [step for step in steps if can_take(step, calls, traits)]
    if traits.one_head and not calls.fixed_heads:
        kept = [step._replace(heads=_FEW_HEADS) for step in kept]
    if traits.process_per_call:
        # It keeps no state, so the order shows nothing, and it is not told the layer.
        return _ends_of_loops([step._replace(layer=None) for step in kept])
    if traits.signature.has(*CACHES) and isinstance(calls.spec.scaling, DynamicNTK):
        # Each new length needs a new cache, which no engine builds for every step.
        return _ends_of_loops(kept)
    return kept


def can_take(step: Step, calls: ModelCalls, traits: Traits) -> bool:
    if traits.grouping == "from-zero":
        return all(run.start == 0 for run in step.runs)
    if traits.grouping == "token" and step.tokens > _MOST_SINGLE_TOKENS:
        return False
    spec = calls.layer_spec(step)
    if not (spec.depends_on_length and calls.length_follows_calls):
        return True
    if traits.grouping == "any" or step.stop <= (spec.original_length or 0):
        return True
    # These tokens would go into several calls, from which the port would read different lengths.
    return step.tokens == 1 if reads_length_from_position(traits) else len(step.runs) == 1


def _ends_of_loops(steps: Sequence[Step]) -> list[Step]:
    """The first and the last step of each shape."""
    by_shape: dict[tuple[object, ...], list[int]] = {}
    for index, step in enumerate(steps):
        shape = (step.tokens, step.heads, step.rows, step.values, step.image)
        by_shape.setdefault(shape, []).append(index)
    ends = {index for indices in by_shape.values() for index in (indices[0], indices[-1])}
    return [steps[index] for index in sorted(ends)]
