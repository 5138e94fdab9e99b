"""A GGUF's layers: which slide, which rotate, and which have no attention."""

from ropecheck.core.errors import InputError
from ropecheck.core.scalings import require_range
from ropecheck.models.config.architectures import LayerRules
from ropecheck.models.config.document import Layout
from ropecheck.models.config.layer_types import FULL, MAX_LAYERS
from ropecheck.models.gguf.families import Window
from ropecheck.models.gguf.keys import Translation

# Enough to show every type, for a file that does not count its layers.
_SAMPLE_LAYERS = 24
_UNROTATED_PERIOD = 4
_EXAONE_WINDOWED_LAYERS = 64


def read_layout(work: Translation, has_attention: list[bool] | None) -> Layout:
    """`has_attention` is by layer, where the file's head counts tell."""
    stated = work.peek("block_count", int)
    require_range(work.label("block_count"), stated, 1, MAX_LAYERS)
    # The layers that predict further tokens come last, and the model runs without them.
    count = (stated or _SAMPLE_LAYERS) - (work.peek("nextn_predict_layers", int) or 0)
    require_range(f"{work.label('block_count')} less nextn_predict_layers", count, 1, MAX_LAYERS)
    if work.family.block == "last":
        types, order = _by_compression(work, count)
    else:
        types, order = _by_window(work, count, _attending(work, count, has_attention))
    return Layout(types, tuple(order) if stated else ())


_Types = dict[str, LayerRules | None]


def _flags(work: Translation, key: str, count: int) -> list[bool] | None:
    values = work.take(key, list[bool | int] | bool | int)
    if values is None:
        return None
    if not isinstance(values, list):
        return [bool(values)] * count
    if len(values) < count:
        raise InputError(f"{work.label(key)} has {len(values)} entries for {count} layers")
    return [bool(value) for value in values[:count]]


def _attending(work: Translation, count: int, has_attention: list[bool] | None) -> list[bool]:
    if interval := work.family.attention_interval:
        if recurrent := _flags(work, "attention.recurrent_layers", count):
            return [not flag for flag in recurrent]
        interval = work.peek("full_attention_interval", int) or interval
        return [(index + 1) % interval == 0 for index in range(count)]
    if has_attention is None or len(has_attention) < count:
        return [True] * count
    return has_attention[:count]


def _by_compression(work: Translation, count: int) -> tuple[_Types, list[str | None]]:
    """DeepSeek-V4: a layer that compresses its keys has a second theta, and the scaling."""
    key = "attention.compress_rope_freq_base"
    if key not in work.left:
        raise InputError(f"{work.label(key)} is missing")
    work.move(key, "compress_rope_theta")
    types: _Types = {
        "main": LayerRules(scaled=False),
        "compress": LayerRules(keys={"rope_theta": "compress_rope_theta"}),
    }
    compressing = _flags(work, "attention.compress_ratios", count) or []
    return types, ["compress" if flag else "main" for flag in compressing]


def _by_window(
    work: Translation, count: int, attending: list[bool]
) -> tuple[_Types, list[str | None]]:
    window = work.family.window or Window()
    sliding = _sliding(work, window, count) if work.family.window else [False] * count
    rotating = _rotating(work, sliding)
    own_rules = _sliding_rules(work, window) if work.family.window else LayerRules()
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


def _sliding(work: Translation, window: Window, count: int) -> list[bool]:
    size = work.peek("attention.sliding_window", int)
    is_windowed = bool(size) or "block_count" not in work.left
    if work.name == "exaone4" and count == _EXAONE_WINDOWED_LAYERS:
        is_windowed = True
    elif work.name == "exaone4" and size:
        work.warn_of_llama_cpp(
            "the full layers are taken not to rotate",
            f"rotates them unless there are {_EXAONE_WINDOWED_LAYERS} layers",
        )
    if (window.optional and not is_windowed) or (work.name == "llama4" and size == 0):
        return [False] * count
    key = "attention.sliding_window_pattern"
    if isinstance(work.left.get(key), list):
        return _flags(work, key, count) or []
    period = work.peek(key, int)
    if period is None and not window.period:
        raise InputError(f"{work.label(key)} is missing, so the sliding layers are not known")
    period = window.period if period is None else period
    if period <= 0:
        return [True] * count
    full = 0 if window.full_first else period - 1
    return [index % period != full for index in range(count)]


def _rotating(work: Translation, sliding: list[bool]) -> list[bool]:
    count, rule = len(sliding), work.family.unrotated
    theirs = [True] * count
    if rule == "fourth" and (any(sliding) or work.name != "llama4"):
        theirs = [(index + 1) % _UNROTATED_PERIOD != 0 for index in range(count)]
    elif rule == "full" and (any(sliding) or not (work.family.window or Window()).optional):
        dense = work.peek("leading_dense_block_count", int) if work.name == "cohere2moe" else 0
        theirs = [slides or index < (dense or 0) for index, slides in enumerate(sliding)]
    stated = _flags(work, "attention.rope_pattern", count)
    if stated and stated != theirs and rule != "listed":
        work.warn_of_llama_cpp(
            f"{work.label('attention.rope_pattern')} is taken", "rotates other layers"
        )
    return stated or theirs


def _sliding_rules(work: Translation, window: Window) -> LayerRules:
    """Keys of their own, for whatever the sliding layers do not share with the full ones."""
    keys = {}
    theta = work.take("rope.freq_base_swa", float)
    origin = work.label("rope.freq_base_swa") if theta else "llama.cpp's default"
    theta = theta or window.theta
    if theta and (theta != work.number("rope_theta", 10000) or window.theta):
        keys["rope_theta"] = "rope_local_base_freq"
        work.put(("rope_local_base_freq",), theta, origin)
    for name in ("head_dim", "rotary_dim", "qk_nope_head_dim"):
        if f"sliding_{name}" in work.root:
            keys[name] = f"sliding_{name}"
    return LayerRules(scaled=window.scaled, keys=keys)
