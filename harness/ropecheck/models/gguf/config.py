"""A GGUF's header, restated as a transformers-style config."""

import math
import re
from pathlib import Path

from ropecheck.core.errors import InputError
from ropecheck.core.scalings import require_range
from ropecheck.models.config.architectures import Architecture
from ropecheck.models.config.document import ROPE_KEY, Document, Layout
from ropecheck.models.config.found import shown
from ropecheck.models.config.scalings import ORIGINAL
from ropecheck.models.gguf.families import LLAMA_CPP
from ropecheck.models.gguf.header import read_header
from ropecheck.models.gguf.keys import Translation
from ropecheck.models.gguf.layers import read_layout
from ropecheck.models.gguf.scaling import read_scaling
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


def read_gguf(name: str, path: Path) -> Document:
    header = read_header(path)
    family = header.metadata.get("general.architecture")
    if not isinstance(family, str):
        raise InputError("general.architecture is missing; of a split GGUF, give the first part")
    work = Translation(family, header)
    _require_rotation(work)
    _read_other_parts(work, path, header.metadata.get("split.count"))
    has_attention = _head_counts(work)
    for key, target in _SIZES.items():
        work.move(key, target)
    _theta(work)
    _block(work)
    _query_scale(work)
    read_scaling(work)
    layout = read_layout(work, has_attention)
    _drop_idle_keys(work, layout)
    architecture = _architecture(work)
    if not work.scaling:
        del work.root["rope_scaling"]
    # What is left is refused by name.
    work.root.update({work.label(key): work.left[key] for key in work.left if ROPE_KEY.search(key)})
    return Document(
        name,
        work.root,
        architecture,
        work.origins,
        tuple(work.warnings),
        layout=layout,
        engine_overrides=tuple(work.engine_overrides),
    )


def _require_rotation(work: Translation) -> None:
    family = work.family
    if family.refusal:
        raise InputError(f"a GGUF of {work.name} cannot be checked: {family.refusal}")
    if not family.rotates:
        raise DoesNotRotate(f"{work.name} does not rotate in llama.cpp")
    if not family.pairing and work.peek("attention.max_alibi_bias", float):
        raise DoesNotRotate(f"{work.name} has an ALiBi bias, and does not rotate")
    if family.finetuned_means_rotates and work.peek("rope.scaling.finetuned", bool) is False:
        key = work.label("rope.scaling.finetuned")
        raise DoesNotRotate(f"{key} is false, so this model does not rotate")
    layers = work.peek("block_count", int)
    if work.name == "baichuan" and layers not in (None, _ROTATING_BAICHUAN_LAYERS):
        raise DoesNotRotate(f"a baichuan of {layers} layers does not rotate in llama.cpp")


def _read_other_parts(work: Translation, path: Path, count: object) -> None:
    """A split file may keep the rope tensors in any of its parts."""
    complete = "rope_freqs" in work.tensors or len(work.tensors) == 2
    if complete or not isinstance(count, int) or count < 2:
        return
    for number in range(2, min(count, 9999) + 1):
        part = path.with_name(re.sub(r"\d{5}(?=-of-\d{5})", f"{number:05}", path.name))
        if part == path or not part.is_file():
            work.warnings.append(
                f"part {number} of {count} is missing. A scaling held in its tensors, as Llama 3's "
                "and LongRoPE's are, is not seen"
            )
            return
        work.tensors.update(read_header(part).tensors)


def _head_counts(work: Translation) -> list[bool] | None:
    """Leave the largest of each count, and say which layers have any heads, where they differ."""
    has_attention = None
    for key in ("attention.head_count", "attention.head_count_kv"):
        counts = work.take(key, int | list[int])
        if isinstance(counts, list):
            has_attention = [count > 0 for count in counts]
            counts = max(counts, default=0)
        work.left[key] = counts or None
    return has_attention


def _theta(work: Translation) -> None:
    if "rope_theta" not in work.root:
        work.put(("rope_theta",), 10000.0, "llama.cpp's default")
    theta = work.number("rope_theta", 10000)
    if work.name == "cogvlm" and theta != 10000:
        taken = f"{work.origin('rope_theta')} is taken"
        work.warn_of_llama_cpp(taken, "uses 10000", "rope_theta=10000")
    key = "rope.scaling.alpha"
    if work.name in ("hunyuan-dense", "hunyuan_vl") and (alpha := work.take(key, float)):
        require_range(work.label(key), alpha, 1e-3, 1e9)
        stretch = math.pow(alpha, work.head_dim / max(work.head_dim - 2, 2))
        origin = f"{work.origin('rope_theta')}, stretched by {work.label(key)}"
        work.put(("rope_theta",), theta * stretch, origin)


