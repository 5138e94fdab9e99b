"""A GGUF's header, restated as a transformers-style config."""

import math
import re
from pathlib import Path
from typing import Any

import msgspec

from ropecheck.errors import InputError
from ropecheck.models.architectures import Architecture, find_architecture
from ropecheck.models.config import Document, Found, KeyPath
from ropecheck.models.gguf_header import Header, read_header
from ropecheck.models.scalings import ORIGINAL
from ropecheck.scaling import Llama3
from ropecheck.spec import Pairing, RopeSpec

# As llama.cpp pairs them. Its converter reorders Llama's weights, so that half becomes interleaved.
_PAIRINGS: dict[Pairing, str] = {
    "interleaved": """arcee arctic baichuan bailingmoe chameleon chatglm cohere2 command-r deci
        deepseek deepseek2 ernie4_5 ernie4_5-moe glm-dsa glm4 gptj granite granitehybrid granitemoe
        internlm2 llada llama llama-embed llama4 maincoder minicpm mistral3 mistral4 neo-bert olmo
        plm smollm3 xverse""",
    "half": """afmoe apertus bailingmoe2 bitnet codeshell cogvlm dbrx dots1 dream eurobert exaone
        exaone-moe exaone4 falcon falcon-h1 gemma gemma-embedding gemma2 gemma3 gemma3n gemma4
        glm4moe gpt-oss gptneox grok grovemoe hunyuan-dense hunyuan-moe jais2 jina-bert-v3 lfm2
        lfm2moe llada-moe mimo2 minicpm3 minimax-m2 modern-bert nemotron nomic-bert nomic-bert-moe
        olmo2 olmoe openelm orion paddleocr pangu-embedded phi2 phi3 phimoe plamo plamo2 plamo3
        qwen qwen2 qwen2moe qwen2vl qwen3 qwen35 qwen35moe qwen3moe qwen3next qwen3vl qwen3vlmoe
        rnd1 seed_oss smallthinker stablelm starcoder2""",
}
# The architectures whose layer types differ, and the model_type that says how.
_LAYERED = {
    "afmoe": "afmoe",
    "cohere2": "cohere2",
    "gemma-embedding": "gemma3_text",
    "gemma3": "gemma3_text",
    "gemma3n": "gemma3n_text",
    "gemma4": "gemma4_text",
    "llama4": "llama4_text",
    "modern-bert": "modernbert",
    "smollm3": "smollm3",
}
_MLA = ("deepseek2", "glm-dsa", "minicpm3", "mistral4", "plm")
_DEALT_AXES = ("qwen35", "qwen35moe", "qwen3vl", "qwen3vlmoe")
_SIZES = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "rope.dimension_count": "rotary_dim",
    "rope.freq_base": "rope_theta",
}
_SCALING = {
    "rope.scaling.type": "rope_type",
    "rope.scale_linear": "factor",
    "rope.scaling.factor": "factor",
    "rope.scaling.original_context_length": ORIGINAL,
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
    "rope.scaling.yarn_ext_factor": "extrapolation_factor",
    "rope.scaling.yarn_attn_factor": "attn_factor",
    "rope.scaling.finetuned": "finetuned",
}
_STILL = 1e20  # A divisor this large marks a pair that does not turn.


