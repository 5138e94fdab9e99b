"""The cached interface: tables built once, interleaved pairing."""

from typing import NamedTuple

import numpy as np

from rope_ports.arguments import require_base, require_float32, require_width
from rope_ports.core import F32, cos_sin, exponents, power, turn
from ropecheck.core.arrays import Array
from ropecheck.interface_errors import BadMaxSeqLen, EmptyInput, SeqTooLong, XLength


class RopeConfig(NamedTuple):
    d_head: int
    max_seq_len: int
    base: float = 10000.0


class Rope:
    """Its frequencies are pow(base, −2i/d), which is the `neg-pow` profile."""

    def __init__(self, config: RopeConfig) -> None:
        require_width(config.d_head)
        if config.max_seq_len < 1:
            raise BadMaxSeqLen(config.max_seq_len)
        require_base(config.base)
        self._config = config
        inv_freq = power(F32(config.base), -exponents(config.d_head))
        positions = np.arange(config.max_seq_len).astype(F32)
        self._cos, self._sin = cos_sin(positions[:, None, None] * inv_freq)

    @property
    def d_head(self) -> int:
        return self._config.d_head

    @property
    def max_seq_len(self) -> int:
        return self._config.max_seq_len

    def apply(self, x: Array, seq_len: int, n_heads: int) -> Array:
        """Rotate float32 `[seq_len, n_heads, d_head]`, flat or not, into a new array."""
        require_float32(x)
        for count in (seq_len, n_heads):
            if count < 1:
                raise EmptyInput(count)
        if seq_len > self.max_seq_len:
            raise SeqTooLong(seq_len, self.max_seq_len)
        if x.size != seq_len * n_heads * self.d_head:
            raise XLength(x.size, seq_len * n_heads * self.d_head)
        heads = x.reshape(seq_len, n_heads, self.d_head)
        turned = turn(heads[..., 0::2], heads[..., 1::2], self._cos[:seq_len], self._sin[:seq_len])
        return np.stack(turned, axis=-1).reshape(x.shape)
