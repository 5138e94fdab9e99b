"""From a vision tower's config to its rotation, as transformers computes it."""

from collections.abc import Callable

from ropecheck.core.errors import InputError
from ropecheck.core.spec import RopeSpec
from ropecheck.models.keys import KeyReader
from ropecheck.models.vision.coordinates import tower_grid
from ropecheck.models.vision.grid import Grid
from ropecheck.models.vision.pairs import (
    Pair,
    alternating,
    axis_pairs,
    even_then_odd,
    grid_spec,
    in_bands,
)
from ropecheck.models.vision.part import VisionPart
from ropecheck.models.vision.towers import Kind, Pairs, Tower

_PERMUTED = (
    "the checkpoint pairs neighbours, and transformers permutes q and k to pair halves when it "
    "loads; for an engine that keeps the checkpoint's order, use --pairing interleaved"
)


def read_tower(tower: Tower, keys: KeyReader) -> VisionPart:
    """Raises InputError if anything that bears on the rotation is not understood."""
    if tower.refusal:
        raise InputError(tower.refusal)
    for name, value in tower.expects.items():
        keys.expect(name, value)
    # Makers' own configs have switches that transformers takes to be on.
    keys.expect("use_rope", True)
    keys.expect("use_rope2d", True)
    part = _READERS[tower.kind](tower, keys)
    keys.refuse_unread()
    return part


def _theta(tower: Tower, keys: KeyReader, table: KeyReader | None = None) -> float:
    """Theta from the rope table, or else from rope_theta. Any scaling is refused."""
    flat = keys.get(float, tower.theta, "rope_theta")
    if not tower.has_table:
        keys.refuse_null("rope_theta")
        return flat
    table = table or keys.table("rope_scaling", "rope_parameters")
    table.expect("rope_type", "default", "axial")
    table.expect("type", "default", "axial")
    theta = table.get(float, flat, "rope_theta")
    if not (table.find("rope_theta") or keys.find("rope_theta")):
        table.refuse_null("rope_theta")
        keys.refuse_null("rope_theta")
    table.refuse_unread(every_key=True)
    return theta


def _head_dim(keys: KeyReader, width: int, heads: int) -> int:
    """Attention divides the width, but the rotary module prefers `head_dim`: both must agree."""
    if width % heads:
        raise InputError(f"its {width} channels do not divide into {heads} heads")
    keys.expect("head_dim", width // heads)
    return width // heads


def _heads(tower: Tower, keys: KeyReader) -> tuple[int, int]:
    """The numbers of query heads and of key heads."""
    heads = keys.size(tower.heads, *tower.heads_keys)
    return heads, keys.size(tower.kv_heads, tower.kv_heads_key) if tower.kv_heads else heads


def _pairs(kind: Pairs, head_dim: int) -> list[Pair]:
    if kind == "thirds":
        return in_bands([2 * (head_dim // 6)] * 3)
    if head_dim % 4:
        raise InputError(f"a head of {head_dim} channels has no equal pairs for two axes")
    first, second = axis_pairs(0, head_dim // 2), axis_pairs(1, head_dim // 2)
    return {
        "bands": first + second,
        "bands-reversed": second + first,
        "in-turn-reversed": alternating(second, first),
        "even-then-odd": even_then_odd(head_dim),
    }[kind]


def _read_patches(tower: Tower, keys: KeyReader) -> VisionPart:
    q_heads, kv_heads = _heads(tower, keys)
    head_dim = _head_dim(keys, keys.size(tower.width, *tower.width_keys), q_heads)
    pairs = _pairs(tower.pairs, head_dim)
    return VisionPart(
        spec=grid_spec(head_dim, pairs, _theta(tower, keys), tower.pairing),
        q_heads=q_heads,
        kv_heads=kv_heads,
        grid=tower_grid(tower, keys),
        warnings=(_PERMUTED,) if tower.permuted else (),
    )


def _read_memory(tower: Tower, keys: KeyReader) -> VisionPart:
    """The attention of SAM 2 and its relatives to the frames that they remember."""
    heads = keys.size(1, "memory_attention_num_attention_heads")
    width = keys.size(256, "memory_attention_hidden_size")
    head_dim = width // (keys.size(1, "memory_attention_downsample_rate") * heads)
    theta = keys.get(float, _theta(tower, keys), "memory_attention_rope_theta")
    columns, rows = keys.height_and_width(tower.image_size, "memory_attention_rope_feat_sizes")
    # EdgeTAM's keys lie on a smaller grid, which is a corner of this one.
    keys.accept("memory_attention_rope_k_sizes")
    keys.accept("memory_attention_rope_dropout")
    return VisionPart(
        spec=grid_spec(head_dim, _pairs("bands", head_dim), theta, "interleaved"),
        q_heads=heads,
        kv_heads=heads,
        grid=Grid.of({"width": range(columns), "height": range(rows)}),
    )


def _read_across_heads(tower: Tower, keys: KeyReader) -> VisionPart:
    """EfficientLoFTR rotates before it cuts q and k into heads, so here they have one head."""
    width = keys.size(tower.width, *tower.width_keys)
    head_dim = _head_dim(keys, width, keys.size(tower.heads, *tower.heads_keys))
    table = keys.table("rope_scaling", "rope_parameters")
    share = keys.get(float, 4.0, "partial_rotary_factor")
    share = table.get(float, share, "partial_rotary_factor")
    if 2 * head_dim * share != width:
        raise InputError(f"partial_rotary_factor {share:g} does not give each axis half the width")
    channels = width // 2
    pairs = alternating(axis_pairs(0, channels), axis_pairs(1, channels))
    spec = grid_spec(width, pairs, _theta(tower, keys, table), "interleaved")
    return VisionPart(spec=spec, grid=tower_grid(tower, keys))


def _read_sequence(tower: Tower, keys: KeyReader) -> VisionPart:
    """DeepSeek-OCR 2 runs a text model over its patches, which it counts along one axis."""
    q_heads, kv_heads = _heads(tower, keys)
    head_dim = keys.size(keys.size(tower.width, *tower.width_keys) // q_heads, "head_dim")
    spec = RopeSpec(
        head_dim=head_dim,
        rotary_dim=head_dim,
        theta=_theta(tower, keys),
        max_position=keys.get(int, 32768, "max_position_embeddings"),
    )
    return VisionPart(spec=spec, q_heads=q_heads, kv_heads=kv_heads)


def _read_grounding(tower: Tower, keys: KeyReader) -> VisionPart:
    """Molmo 3 points at patches with one head, which it rotates by a patch's index."""
    tables = keys.table("rope_parameters")
    width = keys.sizes((512,), "point_query_dims")[0]
    theta = _theta(tower, keys, tables.table("grounding"))
    spec = RopeSpec(head_dim=width, rotary_dim=width, theta=theta, max_position=32768)
    return VisionPart(spec=spec)


_READERS: dict[Kind, Callable[[Tower, KeyReader], VisionPart]] = {
    "patches": _read_patches,
    "memory": _read_memory,
    "across-heads": _read_across_heads,
    "sequence": _read_sequence,
    "grounding": _read_grounding,
}
