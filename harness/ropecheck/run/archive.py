"""`Archive`: a run's observations, kept in bounded memory for its advice and its diagnosis."""

import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Self

import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation, Tensors
from ropecheck.core.arrays import Array
from ropecheck.core.profile import Profile
from ropecheck.judge.verdict import reference_outputs

# Enough for a model's largest case.
_RECENT_BYTES = 192 << 20
# A tensor that is mapped from a file holds a descriptor, and too many small ones would fit.
_COPIED_BYTES = 2 << 20


class _Fetched(Mapping[str, Array]):
    """Tensors that are fetched when they are looked at."""

    def __init__(self, names: tuple[str, ...], fetch: Callable[[], Tensors]) -> None:
        self._names, self._fetch = names, fetch

    def __getitem__(self, name: str) -> Array:
        return self._fetch()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Archive:
    """Inputs can be loaded again, and outputs go to a file. The latest few also stay in memory."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._recent: dict[Callable[[], Tensors], Tensors] = {}
        self._recent_bytes = 0
        self._turn = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def keep(
        self, observation: Observation, load: Callable[[], Case], *, recomputable: bool
    ) -> Observation:
        """An equal observation that holds no tensor itself.

        `recomputable` says that its outputs are the installed reference's, and need no room.
        """

        def load_inputs() -> Tensors:
            case = load()
            return {"q": case.q, "k": case.k}

        inputs = replace(
            observation,
            before=self._remember(observation.before, load_inputs),
            after={},
            other_ways={},
        )
        if recomputable:
            after = self._remember(
                observation.after, lambda: reference_outputs(inputs, self._profile)
            )
        else:
            after = self._store(observation.after)
        other_ways = {way: self._store(each) for way, each in observation.other_ways.items()}
        return replace(inputs, after=after, other_ways=other_ways)

    def _store(self, tensors: Tensors) -> Tensors:
        places = {}
        with self._turn:
            for name, tensor in tensors.items():
                places[name] = (self._file.seek(0, 2), tensor.shape, tensor.dtype)
                self._file.write(tensor.reshape(-1).view(np.uint8).data)

        def read() -> Tensors:
            found = {}
            for name, (offset, shape, dtype) in places.items():
                found[name] = np.empty(shape, dtype)
                self._file.seek(offset)
                self._file.readinto(found[name].reshape(-1).view(np.uint8).data)
            return found

        return self._remember(tensors, read)

    def _remember(self, tensors: Tensors, reload: Callable[[], Tensors]) -> Tensors:
        def fetch() -> Tensors:
            with self._turn:
                return self._recent.get(reload) or self._add_recent(reload, reload())

        with self._turn:
            self._add_recent(reload, tensors)
        return _Fetched(tuple(tensors), fetch)

    def _add_recent(self, key: Callable[[], Tensors], tensors: Tensors) -> Tensors:
        if _size(tensors) < _COPIED_BYTES:
            tensors = {name: tensor.copy() for name, tensor in tensors.items()}
        self._recent[key] = tensors
        self._recent_bytes += _size(tensors)
        # The latest two are one observation's inputs and outputs, which are used together.
        while len(self._recent) > 2 and self._recent_bytes > _RECENT_BYTES:
            self._recent_bytes -= _size(self._recent.pop(next(iter(self._recent))))
        return tensors


def _size(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())
