"""`Archive`: a run's observations, kept in bounded memory for its advice and its diagnosis."""

import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Self

import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation, Tensors
from ropecheck.core.arrays import Array
from ropecheck.core.profile import Profile
from ropecheck.judge.verdict import reference_outputs

# Enough for a model's largest case.
_CACHE_BYTES = 192 << 20
# Smaller tensors are copied: one that is mapped from a file keeps a file descriptor open, and the
# cache has room for more of them than a process may have.
_COPIED_BYTES = 2 << 20


class _LazyTensors(Mapping[str, Array]):
    """Tensors that are loaded when they are looked at."""

    def __init__(self, names: Iterable[str], fetch: Callable[[], Tensors]) -> None:
        self._names, self._fetch = tuple(names), fetch

    def __getitem__(self, name: str) -> Array:
        return self._fetch()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Archive:
    """Keeps outputs in a temporary file, and builds inputs again when they are needed.

    The tensors that were read last stay in a cache. Nothing in that cache refers back to the
    archive, so its memory is freed at once, without waiting for the garbage collector.
    """

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._cache: dict[object, Tensors] = {}
        self._cached_bytes = 0
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        self._cache.clear()

    def keep(
        self, observation: Observation, load: Callable[[], Case], *, recomputable: bool
    ) -> Observation:
        """An equal observation that holds no tensor itself.

        Args:
            load: builds the observation's inputs again.
            recomputable: its outputs equal the installed reference's, so they need not be stored.
        """

        def load_inputs() -> Tensors:
            case = load()
            return {"q": case.q, "k": case.k}

        before = self._lazy(observation.before, load_inputs)
        inputs = replace(observation, before=before, after={}, other_ways={})
        if recomputable:
            after = self._lazy(observation.after, lambda: reference_outputs(inputs, self._profile))
        else:
            after = self._store(observation.after)
        other_ways = {way: self._store(each) for way, each in observation.other_ways.items()}
        return replace(inputs, after=after, other_ways=other_ways)

    def _store(self, tensors: Tensors) -> Tensors:
        stored = {}
        with self._lock:
            for name, tensor in tensors.items():
                stored[name] = (self._file.seek(0, 2), tensor.shape, tensor.dtype)
                self._file.write(tensor.reshape(-1).view(np.uint8).data)

        def read() -> Tensors:
            found = {}
            for name, (offset, shape, dtype) in stored.items():
                found[name] = np.empty(shape, dtype)
                self._file.seek(offset)
                self._file.readinto(found[name].reshape(-1).view(np.uint8).data)
            return found

        return self._lazy(tensors, read)

    def _lazy(self, names: Iterable[str], load: Callable[[], Tensors]) -> Tensors:
        key = object()

        def fetch() -> Tensors:
            with self._lock:
                return self._cache.get(key) or self._add_to_cache(key, load())

        return _LazyTensors(names, fetch)

    def _add_to_cache(self, key: object, tensors: Tensors) -> Tensors:
        if _size(tensors) < _COPIED_BYTES:
            tensors = {name: tensor.copy() for name, tensor in tensors.items()}
        self._cache[key] = tensors
        self._cached_bytes += _size(tensors)
        # The latest two are one observation's inputs and outputs, which are used together.
        while len(self._cache) > 2 and self._cached_bytes > _CACHE_BYTES:
            self._cached_bytes -= _size(self._cache.pop(next(iter(self._cache))))
        return tensors


def _size(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())
