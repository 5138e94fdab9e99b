"""A Python function from token ids to logits. It is called in this process."""

from collections.abc import Callable
from typing import Any

from ropecheck.canary.design import Canary
from ropecheck.canary.engines.protocol import NoAnswer, last_row
from ropecheck.core.arrays import Array, Floats
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.core.port_target import port_name
from ropecheck.ports.call.frameworks import to_numpy
from ropecheck.ports.load.python_import import load_function


class LogitFunction:
    gives_all_logits, generates, is_ollama = True, False, False

    def __init__(self, canary: Canary, engine: str | Callable[[Array], Any]) -> None:
        self._canary, self.name = canary, port_name(engine)
        if isinstance(engine, str):
            location, _, name = engine.rpartition(":")
            if not location:
                raise InputError(f"with --canary, --engine is file.py:function, not {engine}")
            with naming(location):
                engine = load_function(location, name)
        self._function = engine

    def logits(self, tokens: Array) -> list[Floats]:
        try:
            returned = self._function(tokens.copy())
        except (Exception, SystemExit) as error:
            reason = f"it raised {type(error).__name__}: {' '.join(str(error).split())[:300]}"
            is_index = isinstance(error, IndexError)
            raise NoAnswer(reason, "out of range" if is_index else "refused") from error
        logits = to_numpy(returned)
        if logits is None:
            raise InputError(
                f"it returned a {type(returned).__name__}; expected an array of logits"
            )
        return [last_row(self._canary, logits, len(tokens))]
