"""A spec as the `ropecheck_spec` of ropecheck.h, for the reference and for ports in C alike."""

from typing import Any

import msgspec

from ropecheck.arrays import FORMATS
from ropecheck.spec import RopeSpec

DTYPE_CODES = {name: code for code, name in enumerate(FORMATS)}
_PAIRINGS = ("half", "interleaved")
_SCALINGS = (None, "linear", "dynamic", "yarn", "llama3", "longrope", "proportional")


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
    }
    arrays = {} if spec.axes is None else {"axes": ffi.new("int32_t[]", spec.axes)}
    for name, value in (msgspec.structs.asdict(spec.scaling) if spec.scaling else {}).items():
        if name == "formula":
            fields["scaled_base"] = value == "scaled-base"
        elif isinstance(value, tuple):
            arrays[name] = ffi.new("double[]", value)
        elif value is not None:
            fields[name] = value
    return ffi.new("ropecheck_spec *", fields | arrays), list(arrays.values())
