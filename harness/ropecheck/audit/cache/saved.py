"""`SavedCache`: the keys of a saved cache, whatever file they came from."""

from collections.abc import Callable
from typing import NamedTuple

from ropecheck.core.arrays import Array

# From the indices of some tokens to their rows, as floats `[tokens, heads, width]`.
ReadRows = Callable[[Array], Array]


class SavedLayer(NamedTuple):
    """One layer. Its rows are read only when they are needed.

    Attributes:
        positions: of its tokens, in the order of its rows. A sliding layer holds only the last.
        stored_as: the format of quantised keys, where the file states it.
        states_type: whether the file says how its keys were stored, so that none is guessed.
        hadamard_sizes: the Hadamard matrices that the keys may have been multiplied by; 0 for none.
    """

    positions: Array
    read_keys: ReadRows
    read_values: ReadRows | None = None
    stored_as: str | None = None
    hadamard_sizes: tuple[int, ...] = (0,)
    states_type: bool = False


class SavedCache(NamedTuple):
    """
    Attributes:
        kind: what the file is, such as "llama-server slot".
        layers: by the model's index of each.
        token_ids: by position, where the file holds them.
        is_llama_cpp: its pairing is the one that llama.cpp has for the architecture.
    """

    kind: str
    layers: dict[int, SavedLayer]
    token_ids: Array | None = None
    is_llama_cpp: bool = False
