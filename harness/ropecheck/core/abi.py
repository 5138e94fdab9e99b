"""A spec as the `ropecheck_spec` of ropecheck.h, for the reference and for ports in C alike."""

from typing import Any

import msgspec
import numpy as np

from ropecheck._native import lib
from ropecheck.core.arrays import FORMATS, Positions
from ropecheck.core.spec import RopeSpec

DTYPE_CODES = {name: code for code, name in enumerate(FORMATS)}
_PAIRINGS = ("half", "interleaved")
_SCALINGS = (None, "linear", "dynamic", "yarn", "llama3", "longrope", "proportional")
_OPERATIONS = ("forward", "backward", "shift")
_NORMS = (None, "before", "after")


def c_spec(ffi: Any, spec: RopeSpec) -> tuple[Any, list[Any]]:
    """The struct, and the arrays that it points to, which the caller must keep alive."""
    fields: dict[str, Any] = {
        "head_dim": spec.head_dim,
        "rotary_dim": spec.rotary_dim,
        "rotary_offset": spec.rotary_offset,
        "pairing": _PAIRINGS.index(spec.pairing),
        "output_pairing": _PAIRINGS.index(spec.output_pairing),
        "direction": spec.direction,
        "scaling": _SCALINGS.index(spec.scaling and spec.scaling.kind),
        "axis_count": spec.axis_count or 1,
        "theta": spec.theta,
        "seq_len": spec.seq_len or 0,
        "op": _OPERATIONS.index(spec.op),
        "norm": _NORMS.index(spec.norm and spec.norm.order),
    }
    arrays = {} if spec.axes is None else {"axes": ffi.new("int32_t[]", spec.axes)}
    if spec.exponents is not None:
        arrays["exponents"] = ffi.new("double[]", spec.exponents)
    if spec.norm is not None:
        fields["norm_eps"] = spec.norm.eps
        arrays["q_weight"] = ffi.new("float[]", spec.norm.q_weight)
        arrays["k_weight"] = ffi.new("float[]", spec.norm.k_weight)
    if spec.query_scale is not None:
        for name, value in msgspec.structs.asdict(spec.query_scale).items():
            fields[f"query_scale_{name}"] = value
    for name, value in (msgspec.structs.asdict(spec.scaling) if spec.scaling else {}).items():
        if name == "formula":
            fields["scaled_base"] = value == "scaled-base"
        elif isinstance(value, tuple):
            arrays[name] = ffi.new("double[]", value)
        elif value is not None:
            fields[name] = value
    return ffi.new("ropecheck_spec *", fields | arrays), list(arrays.values())


def position_fields(ffi: Any, positions: Positions) -> dict[str, Any]:
    """The field of `ropecheck_call` that points to `positions`, which the caller keeps alive."""
    name = "fractional_positions" if positions.dtype == np.float32 else "positions"
    return {name: ffi.cast("void *", positions.__array_interface__["data"][0])}


def unseen(flags: int, spec: RopeSpec, positions: Positions) -> str | None:
    """Why a library with these flags must not be handed this rotation, or None if it may be."""
    needed = {
        "ROPECHECK_READS_EXPONENTS": spec.exponents is not None,
        "ROPECHECK_READS_FRACTIONAL_POSITIONS": positions.dtype == np.float32,
        "ROPECHECK_READS_OP": spec.op != "forward",
        "ROPECHECK_READS_NORM": spec.norm is not None,
        "ROPECHECK_READS_QUERY_SCALE": spec.query_scale is not None,
    }
    lacking = [name for name, needs in needed.items() if needs and not flags & getattr(lib, name)]
    return f"the library's flags lack {' and '.join(lacking)}" if lacking else None
