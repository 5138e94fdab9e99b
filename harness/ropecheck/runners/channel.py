"""Messages between ropecheck and a worker, which take turns.

A pipe moves 64 KB at a time, too slowly for a sweep. So a message goes through a file that both
have open, and the pipe only carries the sizes of its parts.
"""

import os
import pickle
import select
from typing import Any

import numpy as np

_KEPT_BYTES = 16 << 20


class Channel:
    """Owns the two pipe ends, but not the file."""

    def __init__(self, incoming: int, outgoing: int, file: int) -> None:
        self._incoming = os.fdopen(incoming, "rb")
        self._outgoing = os.fdopen(outgoing, "wb", buffering=0)
        self._file = file
        # Once glibc has freed a block of this size, it keeps smaller ones for reuse. Otherwise it
        # would hand each call's arrays back to the kernel, and fault their pages in anew.
        np.empty(_KEPT_BYTES, np.uint8)

    def send(self, message: object) -> None:
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
        parts = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
        offset = 0
        for part in parts:
            while part:
                written = os.pwrite(self._file, part, offset)
                part, offset = part[written:], offset + written
        self._outgoing.write(" ".join(str(len(part)) for part in parts).encode() + b"\n")

    def receive(self, timeout: float | None = None) -> Any:
        """Raises `TimeoutError`, or `EOFError` when the other side has gone."""
        ready = select.poll()
        ready.register(self._incoming, select.POLLIN)
        if not ready.poll(None if timeout is None else timeout * 1000):
            raise TimeoutError
        sizes = self._incoming.readline().split()
        if not sizes:
            raise EOFError
        parts = [np.empty(int(size), np.uint8).data for size in sizes]
        if os.preadv(self._file, parts, 0) != sum(map(len, parts)):
            raise EOFError
        return pickle.loads(parts[0], buffers=parts[1:])

    def close(self) -> None:
        self._incoming.close()
        self._outgoing.close()
