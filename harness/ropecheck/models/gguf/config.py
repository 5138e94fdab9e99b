"""Translates a GGUF's header into a config in transformers' style."""

import math
import re
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from ropecheck.core.errors import InputError
from ropecheck.core.scalings import require_range
from ropecheck.models.config.architectures import Architecture
from ropecheck.models.config.scalings import ORIGINAL
from ropecheck.models.document import Document, LayerPlan
from ropecheck.models.gguf.families import LLAMA_CPP
from ropecheck.models.gguf.header import GgufHeader, read_header, read_hub_header
from ropecheck.models.gguf.keys import GgufKeys
from ropecheck.models.gguf.layers import read_layout
from ropecheck.models.gguf.scaling import read_scaling
from ropecheck.models.hub import HubRepository
from ropecheck.models.keys import ROPE_KEY, format_value
from ropecheck.models.model import DoesNotRotate

_SIZES = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_epsilon": "norm_eps",
    "attention.layer_norm_rms_epsilon": "norm_eps",
    "attention.indexer.key_length": "index_head_dim",
    "attention.indexer.head_count": "index_n_heads",
    "rope.dimension_count": "rotary_dim",
    "rope.freq_base": "rope_theta",
}
_ROTATING_BAICHUAN_LAYERS = 32
_LLAMA4_QUERY_SCALE = {"attn_temperature_tuning": True, "attn_scale": 0.1, "floor_scale": 8192}


# The header of a file in the model's folder, or None if there is no such file.
_HeaderOf = Callable[[str], GgufHeader | None]


def read_gguf(name: str, path: Path) -> Document:
    def header_of(file: str) -> GgufHeader | None:
        return read_header(path.with_name(file)) if path.with_name(file).is_file() else None

    header, size = read_header(path), path.stat().st_size
    # Some files list their tensors and end there.
    weights = (place for key, place in header.places.items() if "rope_" not in key)
    has_weights = any(place.offset < size for place in weights)
    return replace(_translate(name, header, path.name, header_of), has_weights=has_weights)


def read_hub_gguf(name: str, repository: HubRepository, file: str) -> Document:
    def header_of(part: str) -> GgufHeader | None:
        return read_hub_header(repository, part) if part in repository.listing.names else None

    document = _translate(name, read_hub_header(repository, file), file, header_of)
    warnings = () if repository.gguf_choice else (f"the repository's {file} is read",)
    return replace(document, has_weights=True, warnings=(*warnings, *document.warnings))


def _translate(name: str, header: GgufHeader, file: str, header_of: _HeaderOf) -> Document:
    family = header.metadata.get("general.architecture")
    if not isinstance(family, str):
        raise InputError("general.architecture is missing; of a split GGUF, give the first part")
    gguf = GgufKeys(family, header)
    _require_rotation(gguf)
    _read_other_parts(gguf, file, header.metadata.get("split.count"), header_of)
    has_attention = _head_counts(gguf)
    for key, target in _SIZES.items():
        gguf.move(key, target)
    _theta(gguf)
    _block(gguf)
    _query_scale(gguf)
    read_scaling(gguf)
    layout = read_layout(gguf, has_attention)
    _drop_unused_keys(gguf, layout)
    architecture = _architecture(gguf)
    if not gguf.scaling:
        del gguf.root["rope_scaling"]
    if not gguf.family.pairing:  # Of an unknown architecture, any key may show mixed layers.
        gguf.root.update({gguf.label(key): value for key, value in gguf.values.items()})
    # The rope keys that are left are refused by name.
    gguf.root.update(
        {gguf.label(key): gguf.values[key] for key in gguf.values if ROPE_KEY.search(key)}
    )
    return Document(
        name,
        gguf.root,
        architecture,
        gguf.origins,
        tuple(gguf.warnings),
        layer_plan=layout,
        engine_overrides=tuple(gguf.engine_overrides),
        unchecked=tuple(gguf.unchecked),
    )


