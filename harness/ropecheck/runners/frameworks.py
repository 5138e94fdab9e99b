"""Handing a frame to numpy, torch or jax, and reading back whichever arrays come out."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ropecheck.arrays import Array, numpy_dtype
from ropecheck.errors import InputError
from ropecheck.runners.buffers import Frame


class Transfer(NamedTuple):
    """`send` gives the port's form of one of the frame's arrays; `fetch` brings its writes back."""

    send: Callable[[Array], Any]
    fetch: Callable[[], None] = lambda: None


def transfer_for(framework: str, device: str | None) -> Callable[[Frame], Transfer]:
    """Import the framework and find the device, once."""
    if framework == "numpy":
        if device not in (None, "cpu"):
            raise InputError(f"numpy arrays cannot be on {device}; add --framework torch or jax")
        return lambda frame: Transfer(lambda array: array)
    return _torch(device) if framework == "torch" else _jax(device)


def _torch(device: str | None) -> Callable[[Frame], Transfer]:
    import torch

    torch.zeros(1, device=device)

    def transfer(frame: Frame) -> Transfer:
        # Whole blocks travel, so that strides and guards are the same on any device.
        hosts = [torch.from_numpy(block.memory.view(np.uint8)) for block in frame.blocks]
        copies = [host.to(device or "cpu", copy=True) for host in hosts]
        tensors = {}
        for block, copy in zip(frame.blocks, copies, strict=True):
            for view in block.views:
                offset = _address(view) - _address(block.memory)
                tensors[id(view)] = copy.view(getattr(torch, view.dtype.name)).as_strided(
                    view.shape,
                    [stride // view.itemsize for stride in view.strides],
                    offset // view.itemsize,
                )

        def fetch() -> None:
            for host, copy in zip(hosts, copies, strict=True):
                host.copy_(copy)

        return Transfer(lambda array: tensors[id(array)], fetch)

    return transfer


def _jax(device: str | None) -> Callable[[Frame], Transfer]:
    import jax

    platform, _, index = (device or "").partition(":")
    target = jax.devices(platform or None)[int(index or 0)]
    return lambda frame: Transfer(lambda array: jax.device_put(array.copy(), target))


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _is(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def to_numpy(value: Any) -> Array | None:
    """A numpy, torch or jax array with its dtype kept; None for anything else."""
    if _is(value, "torch", "Tensor"):
        torch, value = sys.modules["torch"], value.detach().cpu().resolve_neg()
        if value.dtype == torch.bfloat16:
            return np.asarray(value.view(torch.int16).numpy()).view(numpy_dtype("bfloat16"))
        return np.asarray(value.numpy())
    return (
        np.asarray(value) if isinstance(value, np.ndarray) or _is(value, "jax", "Array") else None
    )


def shares_memory(result: Any, given: Any) -> bool:
    if _is(result, "torch", "Tensor") and _is(given, "torch", "Tensor"):
        return bool(result.untyped_storage().data_ptr() == given.untyped_storage().data_ptr())
    if _is(given, "torch", "Tensor") and given.is_cpu:
        given = to_numpy(given)
    return isinstance(given, np.ndarray) and np.may_share_memory(to_numpy(result), given)
