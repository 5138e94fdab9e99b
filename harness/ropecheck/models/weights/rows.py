"""`Matrix`: a stored tensor whose rows are read and decoded on demand."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError
from ropecheck.core.tensorfile import ReadBytes


class ReadRows(Protocol):
    def __call__(self, start: int, stop: int, columns: int | None = None) -> Array:
        """Those rows as float32. `columns` keeps only the first so many of each."""


class Matrix(NamedTuple):
    """A vector has one column. Unless `true_to_scale`, each block lacks a positive factor."""

    rows: int
    read: ReadRows
    true_to_scale: bool = True


def file_reader(path: Path) -> ReadBytes:
    def read(offset: int, size: int) -> bytes:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(size)

    return read


def byte_rows(read: ReadBytes, offset: int, row_bytes: int) -> Callable[[int, int], Array]:
    """A function from `start` and `stop` to those rows, as uint8 `[rows, row_bytes]`."""

    def rows(start: int, stop: int) -> Array:
        size = (stop - start) * row_bytes
        data = read(offset + start * row_bytes, size)
        if len(data) < size:
            raise InputError("a file of weights is cut short")
        return np.frombuffer(data, np.uint8).reshape(stop - start, row_bytes)

    return rows


def plain_matrix(
    read: ReadBytes, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Matrix:
    """Of floats. Those of 8 bits have their scales in another tensor, which is not read."""
    stored = byte_rows(read, offset, math.prod(shape[1:]) * dtype.itemsize)

    def rows(start: int, stop: int, columns: int | None = None) -> Array:
        return stored(start, stop).view(dtype)[:, :columns].astype(np.float32)

    return Matrix(shape[0], rows, true_to_scale=dtype.itemsize > 1)