def _require_rotation(gguf: GgufKeys) -> None:
    family = gguf.family
    if family.refusal:
        raise InputError(f"a GGUF of {gguf.name} cannot be checked: {family.refusal}")
    if not family.rotates:
        raise DoesNotRotate(f"{gguf.name} does not rotate in llama.cpp")
    if not family.pairing and gguf.peek("attention.max_alibi_bias", float):
        raise DoesNotRotate(f"{gguf.name} has an ALiBi bias, and does not rotate")
    if family.finetuned_means_rotates and gguf.peek("rope.scaling.finetuned", bool) is False:
        key = gguf.label("rope.scaling.finetuned")
        raise DoesNotRotate(f"{key} is false, so this model does not rotate")
    layers = gguf.peek("block_count", int)
    if gguf.name == "baichuan" and layers not in (None, _ROTATING_BAICHUAN_LAYERS):
        raise DoesNotRotate(f"a baichuan of {layers} layers does not rotate in llama.cpp")


def _read_other_parts(gguf: GgufKeys, file: str, count: object, header_of: _HeaderOf) -> None:
    """A split file may keep the rope tensors in any of its parts."""
    complete = "rope_freqs" in gguf.tensors or len(gguf.tensors) == 2
    if complete or not isinstance(count, int) or count < 2:
        return
    for number in range(2, min(count, 9999) + 1):
        part = re.sub(r"\d{5}(?=-of-\d{5})", f"{number:05}", file)
        header = None if part == file else header_of(part)
        if header is None:
            raise InputError(
                f"part {number} of {count} is missing. It may hold the scaling, which Llama 3 and "
                "LongRoPE keep in tensors; put all the parts in one folder, under their own names"
            )
        gguf.tensors.update(header.tensors)


def _head_counts(gguf: GgufKeys) -> list[bool] | None:
    """Reduce per-layer head counts to their maximum, and return which layers have attention."""
    has_attention = None
    for key in ("attention.head_count", "attention.head_count_kv"):
        counts = gguf.take(key, int | list[int])
        if isinstance(counts, list):
            has_attention = [count > 0 for count in counts]
            counts = max(counts, default=0)
        gguf.values[key] = counts or None
    return has_attention


def _theta(gguf: GgufKeys) -> None:
    if "rope_theta" not in gguf.root:
        gguf.put(("rope_theta",), 10000.0, "llama.cpp's default")
    theta = gguf.number("rope_theta", 10000)
    if gguf.name == "cogvlm" and theta != 10000:
        taken = f"{gguf.origin('rope_theta')} is taken"
        gguf.warn_of_llama_cpp(taken, "uses 10000", "rope_theta=10000")
    key = "rope.scaling.alpha"
    if gguf.name in ("hunyuan-dense", "hunyuan_vl") and (alpha := gguf.take(key, float)):
        require_range(gguf.label(key), alpha, 1e-3, 1e9)
        stretch = math.pow(alpha, gguf.head_dim / max(gguf.head_dim - 2, 2))
        origin = f"{gguf.origin('rope_theta')}, stretched by {gguf.label(key)}"
        gguf.put(("rope_theta",), theta * stretch, origin)


def _block(gguf: GgufKeys) -> None:
    """The rotated block of the full layers, and that of the sliding ones where it differs."""
    block = gguf.family.block
    if block == "whole":
        gguf.root.pop("rotary_dim", None)
    if block == "mla":
        _mla(gguf)
        return
    full = {"head_dim": gguf.head_dim, "rotary_dim": gguf.rotary_dim}
    if block == "halved":
        gguf.values.setdefault("rope.dimension_count_swa", gguf.rotary_dim)
        full["rotary_dim"] //= 2
        gguf.put(("rotary_dim",), full["rotary_dim"], f"half the head, as {gguf.name} has it")
    own_keys = {"head_dim": "attention.key_length_swa", "rotary_dim": "rope.dimension_count_swa"}
    for name, key in own_keys.items():
        if gguf.peek(key, int) in (None, full[name]):
            gguf.values.pop(key, None)
        elif gguf.family.window:
            gguf.move(key, f"sliding_{name}")


