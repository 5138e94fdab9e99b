"""Refuses a config that leaves part of its rotation to code that ropecheck does not know.

A default is taken only where the code that reads the file is known to take it. For anything else,
one message lists what is missing and the flags that settle it.
"""

import re
from collections.abc import Iterator, Sequence

from ropecheck.core.errors import InputError
from ropecheck.models.config.conventions import Conventions
from ropecheck.models.config.layer_keys import SPELLINGS, LayerKeys
from ropecheck.models.config.layer_types import (
    ROTATING_LAYERS,
    WITHOUT_ROTATION,
    listed_types,
    rotation_mask,
)
from ropecheck.models.config.text_config import ROPE_TABLES, TextConfig

# Keys that show that a model's layers are not all alike, so that some may not rotate.
_MIXED_LAYERS = re.compile(
    r"sliding_window$|window_pattern|attention_chunk|hybrid|alibi|layers_block_type|block_types"
    r"|(attn|attention)_(every|interval|idxs|type_list|layers|layer_(?!norm))|nope_layer|use_nope"
)
# A config with no model_type and no other keys was written by hand, for ropecheck.
_HAND_WRITTEN_KEYS = {
    *SPELLINGS,
    *(name for names in SPELLINGS.values() for name in names),
    *ROPE_TABLES,
    *("head_dim", "rotary_dim", "qk_nope_head_dim", "qk_rope_head_dim", "rope_exponents"),
    *("original_max_position_embeddings", "layer_types", "no_rope_layers", "_name_or_path"),
}


def is_hand_written(config: TextConfig) -> bool:
    return not config.architecture.name and config.stated.keys() <= _HAND_WRITTEN_KEYS


def require_known_rotation(views: Sequence[LayerKeys], conventions: Conventions) -> None:
    """`views` are the layer types that are taken to rotate."""
    config = views[0].config
    architecture = config.architecture
    missing = dict(item for keys in views for item in _missing_settings(keys, conventions))
    if not missing:
        return
    if config.own_code and architecture.in_transformers:
        reason = f"the model runs its own code ({config.own_code}), whose defaults are not known"
    elif architecture.pairing:
        reason = f"no default is known for {architecture.name}"
    elif architecture.name:
        reason = f"{architecture.name} is not a known architecture"
    else:
        reason = "the config has no model_type"
    message = (
        f"{reason}, and the file does not state {_listed(list(missing))}. "
        f"Look in the model's code, and pass {_listed(list(missing.values()))}"
    )
    if len(missing) > 1 and not architecture.pairing and not config.document.layer_plan:
        message += "; or, if it rotates as a known model does, --set model_type=llama or the like"
    raise InputError(message)


def _missing_settings(keys: LayerKeys, conventions: Conventions) -> Iterator[tuple[str, str]]:
    """What is not known, and the flag that settles it."""
    config = keys.config
    is_unknown = not config.architecture.pairing
    if is_unknown and not (conventions.pairing or keys.candidates("rope_interleave")[0]):
        yield "the pairing", "--pairing half (or interleaved)"
    if not _has_theta(keys):
        yield "theta", "--set rope_theta=N"
    if is_hand_written(config):
        return
    # llama.cpp rotates the whole head of any architecture whose file does not say otherwise.
    if is_unknown and not config.document.layer_plan and not _states_block(keys):
        yield "how much of a head rotates", "--set partial_rotary_factor=1 (or less)"
    if not keys.size("max_position_embeddings"):
        yield "the context length", "--set max_position_embeddings=N"
    if is_unknown and (key := _sign_of_mixed_layers(keys)):
        yield (
            f"which layers rotate (it has {key})",
            f"--set {ROTATING_LAYERS}=all (or a layer type, or --set no_rope_layers=[1,1,0,…] "
            "with 0 for each layer that does not rotate)",
        )


def _has_theta(keys: LayerKeys) -> bool:
    config = keys.config
    read, ignored = keys.candidates("rope_theta")
    if read or "layer_theta" in keys.rules.keys or config.find("attn_config", "rope_theta"):
        return True
    if config.own_code and not config.architecture.own_code_has_defaults:
        # A key that transformers ignores is compared with the default when theta is read.
        return bool(ignored)
    return keys.default("rope_theta") is not None


def _states_block(keys: LayerKeys) -> bool:
    widths = (keys.candidates(name)[0] for name in ("partial_rotary_factor", "rotary_dim"))
    return any(widths) or keys.size("qk_rope_head_dim") is not None


def _sign_of_mixed_layers(keys: LayerKeys) -> str | None:
    config = keys.config
    if config.find(ROTATING_LAYERS) or rotation_mask(config) or keys.own_table:
        return None
    if types := set(listed_types(config)):
        return "layer_types" if len(types - set(WITHOUT_ROTATION)) > 1 else None
    for name, value in config.values.items():
        is_off = name == "sliding_window" and config.values.get("use_sliding_window") is False
        if value and not is_off and _MIXED_LAYERS.search(name):
            return name
    return None


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
