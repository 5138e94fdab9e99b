"""Small GGUF files, written byte by byte so that they can also be malformed."""

import struct

UINT32, FLOAT32, STRING, ARRAY = 4, 6, 8, 9
LLAMA = {"block_count": 2, "context_length": 512, "embedding_length": 64, "attention.head_count": 4}


def string(text):
    return struct.pack("<Q", len(text)) + text.encode()


def _value(value):
    """Bytes stand for themselves: a type and its payload."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return struct.pack("<I", STRING) + string(value)
    if isinstance(value, int):
        return struct.pack("<II", UINT32, value)
    return struct.pack("<If", FLOAT32, value)


def gguf(keys=None, tensors=None, family="llama", top_level=None):
    """`keys` are added to a tiny Llama's. `tensors` are numpy arrays, stored as float32."""
    metadata = {f"{family}.{key}": value for key, value in (LLAMA | (keys or {})).items()}
    metadata |= {"general.architecture": family} | (top_level or {})
    tensors = tensors or {}
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    header += b"".join(string(key) + _value(value) for key, value in metadata.items())
    data = b""
    for name, array in tensors.items():
        layout = f"<I{array.ndim}QIQ"
        header += string(name) + struct.pack(layout, array.ndim, *array.shape[::-1], 0, len(data))
        data += _padded(array.astype("<f4").tobytes())
    return _padded(header) + data


def _padded(data):
    return data + bytes(-len(data) % 32)
