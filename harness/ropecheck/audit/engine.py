"""The interface between an audit and an engine. An audit only ever feeds one token id."""

from typing import Any, NamedTuple, Protocol

from ropecheck.audit.reading import Attended as Attended
from ropecheck.audit.reading import Reading as Reading
from ropecheck.audit.schedule import Schedule, SequenceReading
from ropecheck.core.arrays import Array

# Past the special tokens that begin a vocabulary, some of which have an embedding of zeros.
_ORDINARY_TOKEN = 1234


def token_for(vocabulary_size: int) -> int:
    return min(_ORDINARY_TOKEN, vocabulary_size // 2)


class EngineRequest(NamedTuple):
    """What to load.

    Attributes:
        engine: as `--engine` takes it, or a function.
        target: a path or an id, or a model that is already loaded.
        head_dim: the model's, for a graph that leaves it open.
        arguments: the engine's own flags, from `--engine-args`.
    """

    engine: Any
    target: Any
    head_dim: int
    device: str | None = None
    dtype: str | None = None
    arguments: str | None = None


class Loaded(NamedTuple):
    """What an engine says of itself and of the model that it loaded.

    Attributes:
        name: with its version.
        token: the id of the token that it runs, if that is known.
        takes_axes: positions may differ from axis to axis.
        one_by_one: each position is a call of its own, and so has a length of its own.
        takes_sequences: it can be fed several tokens that attend to each other.
        has_cache: a call can continue the sequence of the call before it.
        windows: the lengths of its sliding windows and attention chunks.
        reach: the audit cannot put a token at this position or past it.
        scope: phrases for what the audit had to leave out of the user's setup.
    """

    name: str
    token: int | None
    takes_axes: bool = False
    one_by_one: bool = False
    takes_sequences: bool = True
    has_cache: bool = True
    windows: tuple[int, ...] = ()
    reach: int | None = None
    scope: tuple[str, ...] = ()


class Engine(Protocol):
    """`length` is the context to configure, for a rotation that depends on it."""

    @property
    def loaded(self) -> Loaded: ...

    def alone(self, positions: Array, length: int | None) -> Reading:
        """The token run by itself at each position; `[tokens]`, or `[axes, tokens]` if taken.

        Raises `Unsupported` if the audit's way of putting a token there does not work.
        """

    def sequence(self, schedule: Schedule, length: int | None) -> SequenceReading:
        """The token repeated, at the positions that the engine itself gives it.

        Raises `Unsupported`, with the reason, if the engine cannot feed a sequence in that way.
        """

    def close(self) -> None: ...
