"""A port's outputs, kept on disk until the run knows whether it must give advice."""

import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from ropecheck.arrays import Array
from ropecheck.cases.case import Case
from ropecheck.measure.advice import Witness
from ropecheck.measure.trial import Trial
from ropecheck.profile import Profile
from ropecheck.reference import Plan


class Witnesses:
    def __init__(self, stack: ExitStack, profile: Profile) -> None:
        self._file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._profile = profile
        self._turn = threading.Lock()

    def keep(self, load: Callable[[], Case], trial: Trial, *, recomputable: bool) -> Witness:
        """`recomputable` says that the outputs are the installed reference's, and need no room."""
        stored = None if recomputable else [self._store(array) for array in trial.got]
        takes_tables = trial.tables is not None

        def witness() -> Trial:
            case = load()
            plan = Plan(case.spec, self._profile, case.dtype)
            expected = plan.rotate(case.q, case.k, case.positions)
            got = expected if stored is None else (stored[0](), stored[1]())
            return Trial(case, got, expected, plan.tables(case.positions) if takes_tables else None)

        return witness

    def _store(self, array: Array) -> Callable[[], Array]:
        with self._turn:
            offset = self._file.seek(0, 2)
            self._file.write(array.reshape(-1).view(np.uint8).data)
        size, dtype, shape = array.nbytes, array.dtype, array.shape

        def fetch() -> Array:
            with self._turn:
                self._file.seek(offset)
                return np.frombuffer(self._file.read(size), dtype).reshape(shape)

        return fetch
