"""Each architecture's pairing, defaults and layer types, which a config does not state."""

import csv
import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from ropecheck.core.spec import Pairing

_HERE = Path(__file__).parent


class LayerRules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One layer type's own key names and defaults, and whether a flat scaling applies to it."""

    scaled: bool = True
    keys: dict[str, str] = {}
    defaults: dict[str, Any] = {}


class Switch(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The model rotates only if `key` has the value `on`."""

    key: str
    on: str | bool
    default: str | bool


class Pattern(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The layer types of a config that lists none.

    Layers `first`, `first + every` and so on are `marked`, as are those in `also`, where −1 is the
    last. `key` may give another period, the marked layers' indices, or one flag for each layer.
    """

    usual: str = "sliding_attention"
    marked: str = "full_attention"
    every: int = 0
    first: int = -1
    also: tuple[int, ...] = ()
    key: str | None = None
    key_holds: Literal["period", "indices", "flags"] = "period"
    flag: int = 1


class Indexer(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A sparse attention's indexer. It has the attention's angles, in a head of its own.

    Attributes:
        prefix: how its keys start, as in index_head_dim and index_n_heads.
        layer_type: the type whose angles it has, where types differ.
    """

    pairing: Pairing = "half"
    rotates_last: bool = False
    prefix: str = "index"
    head_dim: int = 128
    heads: int = 64
    layer_type: str | None = None


class Architecture(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How one model_type rotates, and how its config is read.

    Attributes:
        in_transformers: transformers has this model. If not, every stated key counts.
        own_code_has_defaults: the makers' code, which auto_map names, has the same defaults.
        writes_halves: transformers stores the results of interleaved pairs in halves.
        rotates_last: the rotated block ends the head, though the config is not in MLA's terms.
        attention_width: attention works on this many times hidden_size.
        context_includes_factor: a linear scaling does not stretch max_position_embeddings.
        defaults, rope: the values of missing keys, and of a missing rope_parameters.
        keys: its own names for top-level keys. An empty name means that it reads none.
        reads, ignores: rare keys that transformers reads for it, and common ones that it does not.
        type_names: its own names for scalings.
        layers: layer types that differ even when the config's keys are flat.
        flat_scaling: a rope dict need not be nested by layer type.
        layer_types: the types it has when the config lists none.
        pattern: the order of those types.
        rotating: the only layer type that rotates.
        windowless_rotates: with a null sliding_window every layer rotates after all.
        mask_key: a list with one entry for each layer, zero where it does not rotate.
        mask_holds_theta: that list's other entries are the layers' thetas.
        no_rotation: why it has no rotation, whatever its keys say.
        refusal: why no RopeSpec describes it.
    """

    name: str
    in_transformers: bool = True
    own_code_has_defaults: bool = False
    pairing: Pairing | None = "half"
    direction: Literal[1, -1] = 1
    writes_halves: bool = False
    rotates_last: bool = False
    attention_width: int = 1
    context_includes_factor: bool = False
    axes: Literal["sections", "interleaved", "time-last", "alternating"] | None = None
    defaults: dict[str, Any] = {}
    rope: dict[str, Any] = {}
    keys: dict[str, str] = {}
    reads: tuple[str, ...] = ()
    ignores: tuple[str, ...] = ()
    type_names: dict[str, str] = {}
    layers: dict[str, LayerRules] = {}
    flat_scaling: bool = True
    layer_types: tuple[str, ...] = ()
    pattern: Pattern | None = None
    rotating: str | None = None
    windowless_rotates: bool = False
    mask_key: str | None = None
    mask_holds_theta: bool = False
    switch: Switch | None = None
    indexer: Indexer | None = None
    no_rotation: str | None = None
    refusal: str | None = None


def unknown_architecture(name: str) -> Architecture:
    return Architecture(name=name, in_transformers=False, pairing=None)


def lacks_rotation(model_type: str) -> bool:
    """Whether transformers' model of that name has none. Custom code may reuse the name."""
    return model_type in _tables().without_rotation


def find_architecture(model_type: str, wrapper: str = "") -> Architecture | None:
    """The architecture called `model_type`, or the text model inside it.

    `wrapper` is the model_type of the multimodal config around it.
    """
    tables = _tables()
    for name in (model_type, tables.wrapped.get(model_type), f"{model_type}_text"):
        if name in tables.fields:
            fields = tables.fields[name]
            defaults = fields.get("defaults", {}) | tables.wrapper_defaults.get(wrapper, {})
            return msgspec.convert(fields | {"name": name, "defaults": defaults}, Architecture)
    return None


def architecture_of_class(class_name: str) -> Architecture | None:
    """The architecture of an `architectures` entry such as DeepseekV3ForCausalLM."""
    stem = class_name.partition("For")[0].lower().replace("_", "")
    names = (name for name in _tables().fields if re.sub("_text$|_", "", name) == stem)
    return find_architecture(next(names, ""))


class _Tables(NamedTuple):
    fields: dict[str, dict[str, Any]]
    wrapped: dict[str, str]
    wrapper_defaults: dict[str, dict[str, Any]]
    without_rotation: frozenset[str]


@cache
def _tables() -> _Tables:
    fields: dict[str, dict[str, Any]] = {}
    for row in csv.DictReader((_HERE / "defaults.csv").read_text("utf-8").splitlines()):
        name = row.pop("model_type")
        fields[name] = {"defaults": {k: msgspec.json.decode(v) for k, v in row.items() if v}}
    traits = tomllib.loads((_HERE / "architectures.toml").read_text("utf-8"))
    others = tomllib.loads((_HERE / "other_architectures.toml").read_text("utf-8"))
    for family in traits["family"] + others["family"]:
        for name in family.pop("types"):
            entry = fields.setdefault(name, {})
            for field, value in family.items():
                entry[field] = entry.get(field, {}) | value if isinstance(value, dict) else value
    wrapped = {
        outer: inner
        for table in (traits["wrapped"], others["built_on"])
        for inner, outers in table.items()
        for outer in outers
    }
    without_rotation = frozenset(others["without_rotation"])
    return _Tables(fields, wrapped, traits["wrapper_defaults"], without_rotation)
