"""Reads a layer's shape: the head, its rotated block, and the position axis of each pair."""

from typing import NamedTuple

from ropecheck.core.errors import InputError
from ropecheck.core.scalings import require_range
from ropecheck.core.spec import MAX_AXES, MAX_HEAD_DIM, section_axes
from ropecheck.models.config.layer_keys import LayerKeys
from ropecheck.models.keys import KeyValue

MAX_HEADS = 4096


class RotatedBlock(NamedTuple):
    head_dim: int
    rotary_dim: int
    rotary_offset: int


def read_heads(keys: LayerKeys) -> tuple[int, int]:
    """The numbers of query and of key heads."""
    config = keys.config
    found = keys.size("num_attention_heads")
    q_heads = _count(found, MAX_HEADS) if found else 1
    found = config.find("attn_config", "kv_n_heads") or keys.size("num_key_value_heads")
    kv_heads = _count(found, MAX_HEADS) if found else q_heads
    if found and not found.path and q_heads % kv_heads:
        kv_heads = q_heads
    if config.get(bool, False, "multi_query") and not config.get(
        bool, False, "new_decoder_architecture"
    ):
        kv_heads = 1
    return q_heads, kv_heads


def read_block(keys: LayerKeys, *, proportional: bool, scaled: bool) -> RotatedBlock:
    architecture = keys.config.architecture
    is_mla = "qk_rope_head_dim" in architecture.defaults or not architecture.in_transformers
    if is_mla and (rope := keys.size("qk_rope_head_dim")):
        return _mla_block(keys, rope, proportional)
    head_dim = _head_dim(keys)
    if proportional:
        keys.record("rotary_dim", head_dim, "the whole head")
        return RotatedBlock(head_dim, head_dim, 0)
    rotary_dim = _rotary_dim(keys, head_dim, scaled)
    offset = head_dim - rotary_dim if architecture.rotates_last else 0
    if offset:
        keys.record("rotary_offset", offset, keys.config.default_origin)
    return RotatedBlock(head_dim, rotary_dim, offset)


def _count(found: KeyValue, limit: int, least: int = 1) -> int:
    require_range(found.origin, found.to(int), least, limit)
    return found.to(int)


def _mla_block(keys: LayerKeys, rope: KeyValue, proportional: bool) -> RotatedBlock:
    nope = keys.size("qk_nope_head_dim")
    if nope is None:
        raise InputError("qk_rope_head_dim needs qk_nope_head_dim; pass --set qk_nope_head_dim=N")
    width, offset = _count(rope, MAX_HEAD_DIM), _count(nope, MAX_HEAD_DIM, 0)
    # Some MLA configs state the block's width again, or its share of whatever they call a head.
    heads = [width, offset + width]
    if stated := keys.config.values.get("head_dim"):
        heads.append(KeyValue(stated, keys.config.label("head_dim")).to(int))
    shares = [] if proportional else keys.candidates("partial_rotary_factor")[0]
    for found in shares + keys.candidates("rotary_dim")[0]:
        wholes = heads if found in shares else [1]
        if not any(abs(found.to(float) * whole - width) < 0.5 for whole in wholes):
            raise InputError(
                f"{found.origin} is {found.value}, which contradicts {rope.origin} of {width}; "
                "--set the wrong one to its true value"
            )
    keys.record("head_dim", offset + width, "rotary_offset + rotary_dim")
    keys.record("rotary_dim", width, rope.origin)
    keys.record("rotary_offset", offset, nope.origin)
    return RotatedBlock(offset + width, width, offset)


def _head_dim(keys: LayerKeys) -> int:
    architecture = keys.config.architecture
    found = keys.size("head_dim")
    if not architecture.in_transformers:
        found = found or keys.config.find("kv_channels") or keys.config.find("attention_head_dim")
    if found:
        keys.record("head_dim", found.to(int), found.origin)
        return _count(found, MAX_HEAD_DIM)
    hidden, heads = keys.size("hidden_size"), keys.size("num_attention_heads")
    if hidden is None or heads is None:
        raise InputError(
            "found neither head_dim nor hidden_size and num_attention_heads; "
            "if this is a model's config, pass --set head_dim=N"
        )
    head_dim = architecture.attention_width * hidden.to(int) // _count(heads, MAX_HEADS)
    require_range("head_dim", head_dim, 2, MAX_HEAD_DIM)
    keys.record("head_dim", head_dim, " / ".join(dict.fromkeys((hidden.origin, heads.origin))))
    return head_dim