class _Translation:
    """Keys move from `left` into `root`, and `origins` remembers what each was called."""

    def __init__(self, family: str, header: Header) -> None:
        self.family = family
        self.tensors = header.tensors
        self.left = {
            key.removeprefix(f"{family}."): value
            for key, value in header.metadata.items()
            if key.startswith(f"{family}.")
        }
        self.scaling: dict[str, Any] = {}
        self.root: dict[str, Any] = {"rope_scaling": self.scaling}
        self.origins: dict[KeyPath, str] = {}
        self.warnings: list[str] = []

    def take(self, key: str, kind: Any) -> Any:
        return Found(self.left.pop(key, None), f"{self.family}.{key}").to(kind | None)

    def move(self, key: str, *path: str) -> None:
        if (value := self.left.pop(key, None)) is not None:
            (self.scaling if len(path) == 2 else self.root)[path[-1]] = value
            self.origins[path] = f"{self.family}.{key}"

    def scale(self, origin: str, **values: Any) -> None:
        self.scaling.update(values)
        self.origins.update({("rope_scaling", name): origin for name in values})

    def number(self, name: str, default: float) -> float:
        return Found(self.root.get(name, default), self.origins.get((name,), name)).to(float)

    @property
    def head_dim(self) -> int:
        heads = self.number("num_attention_heads", 1) or 1
        return int(self.number("head_dim", self.number("hidden_size", 0) // heads))


def read_gguf(name: str, path: Path) -> Document:
    header = read_header(path)
    family = header.metadata.get("general.architecture")
    if not isinstance(family, str):
        raise InputError("general.architecture is missing; of a split GGUF, give the first part")
    work = _Translation(family, header)
    _read_other_parts(work, path, header.metadata.get("split.count"))
    for key in ("attention.head_count", "attention.head_count_kv"):
        counts = work.take(key, int | list[int])
        work.left[key] = (max(counts, default=0) if isinstance(counts, list) else counts) or None
    for key, target in _SIZES.items():
        work.move(key, target)
    for key, target in _SCALING.items():
        work.move(key, "rope_scaling", target)
    _stated_scaling(work)
    _tensor_scaling(work)
    if family in _MLA:
        _mla(work)
    architecture = _architecture(work)
    if not work.scaling:
        work.root.pop("rope_scaling", None)
    # What is left is refused by name, unless the user drops it.
    work.root.update({f"{family}.{k}": v for k, v in work.left.items() if k.startswith("rope.")})
    return Document(name, work.root, architecture, work.origins, tuple(work.warnings))


def _read_other_parts(work: _Translation, path: Path, count: object) -> None:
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


def _stated_scaling(work: _Translation) -> None:
    scaling = work.scaling
    factor = Found(scaling.get("factor", 0), f"{work.family}.rope.scaling.factor").to(float)
    kind = scaling.get("rope_type", "linear")
    if kind == "none" or (kind == "linear" and factor in (0, 1)):
        kept = {ORIGINAL: scaling[ORIGINAL]} if ORIGINAL in scaling and work.tensors else {}
        scaling.clear()
        scaling.update(kept)
    else:
        scaling["rope_type"] = kind
    if kind != "yarn":
        return
    if multiplier := work.take("rope.scaling.yarn_log_multiplier", float):
        # The converter stores DeepSeek's mscale_all_dim times 0.1, and no mscale of its own.
        all_dim = round(multiplier * (10 if work.family in _MLA else 1), 6)
        origin = f"{work.family}.rope.scaling.yarn_log_multiplier"
        work.scale(origin, mscale=all_dim if work.family in _MLA else 1.0, mscale_all_dim=all_dim)
    if work.family == "gpt-oss":
        work.scale("default of gpt-oss", truncate=False)
        work.warnings.append(
            "YaRN's ramp is taken untruncated, as in gpt-oss's checkpoint. A GGUF cannot say so, "
            "and ggml truncates it: --set truncate=true declares that"
        )


def _tensor_scaling(work: _Translation) -> None:
    tensors = work.tensors
    if tensors and work.scaling.get("rope_type", "longrope") != "longrope":
        raise InputError(
            f"{work.scaling['rope_type']} scaling on top of the tensor {next(iter(tensors))} "
            "is not supported"
        )
    if "rope_factors_long" in tensors or "rope_factors_short" in tensors:
        if len(tensors) != 2 or "rope_freqs" in tensors:
            raise InputError("LongRoPE needs rope_factors_long and rope_factors_short, and no more")
        work.scale("tensor rope_factors_long", rope_type="longrope")
        for length in ("short", "long"):
            name = f"rope_factors_{length}"
            work.scale(f"tensor {name}", **{f"{length}_factor": list(tensors[name])})
        work.scale("llama.cpp's default", attention_factor=1.0)
        work.move("rope.scaling.attn_factor", "rope_scaling", "attention_factor")
    elif "rope_freqs" in tensors:
        work.scale("tensor rope_freqs", **_from_divisors(work, tensors["rope_freqs"]))
    if work.left.get("rope.scaling.attn_factor") == 1:
        del work.left["rope.scaling.attn_factor"]


def _from_divisors(work: _Translation, divisors: tuple[float, ...]) -> dict[str, Any]:
    """The named scaling that gives these divisors, or else the table as it stands."""
    pairs, turning = len(divisors), divisors.count(1)
    if pairs * 2 != int(work.number("rotary_dim", work.head_dim)):
        raise InputError(
            f"the tensor rope_freqs has {pairs} entries, which is not one for each pair"
        )
    if turning < pairs and all(value >= _STILL for value in divisors[turning:]):
        work.root.pop("rotary_dim", None)
        return {"rope_type": "proportional", "partial_rotary_factor": _share(turning, pairs)}
    theta = work.number("rope_theta", 10000)
    for high in (4.0, 1.0):
        if 1 < max(divisors) < 1e9 and _is_llama3(divisors, theta, high):
            bands = {"low_freq_factor": 1.0, "high_freq_factor": high, ORIGINAL: 8192}
            return {"rope_type": "llama3", "factor": max(divisors), **bands}
    tables = {"short_factor": list(divisors), "long_factor": list(divisors)}
    context = int(work.number("max_position_embeddings", 4096))
    return {"rope_type": "longrope", **tables, "attention_factor": 1.0, ORIGINAL: context}


def _share(part: int, whole: int) -> float:
    """part / whole, never rounded down, since readers truncate the product."""
    return part / whole if int(part / whole * whole) == part else math.nextafter(part / whole, 1)


def _is_llama3(divisors: tuple[float, ...], theta: float, high: float) -> bool:
    from ropecheck.oracle import frequencies

    plain = RopeSpec(head_dim=2 * len(divisors), rotary_dim=2 * len(divisors), theta=theta)
    scaled = plain.replace(scaling=Llama3(max(divisors), 8192, 1.0, high))
    expected = frequencies(plain) / frequencies(scaled)
    return all(math.isclose(a, b, rel_tol=2e-6) for a, b in zip(divisors, expected, strict=True))


def _mla(work: _Translation) -> None:
    """key_length is the compressed cache's width in files that have key_length_mla."""
    work.move("attention.key_length_mla", "head_dim")
    rope = int(work.number("rotary_dim", work.head_dim))
    work.root.update(qk_nope_head_dim=work.head_dim - rope, qk_rope_head_dim=rope)
    for old, new in (("head_dim", "qk_nope_head_dim"), ("rotary_dim", "qk_rope_head_dim")):
        work.root.pop(old, None)
        work.origins[(new,)] = work.origins.pop((old,), new)


def _architecture(work: _Translation) -> Architecture:
    family, root = work.family, work.root
    pairing = next((name for name, all_ in _PAIRINGS.items() if family in all_.split()), None)
    sections = work.take("rope.dimension_sections", list[int]) or []
    if any(sections):
        origin = f"{family}.rope.dimension_sections"
        sections = sections[:3] if not any(sections[3:]) else sections
        work.scaling.setdefault("rope_type", "default")
        work.scale(origin, mrope_section=sections, mrope_interleaved=family in _DEALT_AXES)
        # ggml's multi-axis modes all pair halves, and the converter reorders GLM's weights to suit.
        pairing = pairing and "half"
    if pairing:
        root["rope_interleave"] = pairing == "interleaved"
        work.origins[("rope_interleave",)] = f"llama.cpp's layout of {family}"
    windowed = bool(work.left.get("attention.sliding_window"))
    model_type = _LAYERED.get(family)
    if windowed:
        sliding = {"olmo2": "olmo3", "exaone4": "exaone4", "exaone-moe": "exaone_moe"}
        model_type = sliding.get(family, model_type)
    base = find_architecture(model_type or "") or Architecture(name="")
    if family == "gemma4":
        _gemma4(work)
    elif base.layers:
        for layer, key in (("sliding", "rope.freq_base_swa"), ("full", "")):
            own = base.layers[f"{layer}_attention"].keys.get("rope_theta")
            if own and key:
                work.move(key, own)
            elif own and "rope_theta" in root:
                root[own] = root.pop("rope_theta")
                work.origins[(own,)] = work.origins.pop(("rope_theta",))
    for key, name in (("freq_base_swa", "rope_theta"), ("dimension_count_swa", "rotary_dim")):
        if work.left.get(f"rope.{key}") == root.get(name):
            work.left.pop(f"rope.{key}", None)
    return msgspec.structs.replace(
        base, name=f"GGUF {family}", known=False, pairing=pairing, defaults={}, rope={}
    )


def _gemma4(work: _Translation) -> None:
    """The plain keys are those of the full layers, and the sliding ones have keys of their own."""
    root = work.root
    sliding = {"rope_type": "default", "rope_theta": work.take("rope.freq_base_swa", float) or 1e4}
    full = {"rope_type": "default", "rope_theta": root.pop("rope_theta", 1e6), **work.scaling}
    root["rope_parameters"] = {"sliding_attention": sliding, "full_attention": full}
    for path in [path for path in work.origins if path[0] in ("rope_scaling", "rope_theta")]:
        work.origins["rope_parameters", "full_attention", path[-1]] = work.origins.pop(path)
    work.origins["rope_parameters", "sliding_attention", "rope_theta"] = "gemma4.rope.freq_base_swa"
    work.scaling.clear()
    root["global_head_dim"] = work.head_dim
    work.origins[("global_head_dim",)] = work.origins.get(("head_dim",), "global_head_dim")
    work.move("attention.key_length_swa", "head_dim")
    if root.get("rotary_dim") == root["global_head_dim"]:
        del root["rotary_dim"]
    if work.left.get("rope.dimension_count_swa") == work.head_dim:
        del work.left["rope.dimension_count_swa"]
