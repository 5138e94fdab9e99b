"""Which tensor after the rotation belongs to which one before it."""

import re
from typing import NamedTuple

from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError

# The words of a name that only say on which side of the rotation a tensor lies.
_SIDES = {
    *("before", "pre", "in", "input"),
    *("after", "post", "out", "output", "rot", "rotated", "rope", "roped", "embed"),
}
# Tensors that are often saved beside q and k, and that no rotation changes.
_BYSTANDERS = {"v", "value", "values", "cos", "sin", "freq", "freqs", "positions", "position"}
_QUERIES = {"q", "xq", "qcur", "query", "queries"}


class Match(NamedTuple):
    name: str
    before: Array
    after: Array

    @property
    def role(self) -> str:
        """Whether it is "q" or "k", which matters only where the two are treated differently."""
        return "q" if _QUERIES & set(_words(self.name)) else "k"


def _words(name: str) -> tuple[str, ...]:
    return tuple(word for word in re.findall(r"[a-z]+|\d+", name.lower()) if word not in _SIDES)


def match_tensors(
    before: dict[str, Array], after: dict[str, Array]
) -> tuple[list[Match], list[str]]:
    """The matches, and the names that were passed over as no q or k.

    Two lone tensors match whatever they are called. Others match by name, as `q` does `out_q`.
    """
    passed_over: list[str] = []
    if len(before) > 1 or len(after) > 1:
        passed_over = [name for name, tensor in (before | after).items() if _is_other(name, tensor)]
        before, after = (
            {name: tensor for name, tensor in side.items() if name not in passed_over}
            for side in (before, after)
        )
    if len(before) == len(after) == 1:
        ((name, given),), (got,) = before.items(), after.values()
        return [Match(name, given, got)], passed_over

    matches = []
    for name, given in before.items():
        # Where a name stands beside its `out_` form, it is a copy of the input.
        alike = [other for other in after if _words(other) == _words(name)]
        alike = [other for other in alike if other != name] or alike
        if len(alike) != 1:
            raise InputError(_unmatched(name, "before", after))
        matches.append(Match(name, given, after[alike[0]]))
    known = {_words(name) for name in before}
    for name in after:
        if _words(name) not in known:
            raise InputError(_unmatched(name, "after", before))
    if not matches:
        raise InputError(f"there is no q or k among {', '.join(passed_over)}")
    return matches, passed_over


def _is_other(name: str, tensor: Array) -> bool:
    words = set(_words(name))
    return tensor.dtype.kind in "biu" or "expected" in words or bool(_BYSTANDERS & words)


def _unmatched(name: str, side: str, others: dict[str, Array]) -> str:
    return (
        f"cannot tell which of {', '.join(others) or 'no tensors'} goes with {name} of --{side}; "
        "pick each as FILE:NAME"
    )
