"""How llama.cpp rotates each of its architectures, which a GGUF does not state."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec

from ropecheck.core.spec import Pairing
from ropecheck.models.config.architectures import Indexer

LLAMA_CPP = "llama.cpp (at commit f5e6915c2)"


class Window(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The layers with a sliding window.

    Attributes:
        period: one layer in so many is full, unless the file says which. 0 if it must.
        full_first: that layer opens its period. Otherwise it ends it.
        optional: they exist only if the file states a window.
        theta: their theta if the file states none. None means that of the full layers.
        scaled: the scaling applies to them too.
    """

    name: str = "sliding_attention"
    period: int = 0
    full_first: bool = False
    optional: bool = False
    theta: float | None = None
    scaled: bool = True


class GgufFamily(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The rules for one value of general.architecture. The defaults suit an unknown one.

    Attributes:
        finetuned_means_rotates: rope.scaling.finetuned is false for a model that does not rotate.
        block: where rope.dimension_count lies. `mla` and `last` end the head, `whole` ignores
            the key, and `halved` is half as wide in the full layers.
        axes: how M-RoPE's sections map to pairs. With `optional`, the file may have none.
        log_multiplier_unit: yarn_log_multiplier is mscale_all_dim times this, where it is read.
        reads_betas, reads_tensors: llama.cpp applies YaRN's betas, and the rope tensors.
        unrotated: the `full` layers, each `fourth`, or those `listed` in attention.rope_pattern.
        attention_interval: one layer in so many has attention, unless the file says which.
        refusal: why no RopeSpec describes it.
    """

    pairing: Pairing | None = None
    rotates: bool = True
    finetuned_means_rotates: bool = False
    block: Literal["first", "mla", "last", "whole", "halved"] = "first"
    axes: Literal["sections", "interleaved", "optional"] | None = None
    log_multiplier_unit: float | None = None
    reads_betas: bool = False
    reads_tensors: bool = True
    window: Window | None = None
    unrotated: Literal["full", "fourth", "listed"] | None = None
    attention_interval: int | None = None
    indexer: Indexer | None = None
    refusal: str | None = None


@cache
def families() -> dict[str, GgufFamily]:
    text = (Path(__file__).parent / "families.toml").read_text("utf-8")
    fields: dict[str, dict[str, Any]] = {}
    for table in tomllib.loads(text)["family"]:
        for name in table.pop("names"):
            fields.setdefault(name, {}).update(table)
    return msgspec.convert(fields, dict[str, GgufFamily])
