"""Tensors in a user's layout, with their positions, as an observation."""

import numpy as np
from numpy.typing import ArrayLike

from ropecheck.cases.observation import Observation, Tensors
from ropecheck.cases.positions import as_positions, is_fractional, on_every_axis, require_positions
from ropecheck.core.arrays import Array, numpy_dtype
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.core.layouts import BATCHED_LAYOUTS, Layout, from_layout
from ropecheck.core.spec import RopeSpec
from ropecheck.ports.protocol import require_like


def observation_of(
    before: Tensors, after: Tensors, positions: ArrayLike, spec: RopeSpec, layout: Layout
) -> Observation:
    """The rows of a batch follow one another. An output unlike its input is a `failure`.

    `positions` are `[tokens]`, for every row, or `[batch, tokens]`. A spec with axes takes those
    for text, or else wants its axes before them.
    """
    inputs = {}
    for name, tensor in before.items():
        with naming(name):
            numpy_dtype(tensor.dtype.name)
            inputs[name] = np.ascontiguousarray(from_layout(tensor, layout, spec.head_dim))
    first = next(iter(before))
    tokens = len(inputs[first])
    for name, tensor in inputs.items():
        if tensor.dtype != inputs[first].dtype:
            raise InputError(f"{first} is {inputs[first].dtype} but {name} is {tensor.dtype}")
        if len(tensor) != tokens:
            raise InputError(f"{first} has {tokens:,} tokens but {name} has {len(tensor):,}")
    is_batched = layout in BATCHED_LAYOUTS or (layout == "flat" and before[first].ndim == 3)
    rows = len(before[first]) if is_batched else 1
    at = _fit_positions(as_positions(positions), spec, rows, tokens // rows)

    try:
        for name, tensor in before.items():
            require_like(name, after[name], tensor)
    except PortFailure as failure:
        return Observation(spec=spec, positions=at, before=inputs, failure=failure)
    outputs = {
        name: np.ascontiguousarray(from_layout(after[name], layout, spec.head_dim))
        for name in inputs
    }
    return Observation(spec=spec, positions=at, before=inputs, after=outputs)


def _fit_positions(given: Array, spec: RopeSpec, rows: int, tokens: int) -> Array:
    """`[rows · tokens]`, or `[axes, rows · tokens]`."""
    if is_fractional(given) and spec.exponents is None:
        raise InputError("positions has fractions; expected integers for this model")
    axes = spec.axis_count
    has_axes = axes > 0 and given.ndim > 1 and len(given) == axes
    if has_axes and given.ndim == 2 and rows == axes:
        raise InputError(
            f"positions {list(given.shape)} could be those of {axes} axes or of {rows} batch rows; "
            "give them as [axes, batch, tokens]"
        )
    leading = (axes,) if has_axes else ()
    own = given.shape[len(leading) :]
    if own not in ((tokens,), (1, tokens), (rows, tokens), (rows * tokens,)):
        batch = f" in each of {rows} rows" if rows > 1 else ""
        raise InputError(
            f"positions has shape {list(given.shape)}, but the tensors have {tokens:,} "
            f"tokens{batch}; is the layout right?"
        )
    by_row = np.broadcast_to(given.reshape(*leading, -1, tokens), (*leading, rows, tokens))
    positions = on_every_axis(np.ascontiguousarray(by_row).reshape(*leading, -1), spec)
    require_positions(positions, spec)
    return positions
