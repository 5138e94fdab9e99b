"""Keeping one cell's memory for the next.

glibc hands each large array back to the kernel when it is freed. Faulting the same pages in again
for every model takes about as long as checking them.
"""

import os
import platform
from typing import Any

import cffi

_KEPT_BYTES = 1 << 30
# The numbers of mallopt's parameters in malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """For this process and its workers, for good. So it is for the command, and not the library."""
    if platform.libc_ver()[0] != "glibc":
        return
    os.environ.setdefault("MALLOC_MMAP_MAX_", "0")
    os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(_KEPT_BYTES))
    ffi = cffi.FFI()
    ffi.cdef("int mallopt(int, int);")
    libc: Any = ffi.dlopen(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
    # A thread's own arena cannot hold an array of 64 MiB.
    libc.mallopt(_M_ARENA_MAX, 1)
