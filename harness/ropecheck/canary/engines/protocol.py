"""What an audit needs of anything that runs a canary."""

from typing import Literal, Protocol

import numpy as np

from ropecheck.canary.design import Canary
from ropecheck.canary.vocabulary import FILLER
from ropecheck.core.arrays import Array, Floats
from ropecheck.core.errors import InputError


class NoAnswer(Exception):
    """A prompt gave no logits.

    Attributes:
        kind: after `refused` or `out of range`, shorter prompts may still work. The second is an
            index past the end of a table. After `lost`, the engine is not asked again.
    """

    def __init__(self, reason: str, kind: Literal["refused", "out of range", "lost"]) -> None:
        super().__init__(reason)
        self.kind = kind


class LogitSource(Protocol):
    """
    Attributes:
        gives_all_logits: if not, it gives the top ten, and is sent the narrow queries.
        is_ollama: it takes some settings from the number of layers, which a canary changes.
        generates: it keeps a cache, and also gives the logits after one decoded token.
    """

    name: str
    gives_all_logits: bool
    generates: bool
    is_ollama: bool

    def logits(self, tokens: Array) -> list[Floats]:
        """`[vocabulary]` for each step, measured from a plain token's. Those not given are 0."""


def last_row(canary: Canary, logits: Array, tokens: int) -> Floats:
    """From the logits of a prompt's last token or of all, with or without a batch of one."""
    size = canary.vocabulary.size
    rows = logits[0] if logits.ndim == 3 and len(logits) == 1 else np.atleast_2d(logits)
    if rows.ndim != 2 or len(rows) not in (1, tokens):
        raise InputError(
            f"the logits of {tokens:,} tokens have the shape {list(logits.shape)}; "
            f"expected [{size}] or [{tokens}, {size}]"
        )
    if np.issubdtype(rows.dtype, np.integer) or rows.dtype.kind in "bcOSU":
        raise InputError(f"the logits are {rows.dtype}; expected floating-point numbers")
    # Some engines pad the vocabulary.
    if not size <= rows.shape[1] <= size + 256:
        raise InputError(
            f"there are {rows.shape[1]:,} logits for a token, and the canary has {size:,}: "
            "the engine has another model loaded"
        )
    row = rows[-1, :size].astype(np.float64)
    with np.errstate(invalid="ignore"):
        return np.asarray(row - row[FILLER])
