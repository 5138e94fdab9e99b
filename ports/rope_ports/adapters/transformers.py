"""transformers as a port: the model's own rotary module and its own apply function.

    ropecheck run --model llama-3.1-8b --port transformers

transformers parses the config and does all the arithmetic. This file only slices and transposes,
as the model's attention does.
"""

import copy
import importlib
import inspect
import json
import re
from functools import lru_cache
from types import ModuleType
from typing import Any, NamedTuple

import torch
import transformers

import ropecheck
from rope_ports.adapters import transformers_4
from rope_ports.adapters.common import (
    TEXT_MODELS,
    Array,
    loading,
    model_directory,
    names_architecture,
    reordered,
    require_text_rotation,
)
from rope_ports.adapters.tensors import to_numpy, to_torch
from rope_ports.adapters.transformers_4 import IS_VERSION_4, MULTIMODAL_APPLY
from ropecheck import RopeSpec, Unsupported

# Their attention cuts the rotated block out of the head. Other apply functions take a whole head.
_CUT_BY_ATTENTION = ("codegen", "gpt_neox_japanese", "gptj", "persimmon", "phi", "stablelm")
# Their apply functions take [batch, tokens, heads, dim]. The others take heads before tokens.
_TOKENS_FIRST = ("codegen", "gptj", "llama4_text")
_WRITES_HALVES = "apply_rotary_pos_emb_interleave"


class _Layer(NamedTuple):
    type: str | None
    number: int | None
    head_dim: int
    axes: int


@ropecheck.port(
    conventions="in DeepSeek-V3 and its like, transformers reads interleaved pairs and writes "
    "halves, which leaves q·k unchanged: the adapter puts them in the order that is due",
)
def port(q: Array, k: Array, positions: Array, spec: RopeSpec) -> tuple[Array, Array]:
    """q and k are `[tokens, heads, head_dim]`, in float32, float16 or bfloat16."""
    require_text_rotation(spec, positions)
    index = spec.layer_index if IS_VERSION_4 and spec.layer_type else None
    layer = _Layer(spec.layer_type, index, spec.head_dim, spec.axis_count)
    config, module = _loaded(json.dumps(_settings(spec)), layer)
    with torch.no_grad():
        ids = torch.tensor(positions).unsqueeze(-2)
        results = rotate(
            config, spec.layer_type, to_torch(q), to_torch(k), ids, copy.deepcopy(module)
        )
    q, k = map(to_numpy, results)
    if spec.output_pairing == "interleaved" and _apply_name(config) == _WRITES_HALVES:
        q, k = (reordered(x, spec, "half", "interleaved") for x in (q, k))
    return q, k


@lru_cache(maxsize=8)
def _loaded(settings: str, layer: _Layer) -> tuple[Any, Any]:
    """The config, and the rotary module if it cannot be built from that alone.

    One token is rotated here, because some configs load and then cannot be run.
    """
    config, module = text_config(json.loads(settings)), None
    token = torch.zeros(1, 1, layer.head_dim)
    ids = torch.zeros((layer.axes, 1, 1) if layer.axes else (1, 1), dtype=torch.int64)
    with loading("transformers"):
        if IS_VERSION_4 and layer.type is not None:
            module = transformers_4.module_of_layer_type(config, layer.type, layer.number)
        rotate(config, layer.type, token, token, ids, copy.deepcopy(module))
    return config, module


def text_config(settings: dict[str, Any]) -> Any:
    """transformers' own reading of a config.json, down to the text model."""
    while settings.get("model_type") not in transformers.CONFIG_MAPPING:
        inner = next((settings[name] for name in TEXT_MODELS if settings.get(name)), None)
        if inner is None:
            raise Unsupported(f"transformers has no model_type {settings.get('model_type')}")
        settings = inner
    # Only its file reader decodes the {"__float__": "Infinity"} that its writer produces.
    with loading("transformers"), model_directory(json.dumps(settings)) as directory:
        config_class = transformers.CONFIG_MAPPING[settings["model_type"]]
        config = config_class.from_json_file(directory / "config.json")
    if hasattr(config, "rope_parameters") and not hasattr(config, "text_config"):
        return config
    return config.get_text_config(decoder=True)


