"""How far a fault moves attention scores.

A query at position p attends to keys up to p tokens away. The change at distance p is the root mean
square change of its scores, over that of the right scores. Queries and keys are taken to have equal
energy in every channel, so no weights are needed.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ropecheck.cases.inputs import Stream
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import context, first_axis, on_every_axis
from ropecheck.core.arrays import Array, Floats
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.prediction import predict, sample
from ropecheck.results.case import Effect

NOTICEABLE_PERCENT = 1.0
# Every query head is scored against every key head.
_QUERY_HEADS, _KEY_HEADS = 16, 6
_STEPS_PER_DOUBLING, _REFINING_STEPS = 3, 16
_MAX_OBSERVED_TOKENS = 64
# A rotation of larger inputs may overflow in float16.
_MAX_INPUT = 1e4


def effect_between(right: RopeSpec, used: RopeSpec) -> Effect | None:
    """Of running weights that were trained with `right` under the rotation `used`."""
    if right.head_dim != used.head_dim or right.axis_count != used.axis_count:
        return None
    return predicted_effect(Behaviour.correct(used).replace(model=right))


def predicted_effect(behaviour: Behaviour, *, keys_are_right: bool = False) -> Effect | None:
    """Over the whole context. None if some score is not finite, or nothing is an attention score.

    Args:
        keys_are_right: only the query has the fault, as when decoding has it and prefill does not.
    """
    spec, correct = behaviour.model, Behaviour.correct(behaviour.model)
    if spec.op == "backward":
        return None
    end = max(context(spec) - 1 if spec.anchor is None else spec.anchor, 1)
    steps = np.arange(end.bit_length() * _STEPS_PER_DOUBLING) / _STEPS_PER_DOUBLING
    ladder = np.union1d([0, end], np.minimum(np.rint(2**steps), end)).astype(np.int64)

    def percents(positions: Array) -> Floats:
        # Each channel is +1 or −1, so that none counts for more than another by chance. The
        # queries are all alike, so that their figures rise smoothly.
        stream, count = Stream("effect"), len(positions)
        q, k = (
            stream.integers(0, 2, (*shape, spec.head_dim)).astype(np.float32) * 2 - 1
            for shape in ((1, _QUERY_HEADS), (count, _KEY_HEADS))
        )
        q = np.repeat(q, count, axis=0)
        seen = Observation(
            spec=spec, positions=on_every_axis(positions, spec), before={"q": q, "k": k}
        )
        tokens = np.arange(count)
        due = [predict(correct, seen, name, tokens).value for name in "qk"]
        got_q = predict(behaviour, seen, "q", tokens).value
        got_k = due[1] if keys_are_right else predict(behaviour, seen, "k", tokens).value
        return _percents(positions, [got_q, got_k], due)

    def first_between(low: int, high: int) -> int:
        between = np.linspace(low, high, _REFINING_STEPS + 1).astype(np.int64)
        positions = np.union1d(ladder[ladder < low], between)
        found = positions[(percents(positions) >= NOTICEABLE_PERCENT) & (positions > low)]
        return int(found.min(initial=high))

    with np.errstate(all="ignore"):
        return _summary(ladder, percents(ladder), end + 1 == context(spec), first_between)


def observed_effect(seen: Observation, baseline: Behaviour | None = None) -> Effect | None:
    """Of all that sets these outputs apart from `baseline`, which is a correct port by default."""
    if not seen.after or seen.spec.op == "backward":
        return None
    baseline, tokens = baseline or Behaviour.correct(seen.spec), sample(seen)
    # Inputs that are not finite have no right score.
    inputs = np.hstack([x[tokens] for x in seen.before.values()]).astype(np.float64)
    tokens = tokens[(np.abs(inputs) < _MAX_INPUT).all(axis=(1, 2))]
    if not tokens.size:
        return None
    tokens = tokens[np.argsort(first_axis(seen.positions)[tokens], kind="stable")]
    picks = np.linspace(0, len(tokens) - 1, min(len(tokens), _MAX_OBSERVED_TOKENS)).astype(int)
    tokens = tokens[picks]
    positions = first_axis(seen.positions)[tokens].astype(np.int64)
    # A lone tensor stands for both the queries and the keys.
    names = ("q", "k") if len(seen.before) == 2 else (*seen.before, *seen.before)
    with np.errstate(all="ignore"):
        due = [predict(baseline, seen, name, tokens).value for name in names]
        got = [seen.after[name][tokens].astype(np.float64) for name in names]
        if positions[0] > 0:
            # The tokens before these were not observed, and are taken to be right.
            first = seen.take(tokens[:1])
            first = replace(first, positions=np.zeros_like(first.positions), after={})
            start = [predict(baseline, first, name, np.arange(1)).value for name in names]
            due, got = ([*map(np.concatenate, zip(start, x, strict=True))] for x in (due, got))
            positions = np.append(0, positions)
        percents = _percents(positions, got, due)
    reaches_end = bool(positions[-1] + 1 == context(seen.spec))
    return _summary(positions - positions[0], percents, reaches_end, lambda _, high: high)


def _percents(positions: Array, got: list[Floats], due: list[Floats]) -> Floats:
    """The change for each query. `got` and `due` are q and k, `[tokens, heads, head_dim]`.

    Positions rise. Each key stands for all the positions that are nearest to it.
    """

    def scores(q: Floats, k: Floats) -> Floats:
        k = k[:, np.linspace(0, k.shape[1] - 1, min(k.shape[1], _KEY_HEADS)).astype(int)]
        flat = q.reshape(-1, q.shape[-1]) @ k.reshape(-1, k.shape[-1]).T
        return np.asarray(flat.reshape(*q.shape[:2], *k.shape[:2]))

    right = scores(*due)
    halves = np.maximum(np.diff(positions, prepend=positions[0], append=positions[-1]), 1) / 2
    before, after = halves[:-1], halves[1:]
    weights = np.tril(np.tile(before + after, (len(before), 1)), -1) + np.diag(before + 0.5)
    change, size = (
        (np.square(each).sum(axis=(1, 3)) * weights).sum(axis=1)
        for each in (scores(*got) - right, right)
    )
    return np.asarray(100 * np.sqrt(change / np.where(size > 0, size, np.inf)))


def _summary(
    distances: Array, percents: Floats, reaches_end: bool, first_between: Callable[[int, int], int]
) -> Effect | None:
    if not np.isfinite(percents).all():
        return None
    first = None
    if (noticeable := np.flatnonzero(percents >= NOTICEABLE_PERCENT)).size:
        low, first = (int(distances[index]) for index in (max(noticeable[0] - 1, 0), noticeable[0]))
        if first - low > 1:
            first = first_between(low, first)
    return Effect(
        largest_percent=_rounded(percents.max()),
        from_distance=first,
        end_distance=int(distances[-1]),
        end_percent=_rounded(percents[-1]),
        is_whole_context=reaches_end,
    )


def _rounded(percent: float) -> float:
    return round(float(f"{percent:.3g}"), 6)
