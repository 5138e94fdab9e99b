"""What an engine shows of its attention layers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ropecheck.core.arrays import Array
from ropecheck.core.storage import Storage


class Attended(NamedTuple):
    """What one layer attends with. Each array is `[tokens, heads, width]`.

    Attributes:
        k, q: after the rotation.
        v: values are not rotated, so they show whether each token had the same input.
        storage: the format that k was stored in and read back from, if it is known to be quantised.
    """

    k: Array
    v: Array | None = None
    q: Array | None = None
    softmax_scale: float | None = None
    storage: Storage | None = None

    def take(self, tokens: slice | Array) -> "Attended":
        v, q = (None if x is None else x[tokens] for x in (self.v, self.q))
        return self._replace(k=self.k[tokens], v=v, q=q)

    def thinned(self) -> "Attended":
        """All of k, the first head of v, and the first and last heads of q. This saves memory."""
        return self._replace(
            v=None if self.v is None else self.v[:, :1],
            q=None if self.q is None else self.q[:, sorted({0, self.q.shape[1] - 1})],
        )


# By the layer's index. A layer that caches no keys is left out.
Reading = dict[int, Attended]


def concatenated(parts: Sequence[Attended]) -> Attended:
    """The tokens of all the parts. q and v are kept only if every part has them."""

    def optional(arrays: list[Array | None]) -> Array | None:
        present = [array for array in arrays if array is not None]
        return np.concatenate(present) if len(present) == len(arrays) else None

    return parts[-1]._replace(
        k=np.concatenate([part.k for part in parts]),
        v=optional([part.v for part in parts]),
        q=optional([part.q for part in parts]),
    )


def joined(readings: Sequence[Reading]) -> Reading:
    """The tokens of all the readings, in order, in the layers that all of them have."""
    return {
        layer: concatenated([reading[layer] for reading in readings])
        for layer in readings[0]
        if all(layer in reading for reading in readings)
    }
