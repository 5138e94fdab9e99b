"""The C reference's named interfaces, with the signatures of their twins in `rope_ports`."""

from typing import Any, NamedTuple

import numpy as np

from ropecheck import interface_errors as errors
from ropecheck._native import ffi, lib
from ropecheck.core.arrays import Array
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.core.scalings import Formula
from ropecheck.reference.batched import c_profile, pointer

_ERRORS: dict[int, type[errors.RopeError]] = {
    lib.RC_NEGATIVE_POSITION: errors.NegativePosition,
    lib.RC_Q_LENGTH: errors.QLength,
    lib.RC_K_LENGTH: errors.KLength,
    lib.RC_X_LENGTH: errors.XLength,
    lib.RC_X_MULTIPLE: errors.XMultiple,
    lib.RC_TABLE_LENGTH: errors.TableLength,
    lib.RC_ROTARY_DIM: errors.BadRotaryDim,
    lib.RC_MAX_SEQ_LEN: errors.BadMaxSeqLen,
    lib.RC_EMPTY_INPUT: errors.EmptyInput,
    lib.RC_SEQ_TOO_LONG: errors.SeqTooLong,
}


def _raise_for(status: Any, base: float = 0.0) -> None:
    if status.code == lib.RC_BASE:
        raise errors.BadBase(base)
    if status.code != lib.RC_OK:
        error = _ERRORS[status.code]
        raise error(status.got, status.expected if "{expected}" in error.template else None)


def _read(array: Array) -> tuple[Any, int]:
    if array.dtype != np.float32:
        raise TypeError(f"expected a float32 array, got {array.dtype}")
    return pointer(array, "float"), array.size


def _changed(array: Array) -> tuple[Any, int]:
    if not array.flags.carray:
        raise TypeError("an array that is changed in place must be contiguous and writable")
    return _read(array)


def apply_rotary_emb(
    pos: int,
    q: Array,
    k: Array,
    num_heads: int,
    num_kv_heads: int,
    head_dim: int,
    rotary_dim: int,
    theta: float,
    *,
    profile: Profile = ROUNDED,
) -> None:
    """Rotate one token's flat float32 q and k in place, in half pairing."""
    sizes = (num_heads, num_kv_heads, head_dim, rotary_dim)
    status = lib.apply_rotary_emb(
        c_profile(profile), pos, *_changed(q), *_changed(k), *sizes, theta
    )
    _raise_for(status, theta)


def apply_rotary_emb_yarn(
    pos: int,
    x: Array,
    rotary_dim: int,
    inv_freq: Array,
    mscale: float,
    *,
    profile: Profile = ROUNDED,
) -> None:
    """Rotate float32 `[heads, rotary_dim]` in place, with the given frequencies and magnitude."""
    _raise_for(
        lib.apply_rotary_emb_yarn(
            c_profile(profile), pos, *_changed(x), rotary_dim, *_read(inv_freq), mscale
        )
    )


def yarn_find_correction_dim(
    num_rotations: float,
    dim: int,
    base: float,
    max_position_embeddings: float,
    *,
    profile: Profile = ROUNDED,
) -> np.float32:
    return np.float32(
        lib.yarn_find_correction_dim(
            c_profile(profile), num_rotations, dim, base, max_position_embeddings
        )
    )


def yarn_find_correction_range(
    beta_fast: float,
    beta_slow: float,
    dim: int,
    base: float,
    max_position_embeddings: float,
    *,
    truncate: bool = True,
    profile: Profile = ROUNDED,
) -> tuple[np.float32, np.float32]:
    ends = ffi.new("float[2]")
    lib.yarn_find_correction_range(
        *(c_profile(profile), beta_fast, beta_slow, dim, base, max_position_embeddings),
        *(truncate, ends, ends + 1),
    )
    return np.float32(ends[0]), np.float32(ends[1])


def yarn_linear_ramp_mask(min: float, max: float, dim: int) -> Array:
    ramp = np.empty(dim, np.float32)
    lib.yarn_linear_ramp_mask(min, max, dim, pointer(ramp, "float"))
    return ramp


def yarn_get_mscale(scale: float, mscale: float, *, profile: Profile = ROUNDED) -> np.float32:
    return np.float32(lib.yarn_get_mscale(c_profile(profile), scale, mscale))


def yarn_get_mscale_full(
    scale: float, mscale: float, mscale_all_dim: float, *, profile: Profile = ROUNDED
) -> np.float32:
    return np.float32(lib.yarn_get_mscale_full(c_profile(profile), scale, mscale, mscale_all_dim))


def compute_yarn_inv_freq(
    dim: int,
    base: float,
    factor: float,
    original_max_position: float,
    beta_fast: float = 32.0,
    beta_slow: float = 1.0,
    *,
    formula: Formula = "published",
    truncate: bool = True,
    profile: Profile = ROUNDED,
) -> Array:
    """float32 `[dim / 2]`."""
    if formula not in ("published", "scaled-base"):
        raise ValueError(f"formula must be published or scaled-base, got {formula!r}")
    inv_freq = np.empty(dim // 2, np.float32)
    lib.compute_yarn_inv_freq(
        *(c_profile(profile), dim, base, factor, original_max_position, beta_fast, beta_slow),
        *(truncate, formula == "scaled-base", pointer(inv_freq, "float")),
    )
    return inv_freq


class RopeConfig(NamedTuple):
    d_head: int
    max_seq_len: int
    base: float = 10000.0


class Rope:
    """Cached tables, interleaved pairing."""

    def __init__(self, config: RopeConfig, *, profile: Profile = ROUNDED) -> None:
        self._rope = ffi.new("rc_rope *", (profile.codes(), *config))
        _raise_for(lib.rope_check(self._rope), config.base)
        self._tables = [ffi.new("float[]", config.max_seq_len * config.d_head // 2) for _ in "cs"]
        self._rope.cos, self._rope.sin = self._tables
        lib.rope_fill_tables(self._rope)

    @property
    def d_head(self) -> int:
        return int(self._rope.d_head)

    @property
    def max_seq_len(self) -> int:
        return int(self._rope.max_seq_len)

    def apply(self, x: Array, seq_len: int, n_heads: int) -> Array:
        """Rotate float32 `[seq_len, n_heads, d_head]`, flat or not, into a new array."""
        out = np.empty(x.shape, np.float32)
        _raise_for(lib.rope_apply(self._rope, *_read(x), seq_len, n_heads, pointer(out, "float")))
        return out
