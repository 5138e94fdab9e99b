"""The gradient of a forward function in torch or jax."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ropecheck.core.arrays import FORMATS, Array
from ropecheck.core.calls import PortFailure
from ropecheck.core.spec import RopeSpec
from ropecheck.ports.process.tracebacks import describe

Forward = Callable[[Sequence[Any]], Sequence[Any]]
# A gradient of this size cannot be lost to underflow in any type.
_NOTICEABLE = 2.0 ** (FORMATS["float16"].min_exponent // 2)


def gradients(framework: str, forward: Forward, upstream: dict[str, Any]) -> list[Any]:
    """The inputs' gradients, given the outputs' by their words.

    A rotation's gradient does not depend on its input, which is made to differ from `upstream`.
    """
    return (_by_torch if framework == "torch" else _by_jax)(forward, upstream)


def require_gradient(word: str, gradient: Array, upstream: Array) -> None:
    """jax gives zeros where torch gives no gradient."""
    if not gradient.any() and (np.abs(upstream.astype(np.float32)) > _NOTICEABLE).any():
        raise _none(f"for {word}: it is zero everywhere")


def without_added_zeros(gradient: Array, upstream: Array, spec: RopeSpec, framework: str) -> Array:
    """Give the channels that pass through the bits that they had, if only a sum has changed them.

    Autograd adds up the gradients of a head's slices, each padded with zeros. That turns −0 into 0
    and one NaN into another, and in jax it flushes subnormals. None of it is the port's doing.
    """
    if spec.rotary_dim == spec.head_dim or gradient.shape != upstream.shape:
        return gradient
    channels = np.arange(gradient.shape[-1]) % spec.head_dim - spec.rotary_offset
    passed = (channels < 0) | (channels >= spec.rotary_dim)
    with np.errstate(invalid="ignore"):
        now, before = gradient.astype(np.float32), upstream.astype(np.float32)
    same = (now == before) | (np.isnan(now) & np.isnan(before))
    if framework == "jax":
        same |= (now == 0) & (np.abs(before) < np.finfo(np.float32).smallest_normal)
    return np.where(passed & same, upstream, gradient)


def _none(detail: str) -> PortFailure:
    return PortFailure("no-gradient", f"gives no gradient {detail}")


def _by_torch(forward: Forward, upstream: dict[str, Any]) -> list[Any]:
    import torch

    leaves = [tensor.flip(-1).contiguous().requires_grad_() for tensor in upstream.values()]
    with torch.enable_grad():
        # Copies, since autograd lets no function change a leaf in place.
        outputs = forward([leaf.clone() for leaf in leaves])
    for word, output in zip(upstream, outputs, strict=True):
        if not getattr(output, "requires_grad", False):
            raise _none(f"for {word}: its result is not in autograd's graph")
    try:
        found = torch.autograd.grad(outputs, leaves, list(upstream.values()), allow_unused=True)
    except (RuntimeError, NotImplementedError) as error:
        raise _none(f"by autograd: {describe(error)}") from error
    for word, gradient in zip(upstream, found, strict=True):
        if gradient is None:
            raise _none(f"for {word}: no result depends on it in autograd's graph")
    return list(found)


def _by_jax(forward: Forward, upstream: dict[str, Any]) -> list[Any]:
    import jax

    inputs = [array[..., ::-1] for array in upstream.values()]
    try:
        _, backward = jax.vjp(lambda arrays: list(forward(arrays)), inputs)
        (found,) = backward(list(upstream.values()))
    except (TypeError, ValueError, NotImplementedError) as error:
        forward(inputs)  # if this fails too, the error is not about the gradient
        raise _none(f"by autograd: {describe(error)}") from error
    return list(found)
