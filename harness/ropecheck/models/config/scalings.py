"""Reads a layer type's theta and scaling."""

import math
from typing import Any, get_args

import msgspec

from ropecheck.core.errors import InputError
from ropecheck.core.scalings import Scaling, require_range
from ropecheck.models.config.layer_keys import LayerKeys
from ropecheck.models.keys import TRANSFORMERS, VLLM, KeyValue, format_value
from ropecheck.models.model import DoesNotRotate

ORIGINAL = "original_max_position_embeddings"
_KINDS = {kind.__struct_config__.tag: kind for kind in get_args(Scaling)}
_TYPE_NAMES = {"mrope": "default", "su": "longrope", "deepseek_yarn": "yarn", "none": "default"}
_FIELDS = {
    field.name: field.type
    for kind in _KINDS.values()
    for field in msgspec.structs.fields(kind)
    if field.name not in ("original_max_position", "fraction")
}
SCALING_KEYS = frozenset({*_FIELDS, ORIGINAL, "rope_type", "type", "attn_factor", "alpha"})


def read_theta(keys: LayerKeys) -> float:
    config, architecture = keys.config, keys.config.architecture
    read, ignored = keys.candidates("rope_theta")
    is_used = "rope_theta" not in architecture.ignores and "layer_theta" not in keys.rules.keys
    if is_used and keys.is_null("rope_theta"):
        if architecture.name == "olmo_hybrid":
            raise DoesNotRotate("rope_theta is null, so this model does not rotate")
        name = keys.top_name("rope_theta")
        raise InputError(
            f"{config.label(name)} is null, which does not mean its default. "
            f"If the model rotates, pass --set {name}=N"
        )
    if "layer_theta" in keys.rules.keys:
        read, ignored = keys.candidates("layer_theta")
    if not read and (inner := config.find("attn_config", "rope_theta")):
        read = [inner]
        config.warn(f"{inner.origin} is taken, as its makers do; {TRANSFORMERS} ignores it")
    default = keys.default("rope_theta") or [*read, *ignored][0]
    taken = keys.choose(read, ignored, default, lambda found: found.to(float))
    if architecture.name == "olmo3" and len(taken.path) == 1 and taken.value != default.value:
        config.warn(
            "rope_theta is taken for every layer; transformers keeps "
            f"{format_value(default.value)} for the sliding ones (as of {TRANSFORMERS})"
        )
    keys.record("theta", taken.to(float), taken.origin)
    return taken.to(float)


def read_kind(keys: LayerKeys) -> KeyValue:
    """The scaling's name: "default", "alpha", or the tag of a `Scaling`."""
    config = keys.config
    names = _TYPE_NAMES | config.architecture.type_names

    def meaning(found: KeyValue) -> str:
        name = found.to(str).strip().lower()
        return names.get(name, name)

    stated = [found for name in ("rope_type", "type") if (found := keys.scaling_key(name))]
    if not stated and (factor := keys.scaling_key("factor")):
        raise InputError(
            f"{factor.origin} has no rope_type; pass one, as in --set rope_type=linear"
        )
    taken = keys.choose(stated, [], KeyValue("default", "none stated"), meaning)
    kind = meaning(taken)
    if kind != "default" and kind not in _KINDS:
        raise InputError(
            f"{taken.origin} is {format_value(taken.value)}, which is none of default, "
            f"{', '.join(_KINDS)}; pass --set rope_type=NAME if it means one of them"
        )
    if kind == "dynamic" and "alpha" in config.architecture.reads and keys.scaling_key("alpha"):
        kind = "alpha"
    if taken.overridden or kind == "alpha":
        # Accept the keys left over from the replaced scaling, but not one that the user set.
        for name in SCALING_KEYS:
            if not config.is_overridden((*keys.tables[0], name)):
                keys.scaling_key(name)
    merged = config.architecture.layers and not keys.own_table
    if merged and taken.path[-1:] == ("type",) and config.architecture.name != "deepseek_v4":
        config.warn(f"{taken.origin} is taken; {TRANSFORMERS} reads only rope_type here")
    return taken._replace(value=kind)


def stretch_theta(keys: LayerKeys, theta: float, rotary_dim: int) -> float:
    """Hunyuan's `alpha`: an NTK stretch of theta that does not depend on the length."""
    alpha = _required(keys, "alpha", "dynamic")
    require_range(alpha.origin, alpha.to(float), 1e-3, 1e9)
    theta *= math.pow(alpha.to(float), rotary_dim / max(rotary_dim - 2, 2))
    keys.record("stretched theta", theta, f"{alpha.origin} = {format_value(alpha.value)}")
    return theta


