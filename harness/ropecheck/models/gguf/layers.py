"""A GGUF's layers: which slide, which rotate, and which have no attention."""

from ropecheck.core.errors import InputError
from ropecheck.core.scalings import require_range
from ropecheck.models.config.architectures import LayerRules
from ropecheck.models.config.layer_types import FULL, MAX_LAYERS
from ropecheck.models.document import LayerPlan
from ropecheck.models.gguf.families import Window
from ropecheck.models.gguf.keys import GgufKeys

# Enough to show every type, for a file that does not count its layers.
_SAMPLE_LAYERS = 24
_UNROTATED_PERIOD = 4
_EXAONE_WINDOWED_LAYERS = 64


def read_layout(gguf: GgufKeys, has_attention: list[bool] | None) -> LayerPlan:
    """`has_attention` is by layer, where the file's head counts tell."""
    stated = gguf.peek("block_count", int)
    require_range(gguf.label("block_count"), stated, 1, MAX_LAYERS)
    # The layers that predict further tokens come last, and the model runs without them.
    count = (stated or _SAMPLE_LAYERS) - (gguf.peek("nextn_predict_layers", int) or 0)
    require_range(f"{gguf.label('block_count')} less nextn_predict_layers", count, 1, MAX_LAYERS)
    if gguf.family.block == "last":
        types, order = _by_compression(gguf, count)
    else:
        types, order = _by_window(gguf, count, _attending(gguf, count, has_attention))
    return LayerPlan(types, tuple(order) if stated else ())


_Types = dict[str, LayerRules | None]


def _flags(gguf: GgufKeys, key: str, count: int) -> list[bool] | None:
    values = gguf.take(key, list[bool | int] | bool | int)
    if values is None:
        return None
    if not isinstance(values, list):
        return [bool(values)] * count
    if len(values) < count:
        raise InputError(f"{gguf.label(key)} has {len(values)} entries for {count} layers")
    return [bool(value) for value in values[:count]]


def _attending(gguf: GgufKeys, count: int, has_attention: list[bool] | None) -> list[bool]:
    if interval := gguf.family.attention_interval:
        if recurrent := _flags(gguf, "attention.recurrent_layers", count):
            return [not flag for flag in recurrent]
        interval = gguf.peek("full_attention_interval", int) or interval
        return [(index + 1) % interval == 0 for index in range(count)]
    if has_attention is None or len(has_attention) < count:
        return [True] * count
    return has_attention[:count]


def _by_compression(gguf: GgufKeys, count: int) -> tuple[_Types, list[str | None]]:
    """DeepSeek-V4: a layer that compresses its keys has a second theta, and the scaling."""
    key = "attention.compress_rope_freq_base"
    if key not in gguf.values:
        raise InputError(f"{gguf.label(key)} is missing")
    gguf.move(key, "compress_rope_theta")
    types: _Types = {
        "main": LayerRules(scaled=False),
        "compress": LayerRules(keys={"rope_theta": "compress_rope_theta"}),
    }
    compressing = _flags(gguf, "attention.compress_ratios", count) or []
    return types, ["compress" if flag else "main" for flag in compressing]


def _by_window(
    gguf: GgufKeys, count: int, attending: list[bool]
) -> tuple[_Types, list[str | None]]:
    window = gguf.family.window or Window()
    sliding = _sliding(gguf, window, count) if gguf.family.window else [False] * count
    rotating = _rotating(gguf, sliding)
    own_rules = _sliding_rules(gguf, window) if gguf.family.window else LayerRules()
    attention = [index for index in range(count) if attending[index]]
    rotating_slides = {sliding[index] for index in attention if rotating[index]}
    all_rotate = all(rotating[index] for index in attention)

    if rotating_slides == {True, False} and own_rules != LayerRules():
        types: _Types = {window.name: own_rules, FULL: LayerRules()}
        names = [window.name if slides else FULL for slides in sliding]
        if not all_rotate:
            types["nope"] = None
    else:
        rules = own_rules if rotating_slides == {True} else LayerRules()
        only_sliding_rotate = all(rotating[index] == sliding[index] for index in attention)
        name, other = (window.name, FULL) if only_sliding_rotate else ("rope", "nope")
        types = {name: rules} if rotating_slides else {}
        names = [name] * count
        if not all_rotate:
            types[other] = None
    return types, [names[i] if attending[i] and rotating[i] else None for i in range(count)]


def _sliding(gguf: GgufKeys, window: Window, count: int) -> list[bool]:
    size = gguf.peek("attention.sliding_window", int)
    is_windowed = bool(size) or "block_count" not in gguf.values
    if gguf.name == "exaone4" and count == _EXAONE_WINDOWED_LAYERS:
        is_windowed = True
    elif gguf.name == "exaone4" and size:
        gguf.warn_of_llama_cpp(
            "the full layers are taken not to rotate",
            f"rotates them unless there are {_EXAONE_WINDOWED_LAYERS} layers",
        )
    if (window.optional and not is_windowed) or (gguf.name == "llama4" and size == 0):
        return [False] * count
    key = "attention.sliding_window_pattern"
    if isinstance(gguf.values.get(key), list):
        return _flags(gguf, key, count) or []
    period = gguf.peek(key, int)
    if period is None and not window.period:
        raise InputError(f"{gguf.label(key)} is missing, so the sliding layers are not known")
    period = window.period if period is None else period
    if period <= 0:
        return [True] * count
    full = 0 if window.full_first else period - 1
    return [index % period != full for index in range(count)]


def _rotating(gguf: GgufKeys, sliding: list[bool]) -> list[bool]:
    count, rule = len(sliding), gguf.family.unrotated
    theirs = [True] * count
    if rule == "fourth" and (any(sliding) or gguf.name != "llama4"):
        theirs = [(index + 1) % _UNROTATED_PERIOD != 0 for index in range(count)]
    elif rule == "full" and (any(sliding) or not (gguf.family.window or Window()).optional):
        dense = gguf.peek("leading_dense_block_count", int) if gguf.name == "cohere2moe" else 0
        theirs = [slides or index < (dense or 0) for index, slides in enumerate(sliding)]
    stated = _flags(gguf, "attention.rope_pattern", count)
    if stated and stated != theirs and rule != "listed":
        gguf.warn_of_llama_cpp(
            f"{gguf.label('attention.rope_pattern')} is taken", "rotates other layers"
        )
    return stated or theirs


def _sliding_rules(gguf: GgufKeys, window: Window) -> LayerRules:
    """Give the sliding layers their own keys for whatever differs from the full layers."""
    keys = {}
    theta = gguf.take("rope.freq_base_swa", float)
    origin = gguf.label("rope.freq_base_swa") if theta else "llama.cpp's default"
    theta = theta or window.theta
    if theta and (theta != gguf.number("rope_theta", 10000) or window.theta):
        keys["rope_theta"] = "rope_local_base_freq"
        gguf.put(("rope_local_base_freq",), theta, origin)
    for name in ("head_dim", "rotary_dim", "qk_nope_head_dim"):
        if f"sliding_{name}" in gguf.root:
            keys[name] = f"sliding_{name}"
    return LayerRules(scaled=window.scaled, keys=keys)