def _rotary_dim(keys: LayerKeys, head_dim: int, scaled: bool) -> int:
    architecture = keys.config.architecture
    default_share = keys.default("partial_rotary_factor")
    # transformers' scalings all read the share, though many of its unscaled modules do not.
    shares = keys.candidates("partial_rotary_factor", is_read=scaled or default_share is not None)
    counts = keys.candidates("rotary_dim", is_read="rotary_dim" in architecture.reads)
    default_count = None if keys.config.is_null("rotary_dim") else keys.default("rotary_dim")
    whole = KeyValue(head_dim, "the whole head")
    count_keys = [*counts[0], *counts[1], default_count, whole]

    def width(found: KeyValue) -> int:
        if found in count_keys:
            return _count(found, MAX_HEAD_DIM)
        require_range(found.origin, found.to(float), 0, 1)
        return int(head_dim * found.to(float))

    default = default_count or default_share or whole
    taken = keys.choose(shares[0] + counts[0], shares[1] + counts[1], default, width)
    if taken is default_share and taken.value != 1 and keys.is_null("partial_rotary_factor"):
        name = keys.top_name("partial_rotary_factor") or "partial_rotary_factor"
        raise InputError(
            f"{keys.config.label(name)} is null, which does not mean its default; "
            "pass --set partial_rotary_factor=SHARE"
        )
    origin = taken.origin if taken in count_keys else f"head_dim × {taken.value} ({taken.origin})"
    if width(taken) % 2 or not width(taken):
        raise InputError(
            f"rotary_dim must be even and positive, got {width(taken)} from {origin}, where "
            f"head_dim is {head_dim}; pass --set head_dim=N or --set rotary_dim=N"
        )
    keys.record("rotary_dim", width(taken), origin)
    return width(taken)


def read_axes(keys: LayerKeys, pairs: int) -> tuple[int, ...] | None:
    """Each pair's position axis, or None for plain positions."""
    config, style = keys.config, keys.config.architecture.axes
    if style == "alternating":
        keys.record("axes", "2, in turn", config.default_origin)
        return tuple(pair % 2 for pair in range(pairs))
    if not config.architecture.in_transformers and (listed := keys.scaling_key("mrope_axes")):
        keys.record("axes", listed.value, listed.origin)
        return listed.to(tuple[int, ...])
    found = keys.choose(
        *keys.candidates("mrope_section", is_read=style is not None),
        keys.default("mrope_section") or KeyValue([], "one position axis"),
        lambda found: found.to(list[int]),
    )
    sections = found.to(list[int])
    if not sections:
        if any(keys.candidates("mrope_section")):
            keys.scaling_key("mrope_interleaved")
        return None
    read, ignored = keys.candidates("mrope_interleaved", is_read=False)
    if style and (old_name := keys.scaling_key("interleaved")):
        ignored.append(old_name)
    default = KeyValue(style == "interleaved", config.default_origin)
    interleaved = keys.choose(read, ignored, default, lambda found: found.to(bool)).to(bool)
    if min(sections) < 0 or len(sections) > MAX_AXES:
        raise InputError(f"{found.origin} must be at most {MAX_AXES} counts of pairs")
    keys.record("axes", f"{sections}, {'interleaved' if interleaved else 'in runs'}", found.origin)
    if interleaved:
        # Pairs that no later axis claims go to the first, whatever the first section says.
        count = len(sections)
        return tuple(i % count if i < count * sections[i % count] else 0 for i in range(pairs))
    if sum(sections) != pairs:
        raise InputError(
            f"mrope_section {sections} ({found.origin}) covers {sum(sections)} pairs, but the "
            f"rotated block has {pairs}; pass --set mrope_section=[T,H,W]"
        )
    if style == "time-last":
        return tuple(1 + i % 2 if i < pairs - sections[-1] else 0 for i in range(pairs))
    axes = section_axes(sections, interleaved=False)
    return tuple(axis % 3 for axis in axes) if style else axes
