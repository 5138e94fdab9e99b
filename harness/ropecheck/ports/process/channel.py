"""Messages between ropecheck and a worker, which take turns.

A pipe moves 64 KB at a time, too slowly for a sweep. So a message goes through a file that both
have mapped, and the pipe only carries the sizes of its parts.
"""

import mmap
import os
import pickle
import select
from itertools import accumulate
from typing import Any

import numpy as np

_KEPT_BYTES = 16 << 20
_ALIGNMENT = 64
_LINE_BYTES = 4096


def _starts(sizes: list[int]) -> list[int]:
    """Where each part begins, and where the last one ends."""
    return list(accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0))


class Channel:
    """Owns the two pipe ends, but not the file."""

    def __init__(self, incoming: int, outgoing: int, file: int) -> None:
        self._incoming = os.fdopen(incoming, "rb", buffering=0)
        self._outgoing = os.fdopen(outgoing, "wb", buffering=0)
        self._file = file
        self._mapped = memoryview(b"")
        # Once glibc has freed a block of this size, it keeps smaller ones for reuse. Otherwise it
        # would hand each call's arrays back to the kernel, and fault their pages in anew.
        np.empty(_KEPT_BYTES, np.uint8)

    def send(self, message: object) -> None:
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
        parts = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
        sizes = [len(part) for part in parts]
        for start, part in zip(_starts(sizes), parts, strict=False):
            if start + len(part) <= len(self._mapped):
                self._mapped[start : start + len(part)] = part
                continue
            # On a full disk a write returns an error, but a store to the mapping raises SIGBUS.
            while part:
                written = os.pwrite(self._file, part, start)
                part, start = part[written:], start + written
        self._outgoing.write(" ".join(map(str, sizes)).encode() + b"\n")

    def tick(self) -> None:
        """Reset the timeout of the other side's `receive`."""
        self._outgoing.write(b" ")

    def receive(self, timeout: float | None = None, *, borrow: bool = False) -> Any:
        """Raises `TimeoutError`, or `EOFError` when the other side has gone.

        With `borrow` the message's arrays are not copied, and last only until the next `send`.
        """
        sizes = [int(size) for size in self._line(timeout).split()]
        if os.fstat(self._file).st_size != len(self._mapped):
            self._mapped = memoryview(mmap.mmap(self._file, 0))
        spans = zip(_starts(sizes), sizes, strict=False)
        pickled, *parts = (self._mapped[start : start + size] for start, size in spans)
        return pickle.loads(pickled, buffers=parts if borrow else [np.array(p).data for p in parts])

    def _line(self, timeout: float | None) -> bytes:
        ready = select.poll()
        ready.register(self._incoming, select.POLLIN)
        line = b""
        while not line.endswith(b"\n"):
            if not ready.poll(None if timeout is None else timeout * 1000):
                raise TimeoutError
            more = self._incoming.read(_LINE_BYTES)
            if not more:
                raise EOFError
            line = (line + more).lstrip(b" ")
        return line

    def close(self) -> None:
        self._incoming.close()
        self._outgoing.close()
        self._mapped = memoryview(b"")
