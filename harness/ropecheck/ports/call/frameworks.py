"""Handing a frame to numpy, torch, jax or MLX, and reading back whichever arrays come out."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ropecheck.core.arrays import Array, bits, numpy_dtype
from ropecheck.core.errors import InputError
from ropecheck.ports.call.buffers import Block
from ropecheck.ports.call.kernel import Frame


class Sent(NamedTuple):
    """A block's views as the framework's arrays. `fetch` copies the port's writes back."""

    arrays: list[Any]
    fetch: Callable[[], object] = lambda: None


class Transfer:
    """Moves frames to a framework and its device, which are set up only once."""

    def __init__(self, framework: str, device: str | None) -> None:
        self._send = _SENDERS[framework](device)
        self._constants: WeakKeyDictionary[Block, Sent] = WeakKeyDictionary()
        self._sent: list[Sent] = []

    def send(self, frame: Frame) -> dict[str, Any]:
        """The frame's values, with the framework's arrays in place of numpy's."""
        if self._send is None:
            return dict(frame.values)
        arrays: dict[int, Any] = {}
        self._sent = []
        for block in frame.blocks:
            if not block.constant:
                self._sent.append(sent := self._send(block))
            elif block in self._constants:
                sent = self._constants[block]
            else:
                sent = self._constants[block] = self._send(block)
            arrays.update(zip(map(id, block.views), sent.arrays, strict=True))
        return {word: arrays.get(id(value), value) for word, value in frame.values.items()}

    def fetch(self) -> None:
        """Bring back what the port wrote to the last frame."""
        for sent in self._sent:
            sent.fetch()


def _numpy(device: str | None) -> None:
    if device not in (None, "cpu"):
        raise InputError(f"numpy arrays cannot be on {device}; add --framework torch, jax or mlx")


def _torch(device: str | None) -> Callable[[Block], Sent]:
    import torch

    torch.zeros(1, device=device)

    def send(block: Block) -> Sent:
        # Whole blocks travel, so that strides and guards are the same on any device.
        host = torch.from_numpy(block.memory.view(np.uint8))
        copy = host.to(device or "cpu", copy=not block.constant)
        typed = copy.view(getattr(torch, block.body.dtype.name))
        tensors = [
            typed.as_strided(
                view.shape,
                [stride // view.itemsize for stride in view.strides],
                (address(view) - address(block.memory)) // view.itemsize,
            )
            for view in block.views
        ]
        return Sent(tensors, lambda: host.copy_(copy))

    return send


def _jax(device: str | None) -> Callable[[Block], Sent]:
    import jax

    platform, _, index = (device or "").partition(":")
    target = jax.devices(platform or None)[int(index or 0)]
    return lambda block: Sent([jax.device_put(view.copy(), target) for view in block.views])


def _mlx(device: str | None) -> Callable[[Block], Sent]:
    import mlx.core as mx

    if device is not None:
        mx.set_default_device({"cpu": mx.cpu, "gpu": mx.gpu}[device])

    def converted(view: Array) -> Any:
        if view.dtype.name == "bfloat16":
            return mx.array(bits(view)).view(mx.bfloat16)
        return mx.array(view)

    return lambda block: Sent([converted(view) for view in block.views])


_SENDERS: dict[str, Callable[[str | None], Callable[[Block], Sent] | None]] = {
    "numpy": _numpy,
    "torch": _torch,
    "jax": _jax,
    "mlx": _mlx,
}


def address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _is(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def to_numpy(value: Any) -> Array | None:
    """A numpy, torch, jax or MLX array, or any that speaks DLPack, with its dtype kept; or None."""
    if isinstance(value, np.ndarray) or _is(value, "jax", "Array"):
        return np.asarray(value)
    if _is(value, "torch", "Tensor"):
        torch, value = sys.modules["torch"], value.detach().cpu().resolve_neg()
        if value.dtype == torch.bfloat16:
            return np.asarray(value.view(torch.int16).numpy()).view(numpy_dtype("bfloat16"))
        return np.asarray(value.numpy())
    if _is(value, "mlx.core", "array"):
        mx = sys.modules["mlx.core"]
        mx.eval(value)  # an error of the lazy computation is then an exception
        if value.dtype == mx.bfloat16:
            return np.array(value.view(mx.uint16)).view(numpy_dtype("bfloat16"))
        return np.array(value)
    if hasattr(value, "__dlpack__"):
        from ropecheck.ports.call.dlpack import from_dlpack

        return from_dlpack(value)
    return None


def shares_memory(result: Any, given: Any) -> bool:
    if result is given:
        return True
    if _is(result, "torch", "Tensor") and _is(given, "torch", "Tensor"):
        return bool(result.untyped_storage().data_ptr() == given.untyped_storage().data_ptr())
    if _is(given, "torch", "Tensor") and given.is_cpu:
        given = to_numpy(given)
    return isinstance(given, np.ndarray) and np.may_share_memory(to_numpy(result), given)
