"""The buffers that a port gets: copies of the inputs, with poison all around them."""

import math
from typing import Any

import numpy as np

from ropecheck.core.arrays import Array, bits

GUARD_BYTES = 16384
# Signalling NaNs. A result computed from one is a NaN, and can never be the same bits again.
_NARROW_POISON = {"float16": 0x7D50, "bfloat16": 0x7FA0}
_POISON = 0x7FA5A500
# The lowest bits of a bfloat16 that can change while it stays a signalling NaN.
_SALTS = 32


def poison_for(dtype: np.dtype[Any], salt: int) -> int:
    """`salt` makes each block's poison differ, so that a copy from one guard to another shows."""
    if dtype.itemsize == 2:
        return _NARROW_POISON[dtype.name] + salt % _SALTS
    return (_POISON << 32 | _POISON if dtype.itemsize == 8 else _POISON) + salt


class Block:
    """One allocation. `views` are the port's to use; all the rest of `memory` is `poison`.

    A `constant` block holds the same values in all the calls of a case. The body of a `misaligned`
    one starts one element past an address that is a multiple of 16 bytes.
    """

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        poison: int,
        *,
        constant: bool = False,
        misaligned: bool = False,
    ) -> None:
        self.name, self.constant, self._poison = name, constant, poison
        guard = GUARD_BYTES // dtype.itemsize
        start = guard + misaligned
        self.memory = np.empty(start + math.prod(shape) + guard, f"u{dtype.itemsize}")
        self._before, self._after = self.memory[:start], self.memory[-guard:]
        self._before[...] = self._after[...] = poison
        self._intact_before, self._intact_after = self._before.tobytes(), self._after.tobytes()
        self.body = self.memory[start:-guard].view(dtype).reshape(shape)
        self.views = [self.body]

    def restrict_to(self, views: list[Array]) -> None:
        """Let the port touch only these parts of the body."""
        bits(self.body)[...] = self._poison
        self.views = views

    def stray_write(self) -> str | None:
        """Where the poison was disturbed, if it was. This destroys the views' contents."""
        if self._before.tobytes() != self._intact_before:
            return f"before the start of {self.name}"
        if self._after.tobytes() != self._intact_after:
            return f"past the end of {self.name}"
        if self.views[0] is not self.body:
            for view in self.views:
                bits(view)[...] = self._poison
            if (self.memory != self._poison).any():
                return f"into the gaps of the strided {self.name}"
        return None