def _mla(gguf: GgufKeys) -> None:
    """key_length is the compressed cache's width in files that have key_length_mla."""
    gguf.move("attention.key_length_mla", "head_dim")
    head_dim, rope = gguf.head_dim, gguf.rotary_dim
    gguf.put(("qk_nope_head_dim",), head_dim - rope, gguf.origin("head_dim"))
    gguf.put(("qk_rope_head_dim",), rope, gguf.origin("rotary_dim"))
    for name in ("head_dim", "rotary_dim"):
        gguf.root.pop(name, None)
        gguf.origins.pop((name,), None)
    key = "attention.key_length_mla_swa"
    if sliding := gguf.take(key, int):
        gguf.put(("sliding_qk_nope_head_dim",), sliding - rope, gguf.label(key))
    if gguf.peek("rope.dimension_count_swa", int) == rope:
        del gguf.values["rope.dimension_count_swa"]


def _query_scale(gguf: GgufKeys) -> None:
    if gguf.name == "llama4":
        gguf.root.update(_LLAMA4_QUERY_SCALE)
    key = "attention.temperature_scale"
    if gguf.name in ("deepseek2", "mistral3", "mistral4") and (beta := gguf.peek(key, float)):
        lengths = ("attention.temperature_length", "rope.scaling.original_context_length")
        length = next(filter(None, (gguf.peek(name, int) for name in lengths)), None)
        gguf.put(("llama_4_scaling", "beta"), float(f"{beta:.7g}"), gguf.label(key))
        gguf.root["llama_4_scaling"][ORIGINAL] = length or gguf.root.get("max_position_embeddings")


def _drop_unused_keys(gguf: GgufKeys, layout: LayerPlan) -> None:
    """Remove the keys that only a layer type that this model lacks would read."""
    rules = [each for each in layout.types.values() if each]
    if not any(each.scaled for each in rules):
        gguf.scaling.clear()
    own_names = {name for each in rules for name in each.keys.values()}
    for name in ("rope_local_base_freq", "sliding_rotary_dim"):
        if name not in own_names:
            gguf.root.pop(name, None)
    for name in ("rope_theta", "rotary_dim"):
        if rules and all(name in each.keys for each in rules):
            gguf.root.pop(name, None)
    if gguf.peek("rope.freq_base_swa", float) == gguf.root.get("rope_theta"):
        gguf.values.pop("rope.freq_base_swa", None)


def _architecture(gguf: GgufKeys) -> Architecture:
    family = gguf.family
    # ggml's multi-axis modes all pair halves, and the converter reorders GLM's weights to suit.
    pairing = family.pairing and "half" if _axes(gguf) else family.pairing
    if pairing:
        gguf.put(("rope_interleave",), pairing == "interleaved", f"llama.cpp's {gguf.name}")
    return Architecture(
        name=f"GGUF {gguf.name}",
        in_transformers=False,
        pairing=pairing,
        rotates_last=family.block == "last",
        context_includes_factor=True,
        indexer=family.indexer if "index_head_dim" in gguf.root else None,
    )


def _axes(gguf: GgufKeys) -> bool:
    """Write M-RoPE's sections, and return whether there are any."""
    key, style = "rope.dimension_sections", gguf.family.axes
    sections = gguf.take(key, list[int]) or []
    order = gguf.take("rope.section_order", str)
    if order not in (None, "tyxz"):
        raise InputError(
            f"{gguf.label('rope.section_order')} is {format_value(order)}; only tyxz is read"
        )
    if not any(sections):
        if style in ("sections", "interleaved"):
            gguf.unchecked.append("text positions only")
            gguf.warnings.append(
                f"{gguf.label(key)} is missing, so only the positions of text are described. "
                f"{LLAMA_CPP} does not load such a file"
            )
        return False
    if style is None and gguf.family.pairing:
        gguf.warnings.append(f"{gguf.label(key)} is ignored, as llama.cpp does for {gguf.name}")
        return False
    if not any(sections[3:]):
        sections = sections[:3]
    gguf.scaling.setdefault("rope_type", "default")
    gguf.scale(gguf.label(key), mrope_section=sections, mrope_interleaved=style == "interleaved")
    return True
