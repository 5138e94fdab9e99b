"""Predicting a port's outputs from a behaviour, and comparing them with the observed ones."""

from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import FORMATS, Array, Floats, Positions
from ropecheck.diagnose.hypothesis.behaviour import (
    NARROW,
    Behaviour,
    correct_port_budget,
    fusion_error,
    rounded,
)
from ropecheck.diagnose.hypothesis.pair_formulas import FORMULAS, entries, evaluate
from ropecheck.diagnose.hypothesis.position_readings import HEAD_READINGS, READINGS

SAMPLE_ELEMENTS = 1 << 17
_MIN_SAMPLE, _MAX_WANTED = 8, 16


class Prediction(NamedTuple):
    """Each is `[tokens, heads, head_dim]`. The tolerance is infinite where nothing is claimed."""

    value: Floats
    tolerance: Floats


class Gains(NamedTuple):
    """What a norm and a query scale multiply a tensor by, on either side of the rotation."""

    before: Floats
    after: Floats


def agrees(got: Array, predicted: Array, tolerance: Array) -> Array:
    """A mask of the elements within tolerance. A predicted NaN matches only a non-finite value."""
    lost = ~np.isfinite(predicted) & ~np.isfinite(got)
    return np.asarray((np.abs(got - predicted) <= tolerance) | lost)


def token_size(seen: Observation) -> int:
    """The elements of one token, in all tensors together."""
    return sum(x[0].size for x in seen.before.values())


