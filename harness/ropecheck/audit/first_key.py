"""Layer 0's key at position 0, against the one that the checkpoint's weights give.

A cache alone shows neither the magnitude nor the order of the weights, since both are already in
the key at position 0. Architectures differ in their norms, so the usual ones are all tried, and
nothing is concluded unless one of them gives the engine's key.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.core.arrays import Array, Floats
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.findings.magnitude import MAGNITUDE
from ropecheck.models import Model
from ropecheck.models.weights.checkpoint import Checkpoint, Key, Role
from ropecheck.models.weights.row_order import by_pair, order_finding, with_other_pairing
from ropecheck.results import Finding

_DEFAULT_EPS = 1e-6
# The sine of the angle between two keys that are the same but for quantised weights.
_SAME_KEY = 0.3
# One order explains the key clearly better than another if its distance is this much smaller.
_CLEARLY_BETTER = 3
# The error in a key's length that 16-bit arithmetic, and an embedding scaled before the norm, make.
_GAIN_TOLERANCE = 0.025
# No factor but the magnitude comes between the weights and the cache in these.
_PLAIN = (
    *("llama", "mistral", "mixtral", "ministral", "qwen2", "qwen3", "phi3", "gemma", "smollm3"),
    *("gpt_oss", "gpt-oss", "deepseek"),
)


class KeyCheck(NamedTuple):
    """`gain` is the magnitude that the engine applies; None if the key was not reproduced."""

    gain: float | None = None
    distance: float = 0.0
    order: Finding | None = None
    magnitude: Finding | None = None
    magnitude_is_known: bool = False


class _Fit(NamedTuple):
    distance: float
    gain: float


def check_first_key(
    checkpoint: Checkpoint, source: Model, token: int, key: Array, spec: RopeSpec, cached: RopeSpec
) -> KeyCheck:
    """`key` is the engine's first head. `spec` is the source's layer 0, `cached` the cache's."""
    block = key.astype(np.float64)[cached.rotary_offset :][: cached.rotary_dim]
    keys = [x[by_pair(spec)] for x in _keys_from_weights(checkpoint, source, token, spec)]
    right, wrong = (
        [_fit(block[by_pair(order)], x) for x in keys if x.any()]
        for order in (cached, with_other_pairing(cached))
    )
    if not right or min(*right, *wrong).distance > _SAME_KEY:
        return KeyCheck()
    order, fits = None, right
    if min(right).distance > _CLEARLY_BETTER * min(wrong).distance:
        message = (
            f"has the channels of layer 0's key in another order than its {cached.pairing} pairing "
            f"needs: Q and K of {source.name} were not permuted for it"
        )
        order, fits = order_finding(message, cached), wrong
    # Norms whose weights are all alike give keys that differ only in length.
    m, best = oracle.magnitude(spec), min(fits).distance
    close = [fit for fit in fits if fit.distance <= best * _CLEARLY_BETTER / 2]
    fit = min(close, key=lambda each: abs(math.log(each.gain / m)))
    tolerance = _GAIN_TOLERANCE + fit.distance / 2
    if math.isclose(fit.gain, m, rel_tol=tolerance):
        return KeyCheck(fit.gain, fit.distance, order, magnitude_is_known=True)
    from ropecheck.diagnose.search.causes.magnitude import name_magnitude

    finding = name_magnitude(spec, fit.gain, tolerance)
    if MAGNITUDE.matches(finding) and not is_plain(source):
        return KeyCheck(fit.gain, fit.distance, order)  # the architecture may have that factor
    return KeyCheck(fit.gain, fit.distance, order, finding, magnitude_is_known=True)


def _fit(got: Floats, due: Floats) -> _Fit:
    got_length, due_length = float(np.linalg.norm(got)), float(np.linalg.norm(due))
    return _Fit(float(np.linalg.norm(got / got_length - due / due_length)), got_length / due_length)


def is_plain(model: Model) -> bool:
    """Whether the audit knows all that lies between this model's weights and its first key."""
    name = model.model_type or ""
    # Llama 4 has a norm without weights on its keys, which the checkpoint does not show.
    return name.startswith(_PLAIN) and not name.startswith("llama4")


def _keys_from_weights(
    checkpoint: Checkpoint, source: Model, token: int, spec: RopeSpec
) -> Iterator[Floats]:
    """The first head's rotated block before the rotation, under each usual reading of the norms."""
    matrices = checkpoint.matrices
    embedding = matrices.get(Key(None, "embedding"))
    role = next((role for role in _PROJECTIONS if Key(0, role) in matrices), None)
    if embedding is None or role is None or token >= embedding.rows:
        return
    projection = matrices[Key(0, role)]
    if not (embedding.true_to_scale and projection.true_to_scale):
        return

    def vector(key: Key) -> Floats | None:
        matrix = matrices.get(key)
        return None if matrix is None else matrix.read(0, matrix.rows).astype(np.float64).ravel()

    k_norm = vector(Key(0, "k_norm"))
    # A norm may span all heads.
    width = spec.head_dim if k_norm is None else len(k_norm)
    start, offset = (source.q_heads * spec.head_dim if role == "qkv" else 0), spec.rotary_offset
    if role == "latent_k":
        start, width, offset = projection.rows - spec.rotary_dim, spec.rotary_dim, 0
    if width < offset + spec.rotary_dim or not 0 <= start <= projection.rows - width:
        return
    rows, bias = projection.read(start, start + width), vector(Key(0, role, is_bias=True))
    x = embedding.read(token, token + 1).astype(np.float64).ravel()
    if rows.shape[1] != len(x):
        return
    eps = source.norm_eps or _DEFAULT_EPS
    for hidden in _normed(x, vector(Key(0, "norm")), vector(Key(0, "norm", is_bias=True)), eps):
        key = rows @ hidden.astype(np.float32) + (
            0 if bias is None else bias[start : start + width]
        )
        for normed in _normed(key, k_norm, vector(Key(0, "k_norm", is_bias=True)), eps):
            yield normed[offset : offset + spec.rotary_dim]


_PROJECTIONS: tuple[Role, ...] = ("k", "qkv", "latent_k")


def _normed(x: Floats, weight: Floats | None, bias: Floats | None, eps: float) -> list[Floats]:
    """RMS and layer norms, with the weight as it is stored and, as in Gemma, one more."""
    if weight is None or len(weight) != len(x):
        return [x]
    return [
        centred / math.sqrt(np.mean(centred**2) + eps) * scale + (0 if bias is None else bias)
        for centred in (x, x - x.mean())
        for scale in (weight, 1 + weight)
    ]
