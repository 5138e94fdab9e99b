"""Describing wrong outputs directly, where no table of cosines and sines can be trusted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import first_axis
from ropecheck.core.arrays import Array
from ropecheck.core.profile import Profile
from ropecheck.diagnose.describe.stages import describe_table
from ropecheck.diagnose.describe.wording import listed, spans
from ropecheck.diagnose.findings.unknown import Description
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.prediction import agrees, misfits, predict, sample
from ropecheck.diagnose.measure.table import Table
from ropecheck.diagnose.measure.tabulation import table_from_outputs
from ropecheck.judge.rounding import score_as_rounding

# Two heads have the same table if its entries are within this many times their noise.
_HEADS_AGREE = 4
# A prediction's tolerance is a few times the budget, so it cannot place a smaller error.
_TOO_SMALL_TO_PLACE = 8


def describe_outputs(
    behaviour: Behaviour,
    seen: Observation,
    tokens: Array,
    table: Table | None = None,
    also: Sequence[Observation] = (),
) -> Description | None:
    """Describe what is wrong, by stage if possible. None if no token is wrong.

    Args:
        table: one that was measured with probes.
        also: other faulty observations of the same spec, which a named stage must fit as well.
    """
    if table is None and tokens.size and _is_one_table(behaviour, seen):
        shown = [seen, *(each for each in also if _is_one_table(behaviour, each))]
        table = table_from_outputs(behaviour, shown)
    if table is not None and (described := describe_table(behaviour, table)):
        return described
    return describe_misfits(behaviour, seen, tokens) if tokens.size else None


def _is_one_table(behaviour: Behaviour, seen: Observation) -> bool:
    """Whether all heads are turned alike, and their pairs are not mixed with others."""
    seen = seen.take(sample(seen))
    table = table_from_outputs(behaviour, [seen])
    heads = [
        _one_head(seen, name, head)
        for name, x in seen.before.items()
        if name not in (behaviour.still, behaviour.ignored) and not seen.is_quantised(name)
        for head in range(x.shape[1])
    ]
    if len(heads) <= 1:
        return table.has_length(table.magnitude or 0)
    for head in heads:
        own = table_from_outputs(behaviour, [head])
        tolerance = _HEADS_AGREE * max(table.noise, own.noise) * np.abs(table.values)
        if not agrees(own.values, table.values, tolerance)[own.known & table.known].all():
            return False
    return True


def _one_head(seen: Observation, name: str, head: int) -> Observation:
    before, after = ({name: side[name][:, head : head + 1]} for side in (seen.before, seen.after))
    return replace(seen, before=before, after=after, other_ways={}, repeats=None)


def describe_misfits(behaviour: Behaviour, seen: Observation, tokens: Array) -> Description:
    """Say where and by how much the outputs for `tokens` differ from `behaviour`."""
    wrong = {name: mask for name, mask in misfits(behaviour, seen, tokens).items() if mask.any()}
    name, mask = next(iter(wrong.items()))
    due, got = predict(behaviour, seen, name, tokens).value, seen.after[name][tokens].astype(float)
    largest = np.nanmax(np.abs(due), axis=-1, keepdims=True, initial=0)
    share = (np.abs(got - due) / largest)[mask].max()
    far = f"off by up to {100 * share:.3g}% of the head's largest value"
    where = spans("channel", np.flatnonzero(mask.any(axis=(0, 1))).tolist())
    if len(heads := np.flatnonzero(mask.any(axis=(0, 2)))) < mask.shape[1]:
        where += f" of {spans('head', heads.tolist())}"
    at = first_axis(seen.positions)[tokens[mask.any(axis=(1, 2))]]
    also = f". So is {listed(other for other in wrong if other != name)}" if len(wrong) > 1 else ""
    return Description(
        f"{name}, of shape {list(seen.after[name].shape)}, is wrong in {where}, first at position "
        f"{at[np.abs(at).argmin()]:.10g}: {far if np.isfinite(share) else 'NaN or infinite'}{also}"
    )


def describe_size(seen: Observation, profile: Profile) -> Description:
    """The last resort: how far past the budget the judge finds the outputs."""
    score, name, way = max(
        (float(score_as_rounding(each, name, profile).by_token.max(initial=0)), name, way)
        for way, each in seen.by_way().items()
        for name in each.after
    )
    if score <= 1:
        return Description("each element is within rounding, but their errors are not random")
    size = "NaN or infinite" if np.isinf(score) else f"off by {score:,.1f} times the budget"
    text = f"{name} is {size}" + ("" if way == "dense" else f" in the call made as '{way}'")
    if score <= _TOO_SMALL_TO_PLACE:
        text += ", which is too little to tell the stages apart"
    return Description(text)