def sample(seen: Observation, wanted: Array | None = None) -> Array:
    """The tokens to check: all, or in a large call a spread plus those near powers of two."""
    room = max(_MIN_SAMPLE, SAMPLE_ELEMENTS // token_size(seen))
    if seen.tokens <= room:
        return np.arange(seen.tokens)
    edges = (2 ** np.arange(seen.tokens.bit_length())[:, None] + [-1, 0, 1]).ravel()
    spread = np.linspace(0, seen.tokens - 1, room // 2).astype(np.int64)
    chosen = np.union1d(edges[edges < seen.tokens], spread)
    return chosen if wanted is None else np.union1d(chosen, wanted[:_MAX_WANTED])


def gains(behaviour: Behaviour, name: str, x: Floats, positions: Positions) -> Gains:
    """The factors of the norm and the query scale for tensor `name`, whose input is `x`."""
    before = after = np.ones(())
    if (norm := behaviour.norm) is not None:
        squares = x * x
        if norm.order == "after":
            spec = behaviour.spec
            squares[..., spec.rotary_offset : spec.rotary_offset + spec.rotary_dim] *= (
                behaviour.m**2
            )
        scale = np.array(norm.weight(name)) / np.sqrt(squares.mean(-1, keepdims=True) + norm.eps)
        before, after = (scale, after) if norm.order == "before" else (before, scale)
    if behaviour.query_scale is not None and (name == "q" or behaviour.scales_k):
        after = after * oracle.query_factors(behaviour.query_scale, positions)[:, None, None]
    return Gains(before, after)


def predict(behaviour: Behaviour, seen: Observation, name: str, tokens: Array) -> Prediction:
    """Predict the outputs of tensor `name` for these tokens."""
    spec, dtype, given = behaviour.spec, seen.dtype, seen.before[name][tokens].astype(np.float64)
    if name == behaviour.ignored:
        return Prediction(given, np.full(given.shape, np.inf))
    if behaviour.input_type is not None:
        given = rounded(given, behaviour.input_type, cut=behaviour.cuts_input)
    before, after = gains(behaviour, name, given, seen.positions[..., tokens])
    x = given * before
    floor = 4 * correct_port_budget(seen.spec, dtype).floor * np.maximum(before, 1)
    value, tolerance = x.copy(), np.zeros(x.shape)
    if narrow := behaviour.input_type or behaviour.output_type:
        # The channels that are not rotated may or may not pass through the narrow type.
        floor = floor + (NARROW[narrow].smallest if behaviour.output_type else 0)
        tolerance += 2 * NARROW[narrow].roundoff * np.abs(x) + NARROW[narrow].smallest
    if not seen.has_exact_input:
        floor = floor + seen.input_noise * max(abs(behaviour.m), 1)
        tolerance += seen.input_error * np.abs(x).max(axis=-1, keepdims=True) + floor
    if seen.spec.is_fused:
        tolerance += (fusion_error(seen.spec, dtype) + FORMATS[dtype].roundoff) * np.abs(x) + floor
    if name != behaviour.still:
        table, lost = _tables(behaviour, seen, tokens, x.shape[1])
        first, second = entries(behaviour.form, spec)
        # The wrong forms pass a table's error through a second product.
        is_plain = behaviour.form == "rotation" and behaviour.terms is None
        slack = 1 if is_plain else 1 + 2 * abs(behaviour.m)
        x0, x1 = (x[..., channels] for channels in behaviour.channels())
        length = np.hypot(x0, x1) * slack
        in_range = length * max(abs(behaviour.m), 1) < FORMATS[dtype].largest / 2
        due = FORMULAS[behaviour.form].combine(x0, x1, table[..., first], table[..., second])
        if behaviour.terms is not None:
            due = evaluate(behaviour.terms, x0, x1, table)
        outputs, floors = behaviour.channels(output=True), np.broadcast_to(floor, x.shape)
        for channels, result, entry in zip(outputs, due, (first, second), strict=True):
            share = lost[..., entry] + seen.input_error * abs(behaviour.m)
            value[..., channels] = result
            bound = np.nan_to_num(length * share) + floors[..., channels]
            tolerance[..., channels] = np.where(in_range, bound, np.inf)
    value, tolerance = value * after, tolerance * np.maximum(np.abs(after), 1e-30)
    if seen.spec.is_fused:
        is_moderate = np.abs(value) < FORMATS[dtype].largest / 2
        if seen.spec.norm is not None:
            # One value that is not finite, or too large to square, spoils its whole head.
            is_moderate &= (
                2 * (given * given).sum(axis=-1, keepdims=True) < FORMATS["float32"].largest
            )
        tolerance = np.where(is_moderate, tolerance + floor, np.inf)
    if seen.is_quantised(name) and name in seen.after:
        tolerance = tolerance + storage_error(seen, tokens)
    return Prediction(value, tolerance)


def storage_error(seen: Observation, tokens: Array) -> Floats:
    """How far quantisation may have moved each of k's outputs. Infinite where a code saturates."""
    stored, keys = seen.stored_range, seen.after["k"][tokens].astype(np.float64)
    if stored is None:
        return np.zeros(keys.shape)
    return np.asarray(np.maximum(stored.high[tokens] - keys, keys - stored.low[tokens]))


def _tables(
    behaviour: Behaviour, seen: Observation, tokens: Array, heads: int
) -> tuple[Array, Floats]:
    """The table and its tolerance, `[tokens, heads or 1, pairs]`."""
    read = READINGS[behaviour.reading](seen.positions)
    by_head = read[..., None]
    if behaviour.head_reading is not None:
        by_head = HEAD_READINGS[behaviour.head_reading](read, np.arange(heads))
        by_head = np.broadcast_to(by_head, (*read.shape, heads))
    flat = by_head[..., tokens, :].reshape(*read.shape[:-1], -1)
    table, lost = behaviour.table(oracle.pair_positions(behaviour.spec, flat), seen.dtype)
    shape = (len(tokens), -1, behaviour.spec.pairs)
    return table.reshape(shape), lost.reshape(shape)


def misfits(behaviour: Behaviour, seen: Observation, tokens: Array) -> dict[str, Array]:
    """For each tensor, a mask of these tokens' outputs that `behaviour` fails to predict."""
    wrong = {}
    for name, result in seen.after.items():
        value, tolerance = predict(behaviour, seen, name, tokens)
        fits = agrees(result[tokens].astype(np.float64), value, tolerance)
        wrong[name] = ~(fits | np.isinf(tolerance))
    return wrong


def unpredicted(behaviour: Behaviour, seen: Observation, wanted: Array | None = None) -> Array:
    """The sampled tokens that `behaviour` fails to predict. `wanted` are added to the sample."""
    tokens = sample(seen, wanted)
    wrong = np.hstack([*misfits(behaviour, seen, tokens).values()])
    return np.asarray(tokens[wrong.any(axis=(1, 2))])


def predicts(behaviour: Behaviour, seen: Observation, wanted: Array | None = None) -> bool:
    return not unpredicted(behaviour, seen, wanted).size


def predict_alike(one: Behaviour, other: Behaviour, seen: Observation) -> bool:
    """Whether no outputs for these inputs could tell the two apart."""
    tokens = sample(seen)
    for name in seen.before:
        a, b = (predict(behaviour, seen, name, tokens) for behaviour in (one, other))
        tolerance = a.tolerance + b.tolerance
        if not (agrees(a.value, b.value, tolerance) | np.isinf(tolerance)).all():
            return False
    return True
