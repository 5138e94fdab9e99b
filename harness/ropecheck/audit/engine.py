"""What every engine looks like to an audit. It only ever runs one token, over and over."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ropecheck.core.arrays import Array
from ropecheck.ports.process.worker_main import tick

# Past the special tokens that begin a vocabulary, some of which have an embedding of zeros.
_ORDINARY_TOKEN = 1234


def token_for(vocabulary_size: int) -> int:
    return min(_ORDINARY_TOKEN, vocabulary_size // 2)


class Request(NamedTuple):
    """What to load.

    Attributes:
        engine: as `--engine` takes it, or a function.
        target: a path or an id, or a model that is already loaded.
        head_dim: the model's, for a graph that leaves it open.
    """

    engine: Any
    target: Any
    head_dim: int
    device: str | None = None
    dtype: str | None = None


class Loaded(NamedTuple):
    """What an engine says of itself and of the model that it loaded.

    Attributes:
        name: with its version.
        token: the id of the token that it runs, if that is known.
        takes_axes: positions may differ from axis to axis.
        one_by_one: each position is a call of its own, and so has a length of its own.
        reach: it cannot put a token at this position or past it.
    """

    name: str
    token: int | None
    takes_axes: bool = False
    one_by_one: bool = False
    reach: int | None = None


class Attended(NamedTuple):
    """What one layer attends with. Each array is `[tokens, heads, width]`.

    Attributes:
        k, q: after the rotation.
        v: values are not rotated, so they show whether each token had the same input.
    """

    k: Array
    v: Array | None = None
    q: Array | None = None
    softmax_scale: float | None = None


# By the layer's index. A layer that caches no keys is left out.
Reading = dict[int, Attended]


class Schedule(NamedTuple):
    """How a sequence is fed: `prompt` tokens in calls of `chunk`, then `decoded` one at a time.

    With `padding` it is the second row of a batch, and the first is that many tokens longer.
    """

    prompt: int
    chunk: int
    decoded: int
    padding: int = 0

    @property
    def calls(self) -> list[int]:
        """The tokens that each call feeds to one row, padding included."""
        width = self.padding + self.prompt
        chunks = [min(self.chunk, width - start) for start in range(0, width, self.chunk)]
        return chunks + [1] * self.decoded


class Engine(Protocol):
    @property
    def loaded(self) -> Loaded: ...

    def alone(self, positions: Array, length: int | None) -> Reading:
        """The token run by itself at each position; `[tokens]`, or `[axes, tokens]` if taken.

        `length` is the context to configure, for a rotation that depends on it.
        """

    def sequence(self, schedule: Schedule, length: int | None) -> Reading:
        """The token repeated, at the positions that the engine itself gives it. No padding is read.

        Raises `Unsupported`, with the reason, if the engine cannot feed a sequence in that way.
        """

    def close(self) -> None: ...


def joined(readings: Sequence[Reading]) -> Reading:
    """The tokens of all the readings, in order, in the layers that all of them have."""
    return {
        layer: _joined([reading[layer] for reading in readings])
        for layer in readings[0]
        if all(layer in reading for reading in readings)
    }


def one_by_one(run: Callable[[int], Reading], positions: Array) -> Reading:
    """Each position in a call of its own, which has the whole timeout to itself."""
    readings = []
    for position in positions.tolist():
        readings.append(run(position))
        tick()
    return joined(readings)


def _joined(parts: list[Attended]) -> Attended:
    def optional(arrays: list[Array | None]) -> Array | None:
        present = [array for array in arrays if array is not None]
        return np.concatenate(present) if len(present) == len(arrays) else None

    return Attended(
        k=np.concatenate([part.k for part in parts]),
        v=optional([part.v for part in parts]),
        q=optional([part.q for part in parts]),
        softmax_scale=parts[0].softmax_scale,
    )


def taken(reading: Reading, tokens: slice) -> Reading:
    return {
        layer: Attended(
            k=attended.k[tokens],
            v=None if attended.v is None else attended.v[tokens],
            q=None if attended.q is None else attended.q[tokens],
            softmax_scale=attended.softmax_scale,
        )
        for layer, attended in reading.items()
    }
