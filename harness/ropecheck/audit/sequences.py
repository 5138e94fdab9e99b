"""Judging the tokens of a sequence, and saying at which positions the engine put them."""

from collections.abc import Iterator

import numpy as np

from ropecheck.audit.expectation import Expectation
from ropecheck.audit.feedings import Feeding
from ropecheck.audit.layers import Judged, judge_layers, out_of_scope_layer, skipped_layer
from ropecheck.audit.plan import Batch
from ropecheck.audit.reading import Attended, Reading, concatenated
from ropecheck.audit.results import LayerKey
from ropecheck.audit.schedule import Rows, SequenceReading
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import first_axis, on_every_axis
from ropecheck.core.arrays import Array, Floats, numpy_dtype
from ropecheck.core.profile import ROUNDED
from ropecheck.diagnose.findings.audit import CACHE_ROTATED_AGAIN, OWN_POSITIONS
from ropecheck.diagnose.findings.precision import POSITIONS_NARROW
from ropecheck.judge.verdict import reference_outputs
from ropecheck.results import Finding
from ropecheck.run.builder import RunBuilder

# A misplaced token is looked for up to this far before the sequence's start and past its end.
_MARGIN = 16
# A key shows a position if it lies less than this share of the way from that one's to the next
# nearest. Most noise is at right angles to that way, and so does not count.
_NEAR = 0.25
# A key is misplaced only if it is this many times further from where it is due, and further by
# more than this share of its length.
_CLEARLY_FURTHER, _LEAST_MOVE = 2, 0.02
# In keys that were only turned, at most this share of the error is in the pairs' lengths.
_MOST_STRETCH = 0.25
_EXAMPLES = 3


def judge_feeding(
    builder: RunBuilder,
    expectation: Expectation,
    feeding: Feeding,
    sequence: SequenceReading,
    lone: Reading,
    seq_len: int | None,
) -> Iterator[Judged]:
    """A result for each layer of `lone`, whose first token is at position 0 and shows the input.

    The sequence's own first token would not do, since it may be the one that is misplaced.
    """
    written, cached = expectation.chosen(sequence.written), expectation.chosen(sequence.cached)
    due, warm_up = feeding.schedule.positions(), sequence.warm_up
    settled = np.flatnonzero(due >= warm_up)
    for layer, alone in sorted(lone.items()):
        shown = (cached if feeding.in_cache else written).get(layer)
        rows = shown and shown.among(np.intersect1d(settled, feeding.indices))
        key = LayerKey(layer, feeding.label)
        if rows is None and layer in written:
            yield out_of_scope_layer(key, "the cache holds other keys besides the sequence's")
            continue
        if rows is None or not rows.indices.size:
            yield skipped_layer(key, "the engine showed no keys")
            continue
        # After a warm-up, only a token of the sequence itself shows the input.
        first = written[layer].among(settled) if warm_up else Rows(np.zeros(1, np.int64), alone)
        attended = _after_first(first.attended, _with_values(rows, written.get(layer)))
        positions = due[np.concatenate((first.indices[:1], rows.indices))]
        batch = Batch(positions, seq_len, label=feeding.label, names_types=False)
        for judged in judge_layers(builder, expectation, {layer: attended}, batch):
            seen = judged.record.observation
            finding = _explain(feeding, seen) if seen and judged.has_fault and not warm_up else None
            yield judged.with_findings(finding) if finding else judged


def _with_values(rows: Rows, written: Rows | None) -> Attended:
    """Keys that were read from a cache go with the values that their tokens wrote."""
    if rows.attended.v is not None or written is None:
        return rows.attended
    same_tokens = written.among(rows.indices)
    if len(same_tokens.indices) != len(rows.indices):
        return rows.attended
    return rows.attended._replace(v=same_tokens.attended.v)


def _after_first(alone: Attended, attended: Attended) -> Attended:
    """The lone token at position 0, rounded as the sequence's keys are, and then the sequence."""
    first = alone.take(slice(1)).thinned()
    return concatenated([first._replace(k=first.k.astype(attended.k.dtype)), attended])


def _explain(feeding: Feeding, seen: Observation) -> Finding | None:
    """The cause, if the keys are right but for their positions."""
    if not _is_only_turned(seen):
        return None
    if feeding.in_cache and not feeding.schedule.dropped:
        return CACHE_ROTATED_AGAIN.finding(
            "turns keys again that are already in its cache: they were right when they were written"
        )
    due = first_axis(seen.positions)[1:]
    found = _locate(seen, feeding.schedule.tokens + feeding.schedule.padding)
    if found is None or not (wrong := np.flatnonzero(found != due)).size:
        return None
    if np.array_equal(found, due.astype(np.float32).astype(numpy_dtype("bfloat16"))):
        return POSITIONS_NARROW.finding(f"rounds the positions of {feeding.phrase} to bfloat16")
    more = ", …" if len(wrong) > _EXAMPLES else ""
    got, right = (", ".join(map(str, each[wrong[:_EXAMPLES]])) + more for each in (found, due))
    message = f"misplaces tokens of {feeding.phrase}: it gives the positions {got}, not {right}"
    return OWN_POSITIONS.finding(message, feeding.fix)


def _is_only_turned(seen: Observation) -> bool:
    """Whether the keys are off by far more than their pairs' lengths have changed."""
    due, got = (
        keys["k"].astype(np.float64) for keys in (reference_outputs(seen, ROUNDED), seen.after)
    )
    first, second = seen.spec.channels()
    lengths = [np.hypot(keys[..., first], keys[..., second]) for keys in (due, got)]
    stretch = np.linalg.norm(lengths[1] - lengths[0], axis=(1, 2))
    return bool(stretch.max() < _MOST_STRETCH * np.linalg.norm(got - due, axis=(1, 2)).max())


def _locate(seen: Observation, length: int) -> Array | None:
    """The position of each token but the first, if every one is clear."""
    positions = np.arange(-_MARGIN, length + _MARGIN)
    everywhere = Observation(
        spec=seen.spec,
        positions=on_every_axis(positions, seen.spec),
        before={"k": np.repeat(seen.before["k"][:1, :1], len(positions), axis=0)},
    )
    candidates = _first_head(reference_outputs(everywhere, ROUNDED)["k"])
    keys, due = _first_head(seen.after["k"])[1:], first_axis(seen.positions)[1:] + _MARGIN
    best, runner_up = np.argsort(keys @ -candidates.T, axis=1)[:, :2].T
    offsets, ways = keys - candidates[best], candidates[runner_up] - candidates[best]
    is_clear = (offsets * ways).sum(axis=1) < _NEAR * np.square(ways).sum(axis=1)
    least = _CLEARLY_FURTHER * _lengths(offsets) + _LEAST_MOVE * _lengths(keys)
    is_far = _lengths(keys - candidates[due]) > least
    return positions[best] if np.all(is_clear & (is_far | (best == due))) else None


def _first_head(keys: Array) -> Floats:
    return keys[:, 0].astype(np.float64)


def _lengths(rows: Floats) -> Floats:
    return np.asarray(np.linalg.norm(rows, axis=1))
