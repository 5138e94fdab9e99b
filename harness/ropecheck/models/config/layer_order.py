"""Which layer has which type: from `layer_types`, or from the older keys that it replaced."""

from collections.abc import Callable, Sequence
from typing import Any

from ropecheck.core.scalings import require_range
from ropecheck.models.config.architectures import Pattern
from ropecheck.models.config.layer_keys import LayerKeys
from ropecheck.models.config.layer_types import (
    FULL,
    LINEAR,
    MAX_LAYERS,
    SLIDING,
    WITHOUT_ROTATION,
    layer_plan,
    listed_types,
    rotation_mask,
)
from ropecheck.models.config.text_config import TextConfig


def order_layers(config: TextConfig, views: Sequence[LayerKeys]) -> list[LayerKeys | None]:
    """The view of each layer, or None where it does not rotate. Empty if the order is unknown."""
    by_name = {view.layer_type: view for view in views}
    if plan := layer_plan(config):
        return [by_name[name] if name else None for name in plan.order]
    count = _layer_count(config)
    rotating = [view for view in views if view.rotates]
    if mask := rotation_mask(config, count):
        if len(rotating) == 1:
            return [rotating[0] if value else None for value in mask[:count]]
        by_theta = {mask[view.index or 0]: view for view in rotating}
        return [by_theta.get(value) for value in mask[:count]]
    names = _layer_names(config, count)
    if config.architecture.name == "dory":  # Its saved configs list each layer's MLP apart.
        names = [name for name in names if name != "mlp"]
    if len(views) == 1:
        return [None if name in WITHOUT_ROTATION else views[0] for name in names]
    if any(name not in by_name and name not in WITHOUT_ROTATION for name in names):
        return []
    found = [by_name.get(name) for name in names]
    return [view if view and view.rotates else None for view in found]


def _layer_count(config: TextConfig) -> int | None:
    found = LayerKeys(config).size("num_hidden_layers")
    if config.architecture.name == "longcat_flash" and (blocks := config.find("num_layers")):
        found = blocks._replace(value=2 * blocks.to(int))  # Each block has two attentions.
    listed = listed_types(config)
    if found is None or (listed and not found.path):
        return len(listed) or None
    require_range(found.origin, found.to(int), 0, MAX_LAYERS)
    return found.to(int)


def _layer_names(config: TextConfig, count: int | None) -> list[str]:
    if count is None:
        return []
    architecture = config.architecture
    names = listed_types(config)[:count]
    if not names and architecture.pattern:
        names = _from_pattern(config, architecture.pattern, count)
    if not names and len(architecture.layer_types) == 1:
        names = [architecture.layer_types[0]] * count
    names = names or [""] * count
    if special_order := _SPECIAL_ORDERS.get(architecture.name):
        names = special_order(config, names)
    return names if len(names) == count else []


def _from_pattern(config: TextConfig, pattern: Pattern, count: int) -> list[str]:
    found = config.find(pattern.key) if pattern.key else None
    if found and pattern.key_holds == "indices":
        marked = set(found.to(list[int]))
    elif found and pattern.key_holds == "flags":
        flags = found.to(list[int])
        marked = {index for index, flag in enumerate(flags) if flag == pattern.flag}
    else:
        every = pattern.every
        if found:  # EXAONE 4 spells its period out, as LLLG.
            every = len(found.value) if str(found.value).isalpha() else found.to(int)
        marked = {index % count for index in pattern.also if -count <= index < count}
        if every > 0:
            marked.update(range(pattern.first % every, count, every))
    return [pattern.marked if index in marked else pattern.usual for index in range(count)]


def _listed(config: TextConfig, key: str, kind: Any) -> list[Any]:
    found = config.find(key)
    return found.to(list[kind]) if found else []


def _cohere2_moe(config: TextConfig, names: list[str]) -> list[str]:
    """Its dense first layers rotate, though they attend to the whole context."""
    period = config.find("prefix_dense_sliding_window_pattern")
    if not config.find("layer_types") and config.values.get("first_k_dense_replace"):
        return []
    if period and period.to(int) != 1:
        return names
    kinds = _listed(config, "mlp_layer_types", str)
    dense = {index for index, kind in enumerate(kinds) if kind == "dense"}
    return [SLIDING if index in dense else name for index, name in enumerate(names)]


def _deepseek_v4(config: TextConfig, names: list[str]) -> list[str]:
    """A layer that compresses its keys has a rotation of its own."""
    ratios = _listed(config, "compress_ratios", int)
    if ratios and not listed_types(config):
        return ["compress" if ratio else "main" for ratio in ratios[: len(names)]]
    if not listed_types(config) and config.stated.get("model_type") != "deepseek_v4":
        return []
    return ["main" if name == SLIDING else "compress" for name in names]


def _mllama(config: TextConfig, names: list[str]) -> list[str]:
    stated = config.find("cross_attention_layers")
    cross_attention = stated.to(list[int]) if stated else range(3, 40, 5)
    return [
        "cross_attention" if index in cross_attention else name for index, name in enumerate(names)
    ]


def _molmo2(config: TextConfig, names: list[str]) -> list[str]:
    scaled = _listed(config, "rope_scaling_layers", int)
    return ["scaled" if index in scaled else "unscaled" for index in range(len(names))]


def _nemotron_nas(config: TextConfig, names: list[str]) -> list[str]:
    """The search that made it dropped some layers' attention, or made it a linear map."""
    blocks = _listed(config, "block_configs", dict[str, dict[str, Any]])
    attentions = [block.get("attention", {}) for block in blocks]
    dropped = [each.get("no_op") or each.get("replace_with_linear") for each in attentions]
    return ["mlp" if is_dropped else FULL for is_dropped in dropped] or names


def _recurrent_gemma(config: TextConfig, names: list[str]) -> list[str]:
    cycle = _listed(config, "block_types", str) or ["recurrent", "recurrent", "attention"]
    blocks = [cycle[index % len(cycle)] for index in range(len(names))]
    return [LINEAR if block == "recurrent" else SLIDING for block in blocks]


def _listed_only(config: TextConfig, names: list[str]) -> list[str]:
    return names if listed_types(config) else []


def _hrm(config: TextConfig, names: list[str]) -> list[str]:
    """Without that key, num_hidden_layers counts one stack, which runs several times."""
    return names if config.find("num_layers_per_stack") else []


def _blocks_by_type(config: TextConfig, names: list[str]) -> list[str]:
    return _listed(config, "layers_block_type", str) or listed_types(config)


_SPECIAL_ORDERS: dict[str, Callable[[TextConfig, list[str]], list[str]]] = {
    "cohere2_moe": _cohere2_moe,
    "deepseek_v4": _deepseek_v4,
    "granitemoehybrid": _blocks_by_type,
    "hrm_text": _hrm,
    "liquid_codec_decoder": _listed_only,
    "liquid_codec_encoder": _listed_only,
    "mllama_text_model": _mllama,
    "molmo2_text": _molmo2,
    "nemotron-nas": _nemotron_nas,
    "recurrent_gemma": _recurrent_gemma,
    "zamba2": _blocks_by_type,
}
