"""A spec as a config in transformers' style, for ports that read their rotation from one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from ropecheck.core.scalings import DynamicNTK, Proportional

if TYPE_CHECKING:
    from ropecheck.core.spec import RopeSpec


def section_axes(sections: Sequence[int], *, interleaved: bool) -> tuple[int, ...]:
    """Each pair's axis for an `mrope_section`: in runs, or dealt in turn as Qwen3-VL does."""
    if not interleaved:
        return tuple(axis for axis, size in enumerate(sections) for _ in range(size))
    count = len(sections)
    return tuple(
        pair % count if pair < count * sections[pair % count] else 0
        for pair in range(sum(sections))
    )


def transformers_style(spec: RopeSpec) -> dict[str, Any]:
    config: dict[str, Any] = {
        "head_dim": spec.head_dim,
        "hidden_size": spec.head_dim,
        "num_attention_heads": 1,
        "rope_theta": spec.theta,
        "rope_interleave": spec.pairing == "interleaved",
        "max_position_embeddings": _declared_length(spec),
    }
    if spec.rotary_offset:
        config.update(
            head_dim=spec.rotary_dim,
            qk_nope_head_dim=spec.rotary_offset,
            qk_rope_head_dim=spec.rotary_dim,
        )
    elif spec.rotary_dim != spec.head_dim:
        share = spec.rotary_dim / spec.head_dim
        # Readers truncate head_dim · share, so the share must not have been rounded down.
        exact = int(spec.head_dim * share) == spec.rotary_dim
        config["partial_rotary_factor"] = share if exact else math.nextafter(share, 1)
    config["rope_scaling"] = _scaling_keys(spec) | _axis_keys(spec) or None
    if spec.exponents is not None:
        config["rope_exponents"] = list(spec.exponents)
    if spec.norm is not None:
        config["rms_norm_eps"] = spec.norm.eps
    return config


def _declared_length(spec: RopeSpec) -> int:
    if isinstance(spec.scaling, DynamicNTK):
        return spec.scaling.original_max_position
    factor = 1 if spec.scaling is None else spec.scaling.factor
    return spec.max_position or round((spec.original_length or 4096) * factor)


def _scaling_keys(spec: RopeSpec) -> dict[str, Any]:
    if spec.scaling is None:
        return {}
    keys = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in msgspec.structs.asdict(spec.scaling).items()
        if value not in (None, "published")
    }
    original = keys.pop("original_max_position", None)
    if original and not isinstance(spec.scaling, DynamicNTK):
        keys["original_max_position_embeddings"] = original
    if isinstance(spec.scaling, Proportional):
        keys["partial_rotary_factor"] = keys.pop("fraction")
    return {"rope_type": spec.scaling.kind, **keys}


def _axis_keys(spec: RopeSpec) -> dict[str, Any]:
    if spec.axes is None:
        return {}
    keys: dict[str, Any] = {} if spec.scaling else {"rope_type": "default"}
    sections = [spec.axes.count(axis) for axis in range(spec.axis_count)]
    for interleaved in (False, True):
        if section_axes(sections, interleaved=interleaved) == spec.axes:
            return keys | {"mrope_section": sections, "mrope_interleaved": interleaved}
    return keys | {"mrope_axes": list(spec.axes)}
