"""What every kind of port looks like to the rest of ropecheck."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import msgspec

from ropecheck.core.arrays import Array, Positions, same_bits
from ropecheck.core.calls import PortFailure, Way
from ropecheck.core.errors import Unsupported
from ropecheck.core.spec import RopeSpec
from ropecheck.ports.declare.traits import Traits

Tables = tuple[Array, Array]
MAX_REPEATED_TOKENS = 4096


class Call(msgspec.Struct, frozen=True, kw_only=True):
    """The inputs of one call. A runner hands the port copies.

    Attributes:
        q, k: `[tokens, heads, head_dim]`.
        positions: int64 or float32, `[tokens]` or `[axes, tokens]`.
        tables: float32 cos and sin, `[tokens, pairs]`, for a port that takes them.
        cache: cos then sin for each position from 0, `[context, rotary_dim]`, likewise.
        inv_freq, mscale: float32 `[pairs]`, and the magnitude, likewise.
        name, id: the case's. They identify its file in a directory of outputs.
        thorough: also repeat the call, and make it in each way that the port opts in to.
        rows: its tokens are this many sequences of one length, which a port with a batch axis gets
            as the rows of one call.
    """

    spec: RopeSpec
    q: Array
    k: Array
    positions: Positions
    tables: Tables | None = None
    cache: Array | None = None
    inv_freq: Array | None = None
    mscale: float | None = None
    name: str = "probe"
    id: str | None = None
    thorough: bool = False
    rows: int = 1

    @property
    def repeats(self) -> bool:
        return self.thorough and len(self.q) <= MAX_REPEATED_TOKENS


class Output(NamedTuple):
    """q and k as a port rotated them: contiguous, with the shape and dtype of the call's.

    The tokens of a batch's row are back in the call's order.
    """

    way: Way
    q: Array
    k: Array


# What `Runner.call` returned or raised.
Answer = list[Output] | Unsupported | PortFailure


class Runner(Protocol):
    """Runs one port. Calls are made one at a time, in order, in one process while it lives."""

    @property
    def traits(self) -> Traits: ...

    def call(self, call: Call) -> list[Output]:
        """The output of the dense call, followed by that of any other way that differs from it.

        Raises `Unsupported` or `PortFailure`; the runner stays usable after either. An
        `InputError` means that the port does not fit its flags, or that ropecheck has run out of
        memory or disk space.
        """

    def call_many(self, calls: Sequence[Call]) -> list[Answer]:
        """Make the calls in order. The list ends after the first `PortFailure` or `Unsupported`.

        All the calls must have the same `cache`. If a worker dies, the list is that failure alone.
        """
        return answer_each(self.call, calls)

    def has_output(self, call: Call) -> bool:
        """False only for a directory of outputs that has no file, valid or not, for this call."""
        return True

    def restart(self) -> bool:
        """Make the port forget all earlier calls. Returns False if this runner cannot."""

    def abort(self) -> None:
        """From any thread: the call in flight, and each later one, raises `InterruptedError`."""

    def close(self) -> None: ...


def answer_each(make_call: Callable[[Call], list[Output]], calls: Iterable[Call]) -> list[Answer]:
    """`Runner.call_many`, made of single calls."""
    answers: list[Answer] = []
    for call in calls:
        try:
            answers.append(make_call(call))
        except (Unsupported, PortFailure) as problem:
            return [*answers, problem]
    return answers


def distinct(outputs: Iterable[Output]) -> list[Output]:
    kept: list[Output] = []
    for output in outputs:
        if not any(same_bits(output.q, seen.q) and same_bits(output.k, seen.k) for seen in kept):
            kept.append(output)
    return kept


def require_like(name: str, result: Array, given: Array) -> None:
    """Refuse a result of another shape or dtype: a cast or a broadcast could hide a fault."""
    if result.shape != given.shape:
        deed = f"came back with shape {list(result.shape)}; expected {list(given.shape)}"
        raise PortFailure("shape", deed, name)
    if result.dtype != given.dtype:
        raise PortFailure("dtype", f"came back as {result.dtype}; expected {given.dtype}", name)
