"""`Series`: the readings of one layer that are judged together, as an observation."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ropecheck import oracle
from ropecheck.canary.design import CanaryLayer, by_pair
from ropecheck.canary.readings import Reading
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import Array, Floats
from ropecheck.core.scalings import DynamicNTK
from ropecheck.core.spec import RopeSpec
from ropecheck.judge import is_rounding
from ropecheck.judge.rounding import GRANTED

PREFILL, LATE_KEYS, DECODING, REUSE = "prefill", "late keys", "decoding", "prefix reuse"
_LABELS = {"early keys": PREFILL, "late keys": LATE_KEYS, "warm-up": PREFILL, "reuse": REUSE}
_WIDEST = GRANTED.replace(frequency="iterated")


@dataclass(frozen=True, eq=False)
class Series:
    """
    Attributes:
        spec: the layer's, at the length that these prompts have.
        allowance: how far a reading may be off by rounding, as a share of its size.
    """

    layer: CanaryLayer
    label: str
    spec: RopeSpec
    readings: tuple[Reading, ...]
    allowance: float = 0.0

    @property
    def values(self) -> Array:
        """Complex `[readings, head_dim / 2]`."""
        return np.array([reading.values for reading in self.readings])

    @property
    def positions(self) -> Array:
        return np.array([reading.position for reading in self.readings], np.int64)

    @property
    def starts(self) -> Array:
        return np.array([reading.prompt.start for reading in self.readings], np.int64)

    def take(self, rows: Sequence[int] | Array) -> "Series":
        return replace(self, readings=tuple(self.readings[row] for row in rows))

    def observation(self, magnitude: float | None = None) -> Observation:
        """The readings as a rotation of q, whose input is the key's own rotation, undone.

        The key's share of the magnitude is divided out: `magnitude`, or else the model's.
        """
        before = self.predicted(self.spec, 0 * self.positions, self.starts)
        observation = self.as_observation(before / np.abs(before), self.positions, magnitude)
        # The engine has rounded the keys' angles too.
        last_keys = self.starts + len(self.layer.tokens.keys)
        rounded = oracle.angle_budget(self.spec, last_keys, _WIDEST).max()
        return replace(observation, input_error=float(rounded))

    def as_observation(
        self, before: Array, positions: Array, magnitude: float | None
    ) -> Observation:
        after = self.values
        after[:, : self.spec.pairs] /= magnitude or oracle.magnitude(self.spec)
        return Observation(
            spec=self.spec,
            positions=positions,
            before={"q": self._as_head(before)},
            after={"q": self._as_head(after)},
            input_noise=self.allowance,
        )

    def _as_head(self, pairs: Array) -> Array:
        head = np.empty((len(pairs), 1, self.spec.head_dim), np.float32)
        first, second = self.layer.channels
        head[:, 0, first], head[:, 0, second] = pairs.real, pairs.imag
        return head

    def predicted(self, spec: RopeSpec, positions: Array, starts: Array | None) -> Array:
        """The values that `spec` gives with queries at `positions`, and the keys from `starts` on.

        Without `starts`, every key stands at position 0.
        """
        layer, rows = self.layer, []
        queries, keys = layer.queries()[None], layer.keys()[:, None]
        steps = np.arange(len(keys))
        for row, position in enumerate(positions):
            q = oracle.exact_rotation(spec, queries, position[None])[0]
            k = oracle.exact_rotation(
                spec, keys, 0 * steps if starts is None else starts[row] + steps
            )
            rows.append(by_pair(k[:, 0] @ q.T))
        return np.array(rows)

    def matches(self, predicted: Array, spec: RopeSpec) -> Array:
        """For each reading, whether it is as predicted for `spec`, as far as rounding allows."""
        drift = oracle.angle_budget(spec, self.positions, _WIDEST).max(axis=1)
        size = max(float(np.abs(predicted).max()), 1)
        error: Floats = np.abs(self.values - predicted).max(axis=1)
        return np.asarray(error <= size * (1.5 * self.allowance + 2 * drift))

    def is_right(self) -> bool:
        return is_rounding(self.observation())


def split(layer: CanaryLayer, readings: Sequence[Reading], length: int | None) -> Iterator[Series]:
    """The layer's series. `length` is what its scaling sees; by default, each prompt's own."""
    groups: dict[tuple[str, RopeSpec], list[Reading]] = defaultdict(list)
    for reading in readings:
        if reading.prompt.layer != layer.index:
            continue
        spec, of_prompt = (
            _at_length(layer.spec, length or position + 1, exact=bool(length))
            for position in (reading.position, reading.prompt.position)
        )
        if not reading.is_decoded:
            groups[_LABELS[reading.prompt.purpose], spec].append(reading)
        # If the frequencies changed with this token, the cached keys still have the earlier ones.
        elif spec == of_prompt and reading.prompt.purpose != "reuse":
            groups[DECODING, spec].append(reading)
    for (label, spec), group in groups.items():
        yield Series(layer, label, spec, tuple(group))


def _at_length(spec: RopeSpec, length: int, *, exact: bool) -> RopeSpec:
    """Lengths that give the same frequencies give the same spec."""
    if not spec.depends_on_length:
        return spec
    switch = spec.original_length or length
    if length <= switch:
        length = switch
    elif not (exact or isinstance(spec.scaling, DynamicNTK)):
        length = max(spec.max_position or 0, switch + 1)
    return spec.replace(seq_len=length)
