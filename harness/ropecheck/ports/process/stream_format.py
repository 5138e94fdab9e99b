"""The requests and replies of a streaming command: a line of text, then raw arrays.

Any language can read this with its standard library alone. Few have 16-bit floats, so q and k
always travel as float32, which holds every such value exactly.
docs/reference/ports.md describes it.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import numpy as np

from ropecheck.core.arrays import Array, bits
from ropecheck.core.calls import PortFailure, Way
from ropecheck.core.errors import Unsupported
from ropecheck.core.spec import RopeSpec
from ropecheck.ports.protocol import Call, Output

_MAX_LINE_BYTES = 4096
_QUOTED_BYTES = 40


def encode_request(call: Call) -> bytes:
    data = (x.astype(np.float32, copy=False) for x in (call.q, call.k))
    arrays = [array.tobytes() for array in (call.positions, *data, *(call.tables or ()))]
    sizes = {
        "bytes": sum(map(len, arrays)),
        "tokens": len(call.q),
        "q_heads": call.q.shape[1],
        "kv_heads": call.k.shape[1],
        "dtype": call.q.dtype.name,
        "positions": call.positions.dtype.name,
        "tables": True if call.tables else None,
    }
    line = " ".join([*_words(sizes), _spec_words(call.spec)])
    return b"".join([f"{line}\n".encode(), *arrays])


@lru_cache(maxsize=8)
def _spec_words(spec: RopeSpec) -> str:
    return " ".join(_words(spec.spelled_out()))


def _words(fields: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """`key=value` for each field that is set. A nested field is `outer.inner=value`."""
    for key, value in fields.items():
        if isinstance(value, Mapping):
            yield from _words(value, f"{prefix}{key}.")
        elif value is not None:
            items = value if isinstance(value, tuple) else (value,)
            yield f"{prefix}{key}={','.join(map(_text, items))}"


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else quote(str(value), safe="+")


def decode_reply(received: bytearray, call: Call, way: Way) -> Output | None:
    """The output, or None if more bytes are due. Raises `Unsupported` or `PortFailure`."""
    end = received.find(b"\n", 0, _MAX_LINE_BYTES)
    if end < 0 and len(received) < _MAX_LINE_BYTES:
        return None
    line = bytes(received[: max(end, 0)]).decode(errors="replace")
    status, _, reason = line.strip().partition(" ")
    if status == "unsupported":
        raise Unsupported(reason)
    if status != "ok":
        start = bytes(received[:_QUOTED_BYTES])
        raise PortFailure("missing", f"replied {start!r}; expected a line `ok` or `unsupported`")
    size, due = len(received) - end - 1, 4 * (call.q.size + call.k.size)
    if size < due:
        return None
    if size > due:
        raise PortFailure("shape", f"replied with more than the {due:,} bytes of q and k")
    q, k = np.split(np.frombuffer(received[end + 1 :], np.float32), [call.q.size])
    return Output(way, _narrowed("q", q, call.q), _narrowed("k", k, call.k))


def _narrowed(name: str, values: Array, given: Array) -> Array:
    """`values` in the shape and type of `given`. Rounding them here would hide the port's own."""
    values = values.reshape(given.shape)
    if given.dtype == np.float32:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = values.astype(given.dtype)
    if not np.array_equal(narrow.astype(np.float32), values, equal_nan=True):
        deed = f"came back with values that {given.dtype} cannot hold; round them, or decline"
        raise PortFailure("dtype", deed, name)
    # A NaN that was passed through keeps its bits, which the conversion need not do.
    return np.where(bits(values) == bits(given.astype(np.float32)), given, narrow)
