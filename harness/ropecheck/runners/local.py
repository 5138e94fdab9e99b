"""Calling a port in this process: each way, and the checks on what it did to its buffers."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ropecheck.arrays import Array, same_bits
from ropecheck.calls import PortFailure, Way
from ropecheck.errors import Unsupported
from ropecheck.runners.buffers import Frame, stage
from ropecheck.runners.protocol import Call, Output, distinct, require_like
from ropecheck.runners.traits import Traits
from ropecheck.spec import RopeSpec


class Result(NamedTuple):
    """One of a port's two results, and whether it lies in the buffer that was passed in."""

    array: Array
    in_place: bool


class Kernel(NamedTuple):
    traits: Traits
    invoke: Callable[[Frame, RopeSpec], list[Result]]


class LocalRunner:
    def __init__(self, kernel: Kernel, *, lend: bool = False) -> None:
        """With `lend` an output may be the port's own array, and is good until the next call."""
        self._lend = lend
        self._invoke = kernel.invoke
        self.traits = kernel.traits

    def call(self, call: Call) -> list[Output]:
        return distinct(self._outputs(call))

    def restart(self) -> bool:
        return False

    def close(self) -> None:
        pass

    def _outputs(self, call: Call) -> Iterator[Output]:
        yield from self._once(call, "dense")
        further: dict[Way, bool] = {
            "repeat": call.repeats,
            "strided": self.traits.strided,
            "batch row 0": self.traits.batch,
        }
        for way in filter(further.get, further if call.thorough else ()):
            try:
                yield from self._once(call, way)
            except PortFailure as failure:
                raise failure.during(way) from failure
            except Unsupported as declined:
                deed = f"took the dense call, then declined the {way} one: {declined}"
                raise PortFailure("raised", deed) from declined

    def _once(self, call: Call, way: Way) -> Iterator[Output]:
        shifts = (0, 1) if way == "batch row 0" else (0,)

        def rows(array: Array, token_axis: int = 0) -> Array:
            if not self.traits.batch:
                return array
            return np.stack([np.roll(array, shift, token_axis) for shift in shifts], token_axis)

        q, k, positions = rows(call.q), rows(call.k), rows(call.positions, call.positions.ndim - 1)
        tables = call.tables and (rows(call.tables[0]), rows(call.tables[1]))
        frame = stage(
            q, k, positions, tables, strided=way == "strided", outputs=self.traits.outputs
        )
        out_q, out_k = _collect(frame, self._invoke(frame, call.spec), q, k)
        further = call.repeats or (call.thorough and (self.traits.strided or self.traits.batch))
        if further or not self._lend:  # the port may reuse its arrays in the next call
            out_q, out_k = out_q.copy(), out_k.copy()
        read_only = (positions, *(tables or ())), (frame.positions, *(frame.tables or ()))
        for name, given, now in zip(("positions", "cos", "sin"), *read_only, strict=False):
            if not same_bits(given, now):
                raise PortFailure("input-changed", f"changed {name}")
        for block in frame.blocks:
            if where := block.stray_write():
                raise PortFailure("stray-write", f"wrote {where}")
        if not self.traits.batch:
            yield Output(way, out_q, out_k)
            return
        for row, shift in enumerate(shifts):
            name: Way = "batch row 1" if row else way
            yield Output(name, np.roll(out_q[row], -shift, 0), np.roll(out_k[row], -shift, 0))


def _collect(frame: Frame, results: list[Result], q: Array, k: Array) -> list[Array]:
    for name, result, given, now in zip("qk", results, (q, k), (frame.q, frame.k), strict=True):
        require_like(name, result.array, given)
        if not result.in_place and not same_bits(given, now):
            message = f"gave its result in a new array, but also changed its input {name}"
            raise PortFailure("input-changed", message)
    return [np.asarray(result.array, order="C") for result in results]