def _block(work: Translation) -> None:
    """The rotated block of the full layers, and that of the sliding ones where it differs."""
    block = work.family.block
    if block == "whole":
        work.root.pop("rotary_dim", None)
    if block == "mla":
        _mla(work)
        return
    full = {"head_dim": work.head_dim, "rotary_dim": work.rotary_dim}
    if block == "halved":
        work.left.setdefault("rope.dimension_count_swa", work.rotary_dim)
        full["rotary_dim"] //= 2
        work.put(("rotary_dim",), full["rotary_dim"], f"half the head, as {work.name} has it")
    own_keys = {"head_dim": "attention.key_length_swa", "rotary_dim": "rope.dimension_count_swa"}
    for name, key in own_keys.items():
        if work.peek(key, int) in (None, full[name]):
            work.left.pop(key, None)
        elif work.family.window:
            work.move(key, f"sliding_{name}")


def _mla(work: Translation) -> None:
    """key_length is the compressed cache's width in files that have key_length_mla."""
    work.move("attention.key_length_mla", "head_dim")
    head_dim, rope = work.head_dim, work.rotary_dim
    work.put(("qk_nope_head_dim",), head_dim - rope, work.origin("head_dim"))
    work.put(("qk_rope_head_dim",), rope, work.origin("rotary_dim"))
    for name in ("head_dim", "rotary_dim"):
        work.root.pop(name, None)
        work.origins.pop((name,), None)
    key = "attention.key_length_mla_swa"
    if sliding := work.take(key, int):
        work.put(("sliding_qk_nope_head_dim",), sliding - rope, work.label(key))
    if work.peek("rope.dimension_count_swa", int) == rope:
        del work.left["rope.dimension_count_swa"]


def _query_scale(work: Translation) -> None:
    if work.name == "llama4":
        work.root.update(_LLAMA4_QUERY_SCALE)
    key = "attention.temperature_scale"
    if work.name in ("deepseek2", "mistral3", "mistral4") and (beta := work.peek(key, float)):
        lengths = ("attention.temperature_length", "rope.scaling.original_context_length")
        length = next(filter(None, (work.peek(name, int) for name in lengths)), None)
        work.put(("llama_4_scaling", "beta"), float(f"{beta:.7g}"), work.label(key))
        work.root["llama_4_scaling"][ORIGINAL] = length or work.root.get("max_position_embeddings")


def _drop_idle_keys(work: Translation, layout: Layout) -> None:
    """What only a kind of layer that this model lacks would read."""
    rules = [each for each in layout.types.values() if each]
    if not any(each.scaled for each in rules):
        work.scaling.clear()
    own_names = {name for each in rules for name in each.keys.values()}
    for name in ("rope_local_base_freq", "sliding_rotary_dim"):
        if name not in own_names:
            work.root.pop(name, None)
    for name in ("rope_theta", "rotary_dim"):
        if rules and all(name in each.keys for each in rules):
            work.root.pop(name, None)
    if work.peek("rope.freq_base_swa", float) == work.root.get("rope_theta"):
        work.left.pop("rope.freq_base_swa", None)


def _architecture(work: Translation) -> Architecture:
    family = work.family
    # ggml's multi-axis modes all pair halves, and the converter reorders GLM's weights to suit.
    pairing = family.pairing and "half" if _axes(work) else family.pairing
    if pairing:
        work.put(("rope_interleave",), pairing == "interleaved", f"llama.cpp's {work.name}")
    return Architecture(
        name=f"GGUF {work.name}",
        known=False,
        pairing=pairing,
        rotates_last=family.block == "last",
        context_includes_factor=True,
        indexer=family.indexer if "index_head_dim" in work.root else None,
    )


def _axes(work: Translation) -> bool:
    """Write the sections, and say whether there are any."""
    key, style = "rope.dimension_sections", work.family.axes
    sections = work.take(key, list[int]) or []
    order = work.take("rope.section_order", str)
    if order not in (None, "tyxz"):
        raise InputError(f"{work.label('rope.section_order')} is {shown(order)}; only tyxz is read")
    if not any(sections):
        if style in ("sections", "interleaved"):
            work.warnings.append(
                f"{work.label(key)} is missing, so positions are taken to have one axis. "
                f"{LLAMA_CPP} does not load such a file"
            )
        return False
    if style is None and work.family.pairing:
        work.warnings.append(f"{work.label(key)} is ignored, as llama.cpp does for {work.name}")
        return False
    if not any(sections[3:]):
        sections = sections[:3]
    work.scaling.setdefault("rope_type", "default")
    work.scale(work.label(key), mrope_section=sections, mrope_interleaved=style == "interleaved")
    return True
