"""A canary's tokenizer, in the two forms that converters read: tokenizer.json and SentencePiece."""

import json
import struct
from typing import Any

from ropecheck.canary.vocabulary import BOS, BYTES, EOS, PLAIN, SPECIAL, UNKNOWN, Vocabulary

# From sentencepiece_model.proto.
_NORMAL, _UNKNOWN, _CONTROL, _BYTE = 1, 2, 3, 6
_BPE = 2


def tokenizer_files(vocabulary: Vocabulary) -> dict[str, bytes]:
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "unk_token": SPECIAL[UNKNOWN],
        "bos_token": SPECIAL[BOS],
        "eos_token": SPECIAL[EOS],
        "add_bos_token": False,
        "add_eos_token": False,
        "add_prefix_space": False,
        "clean_up_tokenization_spaces": False,
    }
    return {
        "tokenizer.json": json.dumps(_tokenizer_json(vocabulary.spellings)).encode(),
        "tokenizer_config.json": json.dumps(settings, indent=2).encode(),
        "tokenizer.model": _sentencepiece_model(vocabulary.spellings),
    }


def _tokenizer_json(spellings: list[str]) -> dict[str, Any]:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": token, "content": text, "special": True, **flags}
            for token, text in enumerate(SPECIAL)
        ],
        "normalizer": None,
        "pre_tokenizer": None,
        "post_processor": None,
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
        "model": {
            "type": "BPE",
            "unk_token": SPECIAL[UNKNOWN],
            "byte_fallback": True,
            "vocab": {text: token for token, text in enumerate(spellings)},
            "merges": [f"{name[:-1]} {name[-1]}" for name in spellings[len(PLAIN) :]],
        },
    }


def _sentencepiece_model(spellings: list[str]) -> bytes:
    """A `ModelProto`. It is a flat list, which does not merit a dependency on protobuf."""
    pieces = b""
    for token, text in enumerate(spellings):
        kind = _BYTE if text in BYTES else _CONTROL if text in SPECIAL else _NORMAL
        score = b"\x15" + struct.pack("<f", -token)
        piece = (
            _nested(1, text.encode()) + score + _number(3, _UNKNOWN if token == UNKNOWN else kind)
        )
        pieces += _nested(1, piece)
    model_type, byte_fallback, no_space_prefix = _number(3, _BPE), _number(35, 1), _number(3, 0)
    normalizer = _nested(1, b"identity") + no_space_prefix
    return pieces + _nested(2, model_type + byte_fallback) + _nested(3, normalizer)


def _nested(field: int, content: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(content)) + content


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value)


def _varint(value: int) -> bytes:
    low, high = value & 0x7F, value >> 7
    return bytes([low | 0x80]) + _varint(high) if high else bytes([low])
