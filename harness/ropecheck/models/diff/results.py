"""What `ropecheck diff` finds."""

from typing import Literal

import msgspec


class Side(msgspec.Struct, frozen=True):
    """One model's value, and the key or default that it came from."""

    value: str
    origin: str = ""


class Difference(msgspec.Struct, frozen=True):
    """`field` is named as `ropecheck spec` names it."""

    field: str
    first: Side
    second: Side


class Drift(msgspec.Struct, frozen=True, kw_only=True):
    """The largest gap between the two models' angles, and how many pairs have any."""

    radians: float
    pair: int
    position: float
    pairs_differing: int
    pairs: int


class LayerDiff(msgspec.Struct, frozen=True, kw_only=True):
    """Layers that differ alike.

    Attributes:
        indices: empty where the differences are not those of certain layers.
        drift: None where the frequencies agree, or the pairs do not correspond.
    """

    part: str
    layer_type: str | None = None
    indices: tuple[int, ...] = ()
    differences: tuple[Difference, ...]
    drift: Drift | None = None


class WeightOrder(msgspec.Struct, frozen=True):
    """Whether the rows of Q and K are ordered as each model's pairing needs."""

    status: Literal["pass", "fail", "skip"]
    message: str


class ModelDiff(msgspec.Struct, frozen=True, kw_only=True):
    """Two models, compared. Notes and warnings call the first A and the second B.

    Attributes:
        same: no layer differs, and no weight is known to be in the wrong order.
        weights: None unless both models have weights.
        notes: what differs and is no difference in the rotation, and what was not compared.
    """

    format_version: int = 1
    first: str
    second: str
    same: bool
    layers: tuple[LayerDiff, ...] = ()
    weights: WeightOrder | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
