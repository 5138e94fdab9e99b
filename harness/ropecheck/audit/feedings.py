"""The ways in which an audit feeds sequences to an engine, as a server does."""

from collections.abc import Iterator
from typing import NamedTuple

from ropecheck.audit.engine import Loaded
from ropecheck.audit.plan import is_dynamic, switch_length
from ropecheck.audit.schedule import Schedule
from ropecheck.models import Model

# Just past 512, the largest usual size of a tile and llama.cpp's micro-batch.
_PREFILL, _DECODED = 520, 8
_LONG_CHUNK = 512
# Decoding starts this many tokens before a window's end, and goes on for `_DECODED` after it.
_BEFORE_BOUNDARY = 4
# To cross a later boundary would take too long a prefill, unless `--max-tokens` asks for it.
LONGEST_SEQUENCE = 8192 + _DECODED

_DECODING_FIX = "Give a new token the number of tokens before it as its position."
_CACHE_FIX = "Keep each cached key as it was written."


class Feeding(NamedTuple):
    """One check of a sequence: some of its tokens, as they were written or as the cache has them.

    Attributes:
        label: starts the names of its results.
        phrase: its name within a sentence.
        fix: what to do if the positions are wrong.
        indices: the tokens that are judged.
        in_cache: they are read from the cache, once the whole sequence has been fed.
        is_optional: a right engine may lack this way of feeding.
        long_length: the sequence's length, if that is past the one at which the rotation changes.
    """

    label: str
    phrase: str
    fix: str
    schedule: Schedule
    indices: range
    in_cache: bool = False
    is_optional: bool = False
    long_length: int | None = None


def _optional(label: str, phrase: str, fix: str, schedule: Schedule) -> Feeding:
    everything, in_cache = range(schedule.tokens), bool(schedule.dropped)
    return Feeding(label, phrase, fix, schedule, everything, in_cache, is_optional=True)


_PACKED = _optional(
    "packed sequences",
    "packed sequences",
    "Use the position ids that come with a packed batch: each sequence starts again at 0.",
    Schedule(prompt=43, chunk=43, packed=(17, 5, 21)),
)
_WITH_A_CACHE = (
    _optional(
        "chunked prefill",
        "a chunked prefill",
        "Start each chunk where the one before it ended.",
        Schedule(prompt=80, chunk=32),
    ),
    _optional(
        "left-padded batch",
        "a left-padded batch",
        "Give each row its own positions, and count no padding in them.",
        Schedule(prompt=12, chunk=19, decoded=2, padding=7),
    ),
    _optional(
        "prefix reuse",
        "a prompt that reuses a cached prefix",
        "After cutting a cache back, continue from the length that it then has.",
        Schedule(prompt=32, chunk=32, decoded=2, dropped=range(19, 32), resumed=11),
    ),
    _optional(
        "context shift",
        "a shifted context",
        "Turn each key that moves by the distance that it moves, with its layer's frequencies.",
        Schedule(prompt=96, chunk=96, decoded=2, dropped=range(4, 33)),
    ),
)
OPTIONAL_FEEDINGS = (_PACKED, *_WITH_A_CACHE)


def plan_feedings(model: Model, loaded: Loaded, end: int, most_tokens: int) -> list[Feeding]:
    """The feedings that stay below position `end`. Those of one schedule are next to each other.

    The main prefill is shortened to `most_tokens`. Any other feeding may be longer than that.
    """
    switch = switch_length(model)
    if switch is not None and model.length == "configured":
        # The context is then configured once, and no sequence is longer than that.
        lengths = (spec.seq_len for spec in model.specs if spec.depends_on_length)
        end, switch = min(end, *(length or end for length in lengths)), None
    short_end = end if switch is None else min(end, switch - 1)
    optional = OPTIONAL_FEEDINGS if loaded.has_cache else (_PACKED,)
    boundaries = {*loaded.windows, *filter(None, [switch])} if loaded.has_cache else set()
    return [
        *_prefill_and_decoding(min(short_end, most_tokens), loaded.has_cache),
        *(each for each in optional if each.schedule.tokens + each.schedule.padding <= short_end),
        *(
            feeding
            for boundary in sorted(boundaries)
            if _BEFORE_BOUNDARY < boundary <= end - _DECODED
            for feeding in _across(boundary, switch, is_dynamic(model))
        ),
    ]


def _prefill_and_decoding(room: int, has_cache: bool) -> Iterator[Feeding]:
    decoded = min(_DECODED, room // 2) if has_cache else 0
    prompt = min(_PREFILL, room - decoded)
    if prompt < 2:
        return
    schedule = Schedule(prompt, prompt, decoded)
    fix = "Number a prompt's tokens from 0, and turn each by its own position."
    yield Feeding("prefill", "a prefill", fix, schedule, range(prompt))
    if decoded:
        whole = range(schedule.tokens)
        yield Feeding("decoding", "decoding", _DECODING_FIX, schedule, whole[prompt:])
        yield Feeding("cache after decoding", "the cache", _CACHE_FIX, schedule, whole, True)


def _across(boundary: int, switch: int | None, is_dynamic: bool) -> Iterator[Feeding]:
    """A chunked prefill up to the end of a window or to the switch, and decoding across it."""
    prompt = boundary - _BEFORE_BOUNDARY
    schedule = Schedule(prompt, _LONG_CHUNK, _BEFORE_BOUNDARY + _DECODED)
    label, whole = f"decoding past {boundary}", range(schedule.tokens)
    phrase = f"a sequence that grows past {boundary:,} tokens"
    if switch is None or schedule.tokens < switch:
        yield Feeding(label, phrase, _DECODING_FIX, schedule, whole)
        yield Feeding(f"cache past {boundary}", "the cache", _CACHE_FIX, schedule, whole, True)
    elif schedule.tokens > switch:
        # Engines differ in what they do with the keys from before the switch, so only later ones
        # count. Under dynamic NTK each token has its own length, so only the last one does.
        later = whole[-1:] if is_dynamic else whole[switch:]
        yield Feeding(label, phrase, _DECODING_FIX, schedule, later, long_length=schedule.tokens)
