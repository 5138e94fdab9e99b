"""What `ropecheck diff` finds."""

from typing import Literal

import msgspec

from ropecheck.results.outcome import Outcome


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
    """Two models, compared. Messages call the first A and the second B.

    Attributes:
        outcome: FAIL if anything differs; else INCOMPLETE if anything is `unchecked`; else PASS.
        same: whether the outcome is PASS.
        weights: None unless both models have weights.
        unchecked: what should have been compared and could not be, each with its reason.
        scope: phrases for what the user left out, or what one of the sources cannot show.
        notes: differences that are not differences in the rotation.
    """

    format_version: int = 1
    first: str
    second: str
    outcome: Outcome
    same: bool
    layers: tuple[LayerDiff, ...] = ()
    weights: WeightOrder | None = None
    unchecked: tuple[str, ...] = ()
    scope: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