def read_scaling(keys: LayerKeys, kind: KeyValue, context: KeyValue) -> Scaling | None:
    """`context` is max_position_embeddings."""
    keys.record("scaling", "none" if kind.value not in _KINDS else kind.value, kind.origin)
    _accept_neutral_keys(keys, kind.value)
    if kind.value not in _KINDS:
        return None
    values: dict[str, Any] = {}
    fields = {field.name: field for field in msgspec.structs.fields(_KINDS[kind.value])}
    if "original_max_position" in fields:
        original = context if kind.value == "dynamic" else _original_length(keys, context)
        values["original_max_position"] = original.to(int)
        require_range(original.origin, original.to(int), 2, 2**31)
        keys.record("original length", original.to(int), original.origin)
    for name, field in fields.items():
        if name in values:
            continue
        found = keys.scaling_key(name) or (None if keys.own_table else keys.default(name))
        if name == "fraction":
            stated, _ = keys.candidates("partial_rotary_factor")
            default = keys.default("partial_rotary_factor") or KeyValue(1.0, "the whole head")
            found = keys.choose(stated, [], default, lambda found: found.to(float))
        elif name == "factor" and not found and kind.value in ("yarn", "longrope"):
            ratio = context.to(int) / values["original_max_position"]
            found = KeyValue(ratio, f"{context.origin} / original length")
        elif name in ("beta_fast", "beta_slow") and found and not found.to(float):
            found = None
        elif field.required:
            found = _required(keys, name, kind.value)
        if found:
            values[name] = found.to(field.type)
            keys.record(name, values[name], found.origin)
    _warn_where_engines_differ(keys, kind.value, values)
    scaling: Scaling = _KINDS[kind.value](**values)
    return scaling


def _required(keys: LayerKeys, name: str, kind: str) -> KeyValue:
    if found := keys.scaling_key(name):
        return found
    raise InputError(f"{kind} scaling needs {name}; pass --set {name}=VALUE")


def _original_length(keys: LayerKeys, context: KeyValue) -> KeyValue:
    inner = keys.scaling_key(ORIGINAL)
    # transformers lets a top-level value win, even a default one, unless the dict is nested.
    outer = keys.config.find(ORIGINAL) or keys.default(ORIGINAL)
    order = [inner] if keys.own_table else [outer, inner]
    stated = [found for found in order if found]
    if not stated:
        keys.config.warn(f"{ORIGINAL} is missing: {context.origin} is taken, as in {TRANSFORMERS}")
    return keys.choose(stated, [], context, lambda found: found.to(int))


def _accept_neutral_keys(keys: LayerKeys, kind: str) -> None:
    """Keys of a rope dict that are understood, and leave the rotation as it is."""
    config = keys.config
    keys.scaling_key("finetuned")
    keys.scaling_key("max_position_embeddings")
    if (found := keys.scaling_key("extrapolation_factor")) and found.to(float) != 1:
        problem = "only 1 is supported" if 0 <= found.to(float) < 1 else "must be from 0 to 1"
        raise InputError(
            f"{found.origin} is {format_value(found.value)}: it is the weight of YaRN's ramp, "
            f"not a context factor, and {problem}. "
            f"Published YaRN has --set {config.label(*found.path)}=1"
        )
    if kind in ("default", "linear", "dynamic") and (found := keys.scaling_key(ORIGINAL)):
        if found.overridden:
            config.read_paths.discard(found.path)
        elif kind == "dynamic":
            config.warn(
                f"{found.origin} is ignored, as in {TRANSFORMERS}: dynamic NTK switches at "
                "max_position_embeddings. --set max_position_embeddings=N moves the switch"
            )


def _warn_where_engines_differ(keys: LayerKeys, kind: str, values: dict[str, Any]) -> None:
    config = keys.config
    if kind == "yarn" and "attention_factor" not in values:
        mscale, all_dim = values.get("mscale"), values.get("mscale_all_dim")
        if (all_dim and not mscale) or (mscale not in (None, 1) and not all_dim):
            if config.own_code:
                raise InputError(
                    f"only one of mscale and mscale_all_dim is given. {TRANSFORMERS} ignores it, "
                    f"but the model's own code ({config.own_code}) may not. Look there, and pass "
                    "--set attention_factor=M"
                )
            config.warn(
                "only one of mscale and mscale_all_dim is given. It is ignored, as in "
                f"{TRANSFORMERS}; DeepSeek's code uses it. --set attention_factor=M gives the scale"
            )
    nested = config.architecture.in_transformers and (keys.own_table or config.architecture.layers)
    if nested and values.get("truncate") is False:
        config.warn(f"truncate: false is taken; {TRANSFORMERS} ignores it within a layer type")
    if kind in ("longrope", "dynamic") and config.architecture.name == "phimoe":
        config.warn(
            "the frequencies change past the original length, as the model's makers have it; "
            f"phimoe in {TRANSFORMERS} keeps the short ones"
        )
    elif config.architecture.in_transformers and values.keys() & {"short_mscale", "long_mscale"}:
        config.warn(
            f"short_mscale and long_mscale are taken, as in {VLLM}; {TRANSFORMERS} ignores them"
        )
