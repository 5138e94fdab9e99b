"""`ReadOptions`: the user's choices about how a model is read."""

from collections.abc import Sequence
from dataclasses import dataclass

from ropecheck.core.scalings import MAX_LENGTH, require_range
from ropecheck.core.spec import Pairing


@dataclass(frozen=True)
class ReadOptions:
    """The fields are `load_model`'s arguments."""

    overrides: Sequence[str] = ()
    pairing: Pairing | None = None
    layer_type: str | None = None
    seq_len: int | None = None

    def __post_init__(self) -> None:
        require_range("seq_len", self.seq_len, 1, MAX_LENGTH)
