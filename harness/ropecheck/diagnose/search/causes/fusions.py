"""Causes in the norm and in the query scale that are fused with the rotation."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import FORMATS, Floats
from ropecheck.core.spec import Norm, QueryScale
from ropecheck.diagnose.findings.operations import (
    NORM_EPS,
    NORM_MISSING,
    NORM_ORDER,
    NORM_WEIGHT,
    QUERY_SCALE,
    QUERY_SCALE_MISSING,
)
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import (
    DIGIT_COST,
    Cause,
    Modification,
    cause,
    roundest,
    setting,
)
from ropecheck.diagnose.hypothesis.prediction import predict, sample

# The least that a spec can state, and no different from none at all.
_NO_EPS = 1e-30
_USUAL_EPS = (1e-5, 1e-6, _NO_EPS)
_SCALE_FIX = "Multiply q by 1 + beta · ln(1 + floor((p + offset) / length))."
# A head's length is known to this many roundings of its type.
_LENGTH_ROUNDINGS = 8


def propose_fusions(behaviour: Behaviour, seen: Observation) -> Iterator[Cause]:
    if behaviour.norm is not None:
        yield from _propose_norms(behaviour.norm)
        yield from _propose_eps(behaviour, behaviour.norm, seen)
    if behaviour.query_scale is not None:
        yield from _propose_query_scales(behaviour, behaviour.query_scale, seen)


def _on_norm(changes: Callable[[Norm], dict[str, Any]]) -> Modification:
    def change(now: Behaviour) -> Behaviour:
        if now.norm is None:
            return now
        return now.replace(norm=msgspec.structs.replace(now.norm, **changes(now.norm)))

    return change


def _with_eps(eps: float) -> Modification:
    return _on_norm(lambda _: {"eps": eps})


def _on_weights(change: Callable[[Floats, Floats], tuple[Floats, Floats]]) -> Modification:
    def changes(norm: Norm) -> dict[str, Any]:
        q, k = change(np.array(norm.q_weight), np.array(norm.k_weight))
        return {"q_weight": tuple(q.tolist()), "k_weight": tuple(k.tolist())}

    return _on_norm(changes)


def _propose_norms(norm: Norm) -> Iterator[Cause]:
    yield cause(NORM_MISSING, "rotates, but applies no norm", setting(norm=None))
    other = "after" if norm.order == "before" else "before"
    yield cause(
        NORM_ORDER,
        f"applies the norm {other} the rotation; it should come {norm.order}",
        _on_norm(lambda _: {"order": other}),
        fix="The weight differs between the members of a pair, so the order matters. If the model "
        f"has it {other}: --norm {other}",
    )
    wrong_weights: dict[str, Callable[[Floats, Floats], tuple[Floats, Floats]]] = {
        "leaves out the norm's weight": lambda q, k: (np.ones_like(q), np.ones_like(k)),
        "leaves out the norm's weight for q": lambda q, k: (np.ones_like(q), k),
        "leaves out the norm's weight for k": lambda q, k: (q, np.ones_like(k)),
        "uses q's norm weight for k as well": lambda q, _: (q, q),
        "uses k's norm weight for q as well": lambda _, k: (k, k),
        "swaps the norm weights of q and k": lambda q, k: (k, q),
        "multiplies by 1 + the norm's weight, as Gemma does": lambda q, k: (1 + q, 1 + k),
    }
    for message, change in wrong_weights.items():
        yield cause(NORM_WEIGHT, message, _on_weights(change))


def _length_ratios(behaviour: Behaviour, seen: Observation, name: str) -> Floats:
    """Each head's length over the predicted one, `[sampled tokens, heads]`."""
    tokens = sample(seen)
    got, due = seen.after[name][tokens].astype(float), predict(behaviour, seen, name, tokens).value
    return np.asarray(np.linalg.norm(got, axis=-1) / np.linalg.norm(due, axis=-1))


def _fits(estimate: float, uncertainty: float) -> list[tuple[float, int]]:
    if not (np.isfinite(estimate) and estimate > 0):
        return []
    return [roundest(estimate, uncertainty), roundest(estimate, uncertainty / _LENGTH_ROUNDINGS)]


def _propose_eps(behaviour: Behaviour, norm: Norm, seen: Observation) -> Iterator[Cause]:
    """Try the usual values of eps, and one fitted to the head with the smallest input."""
    name = next(iter(seen.before))
    squares = np.mean(seen.before[name][sample(seen)].astype(float) ** 2, axis=-1)
    if norm.order == "after":
        squares = squares * behaviour.m**2
    smallest = np.where(squares > 0, squares, np.inf).argmin()
    square, ratio = squares.flat[smallest], _length_ratios(behaviour, seen, name).flat[smallest]
    estimate = (square + norm.eps) / ratio**2 - square
    uncertainty = 2 * _LENGTH_ROUNDINGS * FORMATS[seen.dtype].roundoff * (1 + square / estimate)
    for eps, digits in [*((eps, 0) for eps in _USUAL_EPS), *_fits(estimate, uncertainty)]:
        used = "no eps" if eps == _NO_EPS else f"eps {eps:g}"
        yield cause(
            NORM_EPS,
            f"uses {used} in the norm; the model has {norm.eps:g}",
            _with_eps(eps),
            1 + DIGIT_COST * digits,
        ).only_like(behaviour.model, lambda spec: spec.norm and spec.norm.eps)


def _on_scale(**changes: Any) -> Modification:
    def change(now: Behaviour) -> Behaviour:
        if now.query_scale is None:
            return now
        return now.replace(query_scale=msgspec.structs.replace(now.query_scale, **changes))

    return change


def _propose_query_scales(
    behaviour: Behaviour, scale: QueryScale, seen: Observation
) -> Iterator[Cause]:
    yield cause(
        QUERY_SCALE_MISSING,
        f"leaves out the query scale, which sets in at position {scale.length - scale.offset}",
        setting(query_scale=None),
        0.9,
        fix=f"{_SCALE_FIX} If the engine does that elsewhere, leave out --query-scale.",
    )
    yield cause(QUERY_SCALE, "applies the query scale to k as well", setting(scales_k=True))

    def wrong(field: str, value: float, cost: float) -> Cause:
        message = (
            f"uses the {field} {value:.8g} in the query scale; the model has "
            f"{getattr(scale, field):.8g}"
        )
        named = cause(QUERY_SCALE, message, _on_scale(**{field: value}), cost)
        return named.only_like(behaviour.model, lambda spec: spec.query_scale)

    yield wrong("offset", 1 - scale.offset, 1)
    for length in {seen.spec.max_position or scale.length, *(2**power for power in range(11, 16))}:
        yield wrong("length", length, 1.3)
    if "q" in seen.before:
        for beta, digits in _fit_betas(behaviour, scale, seen):
            yield wrong("beta", beta, 1 + DIGIT_COST * digits)


def _fit_betas(
    behaviour: Behaviour, scale: QueryScale, seen: Observation
) -> list[tuple[float, int]]:
    """Fit the query scale's beta at the token where the scale is largest."""
    factors = oracle.query_factors(scale, seen.positions[sample(seen)])
    token = factors.argmax()
    used = factors[token] * np.median(_length_ratios(behaviour, seen, "q")[token])
    uncertainty = _LENGTH_ROUNDINGS * FORMATS[seen.dtype].roundoff * used / abs(used - 1)
    return _fits(scale.beta * (used - 1) / (factors[token] - 1), uncertainty)
