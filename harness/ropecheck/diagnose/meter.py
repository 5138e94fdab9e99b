"""`Meter`: calls that are made up to measure a port on one spec."""

from dataclasses import dataclass

import numpy as np

from ropecheck.arrays import Array, Floats, Positions, numpy_dtype
from ropecheck.cases.case import Case
from ropecheck.cases.inputs import Stream
from ropecheck.diagnose.behaviour import READINGS, Tensor
from ropecheck.diagnose.evidence import Port
from ropecheck.observation import Observation
from ropecheck.spec import RopeSpec

CALL_TOKENS = 128


@dataclass
class Meter:
    """Its methods raise as a runner does.

    Attributes:
        highest: the largest position that it uses.
        tensor, reading, call_tokens: where it looks, how the port reads positions, and the most
            tokens that the port handles alike. The probes for dependence set them.
    """

    port: Port
    spec: RopeSpec
    dtype: str
    highest: int
    tensor: Tensor = "q"
    reading: str = "given"
    call_tokens: int = CALL_TOKENS

    def values(self, *shape: int) -> Floats:
        """`[*shape, head_dim]`, exact in every type, and of size 1/2 to 1 so that all count."""
        drawn = Stream("probe").integers(-64, 64, (*shape, self.spec.head_dim))
        return np.asarray((drawn + np.where(drawn < 0, -64, 64)) / 128)

    def case(self, x: Array, positions: Array, kv_heads: int | None = None) -> Case:
        """`x` as both q and k. Where the length matters, a last token at seq_len − 1 is added."""
        spec, at = self.spec, np.minimum(positions, self.highest).astype(np.int64)
        if spec.axes is not None:
            at = np.broadcast_to(at, (spec.axis_count, at.shape[-1]))
        if spec.depends_on_length:
            x = np.concatenate((x, x[:1]))
            at = np.concatenate(
                (at, np.full((*at.shape[:-1], 1), (spec.seq_len or 0) - 1)), axis=-1
            )
        q = x.astype(numpy_dtype(self.dtype))
        return Case("probe", spec, q, q[:, :kv_heads].copy(), np.ascontiguousarray(at))

    def ask(self, x: Array, positions: Array, kv_heads: int | None = None) -> Observation:
        return self.port.call(self.case(x, positions, kv_heads))

    def result(self, seen: Observation) -> Array:
        return seen.got["qk".index(self.tensor)]

    def rows(self, x: Array, positions: Array) -> tuple[Floats, Positions]:
        """Rotate `[rows, head_dim]`, a token each. Also gives the positions as they were read."""
        results, read = [], []
        size = max(1, self.call_tokens - self.spec.depends_on_length)
        for start in range(0, len(x), size):
            part = x[start : start + size]
            seen = self.ask(part[:, None], positions[..., start : start + size])
            results.append(self.result(seen)[: len(part), 0].astype(np.float64))
            read.append(READINGS[self.reading](seen.case.positions)[..., : len(part)])
        return np.concatenate(results), np.concatenate(read, axis=-1)


def meter_for(port: Port, case: Case) -> Meter:
    spec = case.spec
    if spec.depends_on_length:
        return Meter(port, spec, case.dtype, (spec.seq_len or 0) - 1)
    reach = max(int(case.positions.max()), (spec.max_position or 128) - 1)
    return Meter(port, spec, case.dtype, reach)
