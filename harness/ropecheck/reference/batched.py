"""The batched entry of the C reference. cffi releases the GIL for each call."""

from typing import Any

import numpy as np

from ropecheck._native import ffi, lib
from ropecheck.core.abi import DTYPE_CODES, c_spec
from ropecheck.core.arrays import Array, Positions, numpy_dtype
from ropecheck.core.errors import InputError
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.core.spec import RopeSpec

ISA_NAMES = ("portable", "AVX2", "AVX-512")
BEST_ISA: int = lib.rc_best_isa()
_TENSOR_CODES = {"q": lib.RC_Q, "k": lib.RC_K}


def pointer(array: Array, ctype: str = "char") -> Any:
    """A C pointer that keeps the array alive. One that C could not read is copied first."""
    dense = array if array.flags.c_contiguous and array.flags.aligned else array.copy()
    return ffi.from_buffer(f"{ctype}[]", dense.reshape(-1).view(np.uint8))


def c_profile(profile: Profile) -> Any:
    return ffi.new("rc_profile *", profile.codes())


def usable_isa(isa: int) -> int:
    if not 0 <= isa <= BEST_ISA:
        raise InputError(f"this CPU runs instruction sets 0 to {BEST_ISA}, not {isa}")
    return isa


class Plan:
    """A spec's frequencies and magnitude under one profile, ready to rotate arrays of `dtype`."""

    def __init__(self, spec: RopeSpec, profile: Profile = ROUNDED, dtype: str = "float32") -> None:
        self.spec = spec
        self._dtype = numpy_dtype(dtype)
        self._c_spec, self._c_arrays = c_spec(ffi, spec)
        self._plan = ffi.new("rc_plan *")
        lib.rc_make_plan(self._c_spec, c_profile(profile), DTYPE_CODES[dtype], self._plan)

    @property
    def inv_freq(self) -> Array:
        """float32 `[pairs]`."""
        return np.frombuffer(ffi.buffer(self._plan.inv_freq), np.float32, self.spec.pairs).copy()

    @property
    def mscale(self) -> float:
        return float(self._plan.mscale)

    def tables(self, positions: Positions, isa: int = BEST_ISA) -> tuple[Array, Array]:
        """m·cos and m·sin as a port is handed them, each float32 `[tokens, pairs]`.

        A backward kernel gets the forward rotation's, and a shift has no magnitude.
        """
        at, _alive = self._positions(positions)
        cos, sin = np.empty((2, at.tokens, self.spec.pairs), np.float32)
        lib.rc_tables_fast(
            usable_isa(isa), self._plan, at, pointer(cos, "float"), pointer(sin, "float")
        )
        return cos, sin

    def rotate(
        self, q: Array, k: Array, positions: Positions, isa: int = BEST_ISA
    ) -> tuple[Array, Array]:
        """Rotate `[tokens, heads, head_dim]` arrays into new ones, by the fast path."""
        at, _alive = self._positions(positions)
        (q_in, q_out), (k_in, k_out) = self._buffers(q, at.tokens), self._buffers(k, at.tokens)
        lib.rc_rotate_fast(
            *(usable_isa(isa), self._plan, at),
            *(q.shape[1], q_in, pointer(q_out), k.shape[1], k_in, pointer(k_out)),
        )
        return q_out, k_out

    def rotate_tensor(self, name: str, x: Array, positions: Positions) -> Array:
        """Rotate one tensor. Its name, "q" or "k", matters only where something is fused."""
        no_heads = x[:, :0]
        if name == "q":
            return self.rotate(x, no_heads, positions)[0]
        return self.rotate(no_heads, x, positions)[1]

    def rotate_plain(self, x: Array, positions: Positions, name: str = "k") -> Array:
        """The definition: the plain loop, with trig for each head."""
        at, _alive = self._positions(positions)
        x_in, out = self._buffers(x, at.tokens)
        lib.rc_rotate(self._plan, at, _TENSOR_CODES[name], x.shape[1], x_in, pointer(out))
        return out

    def _positions(self, positions: Positions) -> tuple[Any, Any]:
        """C's `rc_positions`, and the buffer that must outlive it."""
        axes = (self.spec.axis_count,) if self.spec.axes else ()
        has_shape = positions.ndim > 0 and positions.shape[:-1] == axes
        if positions.dtype not in (np.int64, np.float32) or not has_shape:
            rows = "".join(f"{count}, " for count in axes)
            raise InputError(f"positions must be int64 or float32 [{rows}tokens]")
        at = ffi.new("rc_positions *", {"tokens": positions.shape[-1]})
        if positions.dtype == np.int64:
            buffer = at.whole = pointer(positions, "int64_t")
        else:
            buffer = at.fractional = pointer(positions, "float")
        return at, buffer

    def _buffers(self, x: Array, tokens: int) -> tuple[Any, Array]:
        if x.dtype != self._dtype or x.ndim != 3 or x.shape[::2] != (tokens, self.spec.head_dim):
            raise InputError(
                f"expected {self._dtype} [{tokens}, heads, {self.spec.head_dim}], "
                f"got {x.dtype} {list(x.shape)}"
            )
        return pointer(x), np.empty(x.shape, x.dtype)


def rotate(
    q: Array, k: Array, positions: Positions, spec: RopeSpec, profile: Profile = ROUNDED
) -> tuple[Array, Array]:
    """The reference, called as a port is."""
    return Plan(spec, profile, q.dtype.name).rotate(q, k, positions)
