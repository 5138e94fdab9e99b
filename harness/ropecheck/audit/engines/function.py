"""A user's function, for any other engine: positions in, each layer's cached keys out."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ropecheck.audit.engine import EngineRequest, Loaded
from ropecheck.audit.reading import Attended, Reading
from ropecheck.audit.schedule import Schedule, SequenceReading
from ropecheck.core.arrays import FORMATS, Array
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.core.files import naming
from ropecheck.core.port_target import port_name
from ropecheck.ports.call.frameworks import to_numpy
from ropecheck.ports.load.python_port import load_function


def open_engine(request: EngineRequest) -> "Function":
    if callable(request.engine):
        return Function(port_name(request.engine), request.engine)
    location, _, name = request.engine.rpartition(":")
    with naming(f"engine {request.engine}"):
        return Function(request.engine, load_function(location, name))


class Function:
    def __init__(self, name: str, function: Callable[[Array], Any]) -> None:
        self._function = function
        self.loaded = Loaded(name, token=None, takes_sequences=False)

    def alone(self, positions: Array, length: int | None) -> Reading:
        layers = self._function(positions.copy())
        if not isinstance(layers, Iterable) or isinstance(layers, str | dict):
            raise InputError(
                f"the function returned a {type(layers).__name__}; expected a list with an array "
                "or None for each layer"
            )
        return {
            index: Attended(_keys(index, keys, len(positions)))
            for index, keys in enumerate(layers)
            if keys is not None
        }

    def sequence(self, schedule: Schedule, length: int | None) -> SequenceReading:
        raise Unsupported("a function is given its positions")

    def close(self) -> None:
        pass


def _keys(layer: int, returned: Any, tokens: int) -> Array:
    keys = to_numpy(returned)
    if keys is None:
        raise InputError(f"layer {layer} is a {type(returned).__name__}; expected an array or None")
    if keys.ndim != 3 or len(keys) != tokens or not keys.size:
        raise InputError(
            f"layer {layer}'s keys have the shape {list(keys.shape)}; "
            f"expected [{tokens}, kv_heads, head_dim] for {tokens} positions"
        )
    if keys.dtype.name in FORMATS:
        return keys.copy()
    if keys.dtype != np.float64 and not keys.dtype.name.startswith("float8"):
        raise InputError(f"layer {layer}'s keys are {keys.dtype}; expected floating-point numbers")
    return keys.astype(np.float32)
