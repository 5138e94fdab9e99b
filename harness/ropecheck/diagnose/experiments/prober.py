"""`Prober`: builds the synthetic calls that measure a port on one spec."""

from dataclasses import dataclass

import msgspec
import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.inputs import Stream
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import on_every_axis, with_anchor
from ropecheck.core.arrays import Array, Floats, Positions, numpy_dtype
from ropecheck.core.errors import Unsupported
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.experiments.probed_port import ProbedPort
from ropecheck.diagnose.hypothesis.behaviour import Behaviour, Tensor
from ropecheck.diagnose.hypothesis.position_readings import READINGS, PositionReading
from ropecheck.diagnose.hypothesis.prediction import gains

_CALL_TOKENS = 128
# How far probes go where a spec states no context, unless its case goes farther.
_MIN_REACH = 128


@dataclass
class Prober:
    """Sends synthetic inputs to a port to measure its rotation. Calls raise as `port.call` does.

    Attributes:
        highest: the largest position that it uses.
        call_tokens, tensor, reading: the most tokens that the port handles alike, where it looks,
            and how the port reads positions. The probes for dependence set them.
    """

    port: ProbedPort
    spec: RopeSpec
    dtype: str
    position_type: np.dtype
    highest: int
    call_tokens: int
    tensor: Tensor = "q"
    reading: PositionReading = "given"

    @classmethod
    def like(cls, port: ProbedPort, case: Case) -> "Prober":
        """A prober for the case's spec. Norm weights become 1, so that its order is harmless."""
        spec, highest = case.spec, case.spec.anchor
        if highest is None:
            highest = max(int(case.positions.max()), (spec.max_position or _MIN_REACH) - 1)
        if spec.norm is not None:
            ones = (1.0,) * spec.head_dim
            spec = spec.replace(
                norm=msgspec.structs.replace(spec.norm, q_weight=ones, k_weight=ones)
            )
        room = port.limit_tokens(_CALL_TOKENS) - int(spec.depends_on_length)
        return cls(
            port, spec, case.dtype, case.positions.dtype, port.limit_position(highest), max(room, 1)
        )

    def values(self, *shape: int) -> Floats:
        """Test inputs, `[*shape, head_dim]`: exact in every type, with sizes from 1/2 to 1."""
        drawn = Stream("probe").integers(-64, 64, (*shape, self.spec.head_dim))
        return np.asarray((drawn + np.where(drawn < 0, -64, 64)) / 128)

    def case(self, x: Array, positions: Array, kv_heads: int | None = None) -> Case:
        """`x` as both q and k. Where the length matters, a last token at the anchor is added."""
        at = np.minimum(positions, self.highest).astype(self.position_type)
        at = with_anchor(on_every_axis(at, self.spec), self.spec)
        q = x.take(np.arange(at.shape[-1]), axis=0, mode="wrap").astype(numpy_dtype(self.dtype))
        return Case("probe", self.spec, q, q[:, :kv_heads].copy(), np.ascontiguousarray(at))

    def ask(self, x: Array, positions: Array, kv_heads: int | None = None) -> Observation:
        return self.port.call(self.case(x, positions, kv_heads))

    def result(self, seen: Observation, tensor: Tensor | None = None) -> Floats:
        """The output, with a correct norm and query scale divided out."""
        name = tensor or self.tensor
        x = seen.before[name].astype(np.float64)
        before, after = gains(Behaviour.correct(self.spec), name, x, seen.positions)
        return seen.after[name].astype(np.float64) / (before * after)

    def rows(self, x: Array, positions: Array) -> tuple[Floats, Positions]:
        """Rotate `[rows, head_dim]`, a token each. Also gives the positions as they were read."""
        results, read = [], []
        for start in range(0, len(x), self.call_tokens):
            rows = slice(start, start + self.call_tokens)
            seen, count = self.ask(x[rows, None], positions[..., rows]), len(x[rows])
            results.append(self.result(seen)[:count, 0])
            read.append(READINGS[self.reading](seen.positions)[..., :count])
        return np.concatenate(results), np.concatenate(read, axis=-1)


def fit_heads(port: ProbedPort, case: Case) -> ProbedPort:
    """Switch to the case's head counts if the port turns out to refuse a single head."""
    prober = Prober.like(port, case)
    lone = prober.case(prober.values(1, 1), np.array([0]))
    try:
        fails = port.observe(lone, thorough=False).failure is not None
    except Unsupported:
        fails = True
    return port.with_heads_of(case) if fails else port
