"""Calling a port in this process: each way, and the checks on what it did to its buffers."""

from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np

from ropecheck.core.arrays import Array, same_bits
from ropecheck.core.calls import PortFailure, Way
from ropecheck.core.errors import Unsupported
from ropecheck.ports.call.arguments import FrameBuilder, SharedCaches
from ropecheck.ports.call.call_plan import ALL, Piece, cut
from ropecheck.ports.call.kernel import Kernel
from ropecheck.ports.process.resources import own_resources
from ropecheck.ports.protocol import (
    MAX_REPEATED_TOKENS,
    Answer,
    Call,
    Output,
    answer_each,
    distinct,
    require_like,
)

# Calls that are mostly filler tokens are made in further ways only up to this many tokens in all.
_MAX_FURTHER_FILLING = 1 << 16


class LocalRunner:
    def __init__(
        self,
        kernel: Kernel,
        *,
        lend: bool = False,
        after_each_call: Callable[[], None] = lambda: None,
    ) -> None:
        """With `lend` an output may be the port's own array, and is good until the next call."""
        self._kernel, self._lend, self._after_each_call = kernel, lend, after_each_call
        self._aborted = False
        self.traits = kernel.traits

    def call(self, call: Call) -> list[Output]:
        with own_resources():
            caches = SharedCaches()
            outputs = distinct(self._outputs(call, caches, lend=self._lend))
            caches.check()
            return outputs

    def call_many(self, calls: Sequence[Call]) -> list[Answer]:
        caches = SharedCaches()
        lend = self._lend and len(calls) == 1
        with own_resources():
            answers = answer_each(
                lambda call: distinct(self._outputs(call, caches, lend=lend)), calls
            )
            try:
                caches.check()
            except PortFailure as failure:
                answers[-1] = failure
        return answers

    def has_output(self, call: Call) -> bool:
        return True

    def restart(self) -> bool:
        return False

    def abort(self) -> None:
        """A function in this process cannot be stopped, so this acts once it has returned."""
        self._aborted = True

    def close(self) -> None:
        pass

    def _outputs(self, call: Call, caches: SharedCaches, *, lend: bool) -> Iterator[Output]:
        further = list(self._further_ways(call))
        yield from self._dense(call, caches, lend=lend and not further)
        for way in further:
            try:
                pieces = cut(call, self.traits, way)
            except Unsupported:
                continue  # the dense calls have reached every token
            if sum(piece.rows[0].length for piece in pieces) > _most_tokens(call):
                continue
            try:
                yield from self._run(call, way, pieces, caches, lend=False)
            except PortFailure as failure:
                raise failure.during(way) from failure
            except Unsupported as declined:
                # A layout with a batch axis does not promise more than one row, as `batch` does.
                if way != "batch row 0" or self.traits.batch:
                    deed = f"took the dense call, then declined the {way} one: {declined}"
                    raise PortFailure("raised", deed) from declined

    def _dense(self, call: Call, caches: SharedCaches, *, lend: bool) -> list[Output]:
        if call.rows > 1 and self._kernel.takes_rows:
            try:
                return self._run(call, "dense", cut(call, self.traits, "dense"), caches, lend=lend)
            except Unsupported:
                if self.traits.batch or not self.traits.has_batch_axis:
                    raise
        # A layout with a batch axis does not promise more than one row.
        one_row = msgspec.structs.replace(call, rows=1)
        return self._run(call, "dense", cut(one_row, self.traits, "dense"), caches, lend=lend)

    def _further_ways(self, call: Call) -> Iterator[Way]:
        traits, grouping = self.traits, self.traits.grouping
        if not call.thorough or (grouping == "token" and len(call.q) > MAX_REPEATED_TOKENS):
            return
        if call.repeats:
            yield "repeat"
        if grouping not in ("any", "token") and len(call.q) > 1:
            yield "split"
        if traits.strided:
            yield "strided"
        if traits.strided_positions:
            yield "strided positions"
        if traits.misaligned:
            yield "misaligned"
        if traits.empty:
            yield "empty"
        if traits.has_batch_axis and self._kernel.takes_rows and grouping != "packed":
            yield "batch row 0"

    def _run(
        self, call: Call, way: Way, pieces: list[Piece], caches: SharedCaches, *, lend: bool
    ) -> list[Output]:
        frames = FrameBuilder(call, self._kernel, way, caches)
        groups = [("q",), ("k",)] if self.traits.signature.has("x") else [("q", "k")]
        # The port may use its arrays again in its next call, and a check destroys strided views.
        collector = _OutputCollector(call, borrow=lend and len(groups) == 1)
        for piece in pieces:
            for names in groups:
                for name, result in zip(names, self._results(frames, piece, names), strict=True):
                    if way != "empty":
                        collector.add(piece, name, frames.by_rows(result, piece))
                frames.check_frame()
        frames.check_constants()
        return collector.outputs()

    def _results(self, frames: FrameBuilder, piece: Piece, names: tuple[str, ...]) -> list[Array]:
        """One call of the port."""
        if self._aborted:
            raise InterruptedError
        frame, given = frames.frame(piece, names)
        results = self._kernel.invoke(frame)
        self._after_each_call()
        for word, result, before in zip(self.traits.signature.inputs, results, given, strict=True):
            require_like(word, result.array, before)
            if not result.in_place and not same_bits(before, frame.values[word]):
                deed = f"gave its result in a new array, but also changed its input {word}"
                raise PortFailure("input-changed", deed)
        return [result.array for result in results]


class _OutputCollector:
    """Puts the results of a case's calls back in the case's order."""

    def __init__(self, call: Call, *, borrow: bool) -> None:
        self._call, self._copy = call, None if borrow else True
        self._tensors: dict[Way, dict[str, Array]] = {}

    def add(self, piece: Piece, name: str, result: Array) -> None:
        """`result` is that of "q" or "k", `[rows, tokens, heads, head_dim]`."""
        like, heads = (
            (self._call.q, piece.q_heads) if name == "q" else (self._call.k, piece.kv_heads)
        )
        for row, values in zip(piece.rows, result, strict=True):
            tensors = self._tensors.setdefault(row.way, {})
            if row.tokens is ALL and heads is ALL:
                tensors[name] = np.array(values, order="C", copy=self._copy)
                continue
            if name not in tensors:
                tensors[name] = np.empty_like(like, order="C")
            tensors[name][row.kept_tokens, heads] = values[row.kept]

    def outputs(self) -> list[Output]:
        return [Output(way, each["q"], each["k"]) for way, each in self._tensors.items()]


def _most_tokens(call: Call) -> int:
    """The token limit for all the calls of one further way. A batch has each token twice."""
    return max(2 * len(call.q), _MAX_FURTHER_FILLING)
