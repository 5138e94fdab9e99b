"""Loads towers.toml, which describes each vision tower that rotates."""

from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

from ropecheck.core.spec import Pairing

Kind = Literal["patches", "memory", "across-heads", "sequence", "grounding"]
Pairs = Literal["bands", "bands-reversed", "in-turn-reversed", "even-then-odd", "thirds"]
Coordinates = Literal["any-size", "patches", "patches-and-class", "centres", "windows"]


class Tower(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One architecture. Its numbers are the defaults of the config's keys.

    Attributes:
        types: its `model_type`s.
        kind: which function of tower_reader.py reads it.
        refusal: why no spec describes it.
        width, heads: the channels of all heads, and their count. The first key given is read.
        kv_heads: None if the keys have as many heads as the queries.
        has_table: whether it reads `rope_parameters`, or only a flat `rope_theta`.
        pairs: how the pairs are shared among the axes.
        permuted: the checkpoint pairs neighbours, and transformers permutes it when it loads.
        axes: the rows of `positions`, in the order that its rotary module takes them.
        coordinates: how coordinates.py places its patches, which count from `first`.
        expects: keys that are understood with this value alone.
    """

    types: tuple[str, ...]
    kind: Kind = "patches"
    refusal: str | None = None
    width_keys: tuple[str, ...] = ("hidden_size",)
    width: int = 1024
    heads_keys: tuple[str, ...] = ("num_attention_heads",)
    heads: int = 16
    kv_heads_key: str = "num_key_value_heads"
    kv_heads: int | None = None
    theta: float = 10000.0
    has_table: bool = True
    pairs: Pairs = "bands"
    pairing: Pairing = "half"
    permuted: bool = False
    axes: tuple[str, ...] = ("height", "width")
    coordinates: Coordinates = "any-size"
    first: int = 0
    image_size: int = 224
    patch_size: int = 14
    expects: dict[str, str] = {}


class TowerTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The file's contents.

    Attributes:
        fixed_towers: the tower of each model_type, whatever its `vision_config` calls itself.
        default_towers: the tower of each model_type whose `vision_config` has no type.
    """

    tower: tuple[Tower, ...]
    fixed_towers: dict[str, str]
    default_towers: dict[str, str]


@cache
def tower_table() -> TowerTable:
    return msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=TowerTable)


def find_tower(model_type: str | None) -> Tower | None:
    return next((tower for tower in tower_table().tower if model_type in tower.types), None)