def rotate(
    config: Any, layer_type: str | None, q: Any, k: Any, ids: Any, module: Any = None
) -> tuple[Any, Any]:
    """q and k are `[tokens, heads, head_dim]`; ids is `[1, tokens]` or `[axes, 1, tokens]`.

    Without a rotary `module`, one is built for this call: dynamic NTK keeps state.
    """
    modeling = modeling_module(config)
    if module is None:
        module = _rotary_module(modeling, config, layer_type)
    tables = _tables(module, config, layer_type, q, ids)
    start = stop = None
    sizes = layer_config(config, layer_type)
    if hasattr(sizes, "qk_nope_head_dim"):
        start = sizes.qk_nope_head_dim
    elif config.model_type in _CUT_BY_ATTENTION:
        stop = tables[0].shape[-1] * (2 if config.model_type in _TOKENS_FIRST else 1)
    order = (0, 1, 2, 3) if config.model_type in _TOKENS_FIRST else (0, 2, 1, 3)
    blocks = [x[None, ..., start:stop].permute(order) for x in (q, k)]

    apply = getattr(modeling, _apply_name(config))
    if _apply_name(config) == MULTIMODAL_APPLY:
        tables += (config.rope_scaling["mrope_section"],)
    if next(iter(inspect.signature(apply).parameters)) in ("x", "tensor"):
        results = [apply(block, *tables) for block in blocks]
    else:
        results = apply(*blocks, *tables)

    def whole(x: Any, result: Any) -> Any:
        result = result.permute(order)[0]
        if start is not None:
            return torch.cat((x[..., :start], result), dim=-1)
        return result if stop is None else torch.cat((result, x[..., stop:]), dim=-1)

    return whole(q, results[0]), whole(k, results[1])


def _apply_name(config: Any) -> str:
    modeling = modeling_module(config)
    names = ["apply_rotary_emb", "apply_rotary_pos_emb"]
    if IS_VERSION_4:
        names.insert(0, MULTIMODAL_APPLY)
    is_mla = hasattr(layer_config(config, None), "qk_nope_head_dim")
    if is_mla and getattr(config, "rope_interleave", True):
        names.insert(0, _WRITES_HALVES)
    for name in names:
        if hasattr(modeling, name):
            return name
    raise Unsupported(f"{modeling.__name__} has no apply function for q and k")


def modeling_module(config: Any) -> ModuleType:
    name = type(config).__module__.replace(".configuration_", ".modeling_")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name or type(config) not in transformers.MODEL_MAPPING:
            raise Unsupported(f"{name} cannot be imported: {error}") from error
        # A config of its own, run by another architecture's model.
        return importlib.import_module(transformers.MODEL_MAPPING[type(config)].__module__)


def rotary_class(modeling: ModuleType, config: Any) -> Any:
    """The module's rotary class that was written for this config, or else the nearest in name."""
    classes = [
        value
        for name, value in vars(modeling).items()
        if re.search(r"Rotary\w*Embedding$", name) and not re.search("Vision|ViT|DiT", name)
    ]
    if not classes:
        raise Unsupported(f"transformers has no rotary module for {config.model_type}")
    config_name = type(config).__name__

    def fit(candidate: Any) -> tuple[bool, int]:
        stem = re.sub(r"Rotary\w*", "", candidate.__name__)
        wanted = inspect.signature(candidate.__init__).parameters.get("config")
        annotated = wanted is not None and wanted.annotation in (type(config), config_name)
        return annotated, len(stem) if config_name.startswith(stem) else 0

    return max(classes, key=fit)


def layer_config(config: Any, layer_type: str | None) -> Any:
    """The config as a layer of this type sees it."""
    if not getattr(config, "is_heterogeneous", False):
        return config
    types = getattr(config, "layer_types", None) or []
    return config.per_layer_config[types.index(layer_type) if layer_type in types else 0]


def _rotary_module(modeling: ModuleType, config: Any, layer_type: str | None) -> Any:
    has_no_module = not any(name.endswith("RotaryEmbedding") for name in vars(modeling))
    if has_no_module and hasattr(modeling, "create_sinusoidal_positions"):
        return transformers_4.SinusoidTable(modeling, config)
    rotary = rotary_class(modeling, config)
    if config.model_type in ("granite_swa", "granitemoe_swa"):
        config.rope_parameters["rope_theta"] = _granite_theta(config, layer_type)
    return rotary(config, scaled=False) if layer_type == "unscaled" else rotary(config)


