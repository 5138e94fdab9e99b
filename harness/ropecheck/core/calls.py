"""The ways in which a port is called, and in which a call can fail."""

from typing import Literal

# How one case's inputs are passed to a port. The two rows of a batch differ in their values and,
# if the port's signature allows it, in their positions.
Way = Literal[
    "dense",
    "repeat",  # the dense call once more
    "split",  # each run of positions, cut into calls of many lengths
    "strided",
    "strided positions",
    "misaligned",  # q and k start one element past an aligned address
    "empty",  # no tokens at all
    "batch row 0",
    "batch row 1",
]

FailureKind = Literal[
    "raised",
    "crashed",
    "exited",
    "timeout",
    "shape",
    "dtype",
    "stray-write",
    "input-changed",
    "no-gradient",
    "missing",
    "stale",
]
_UNFINISHED: tuple[FailureKind, ...] = ("raised", "crashed", "exited", "timeout")
THE_PORT = "the port"


class PortFailure(Exception):
    """A call of the port gave no output that can be measured.

    Attributes:
        subject, deed: the two halves of a sentence, such as "the port" and "changed positions".
        way: the call that failed.
    """

    def __init__(
        self, kind: FailureKind, deed: str, subject: str = THE_PORT, way: Way = "dense"
    ) -> None:
        super().__init__(kind, deed, subject, way)
        self.kind, self.deed, self.subject, self.way = kind, deed, subject, way

    def __str__(self) -> str:
        return self.told_of(THE_PORT)

    def told_of(self, culprit: str) -> str:
        """The sentence, for code that is called as a port is, such as "the reference"."""
        where = "" if self.way == "dense" else f"in the {self.way} call: "
        return f"{where}{culprit if self.subject == THE_PORT else self.subject} {self.deed}"

    def during(self, way: Way) -> "PortFailure":
        return PortFailure(self.kind, self.deed, self.subject, way)

    @property
    def completed(self) -> bool:
        """Whether the call returned, as opposed to raising, crashing or timing out."""
        return self.kind not in _UNFINISHED