def _tables(module: Any, config: Any, layer_type: str | None, x: Any, ids: Any) -> tuple[Any, ...]:
    """What the rotary module hands to attention."""
    if hasattr(module, "embed_positions") and ids.numel():
        rows = len(module.embed_positions)
        if ids.min() < 0 or ids.max() >= rows:
            raise Unsupported(f"{config.model_type} has a table of positions 0 to {rows - 1}")
    if IS_VERSION_4 and config.model_type == "phimoe":
        return transformers_4.phimoe_tables(module, x, ids)
    if isinstance(getattr(module, "rope_type", None), dict):
        if layer_type is None and len(module.rope_type) == 1:
            (layer_type,) = module.rope_type
        if layer_type not in module.rope_type:
            raise Unsupported(f"transformers gives this model no rotating {layer_type} layer")
        tables = module(x, ids, layer_type)
    else:
        tables = module(x, ids)
    return tables if isinstance(tables, tuple) else (tables,)


def _granite_theta(config: Any, layer_type: str | None) -> float:
    """Its model builds one rotary module for each theta in a list that has one for each layer."""
    thetas = {
        theta
        for name, theta in zip(config.layer_types, config.layer_rope_theta, strict=False)
        if theta and layer_type in (None, "rope", name, f"theta_{theta:.10g}")
    }
    if len(thetas) != 1:
        raise Unsupported(f"layer_rope_theta has no single theta for {layer_type} layers")
    return float(thetas.pop())


def _settings(spec: RopeSpec) -> dict[str, Any]:
    """The published config, or for a bare spec the config of an architecture that fits it."""
    published = spec.to_config()
    if names_architecture(published):
        return published
    settings = spec.replace(config=None).to_config()
    rope = settings.pop("rope_scaling") or {"rope_type": "default"}
    rope["rope_theta"] = settings.pop("rope_theta")
    if "partial_rotary_factor" in settings:
        if "partial_rotary_factor" in rope:
            raise Unsupported("transformers cannot combine proportional and partial rotation")
        rope["partial_rotary_factor"] = settings.pop("partial_rotary_factor")
    rope.setdefault("partial_rotary_factor", 1.0)
    if rope["rope_type"] == "dynamic" and spec.rotary_dim == 2:
        raise Unsupported("transformers' dynamic NTK divides by rotary_dim - 2")
    model_type = _fitting_architecture(spec, rope)
    if model_type.startswith("deepseek"):
        settings.update(qk_nope_head_dim=spec.rotary_offset, qk_rope_head_dim=spec.rotary_dim)
    settings |= transformers_4.flat_rope_keys(rope) if IS_VERSION_4 else {"rope_parameters": rope}
    return settings | {"model_type": model_type, "num_key_value_heads": 1}


def _fitting_architecture(spec: RopeSpec, rope: dict[str, Any]) -> str:
    whole = spec.rotary_dim == spec.head_dim
    ends_head = spec.rotary_offset + spec.rotary_dim == spec.head_dim
    half = spec.pairing == spec.output_pairing == "half"
    interleaved = spec.pairing == spec.output_pairing == "interleaved"
    plain, forward, first = spec.axes is None, spec.direction == 1, spec.rotary_offset == 0
    three_axes = spec.axis_count == 3 and "mrope_section" in rope and forward and first
    dealt = bool(rope.get("mrope_interleaved"))
    if rope.keys() & {"short_mscale", "long_mscale"}:
        both = rope.keys() >= {"short_mscale", "long_mscale"}
        fits = {"phimoe": both and plain and forward and half and whole}
    else:
        fits = {
            "llama": plain and forward and half and whole,
            "gpt_neox": plain and forward and half and first,
            "glm": plain and forward and interleaved and first,
            "deepseek_v2": plain and forward and interleaved and ends_head,
            "deepseek_v3": plain and forward and spec.output_pairing == "half" and ends_head,
            "nanochat": plain and not forward and half and whole,
            "qwen2_vl_text": three_axes and not dealt and half and whole,
            "glm4v_moe_text": three_axes and not dealt and half,
            "glm4v_text": three_axes and not dealt and interleaved,
            "qwen3_5_text": three_axes and dealt and half,
        }
    for model_type, fitting in fits.items():
        if fitting:
            return model_type
    raise Unsupported("no architecture in transformers has this layout, direction and scaling")
