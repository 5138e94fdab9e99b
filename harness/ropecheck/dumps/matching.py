"""Which tensor after the rotation belongs to which one before it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError
from ropecheck.dumps.names import role_of, side_of, without_side


class Match(NamedTuple):
    name: str
    name_after: str
    before: Array
    after: Array

    @property
    def role(self) -> str:
        """Whether it is "q" or "k", which matters only where the two are treated differently."""
        return "q" if role_of(self.name) == "q" else "k"


def match_tensors(
    before: dict[str, Array], after: dict[str, Array]
) -> tuple[list[Match], list[str]]:
    """The matches, and the names that were left out as neither q nor k.

    Two lone tensors match whatever they are called. Others match by name, as `q` does `out_q`.
    """
    left_out: list[str] = []
    if len(before) > 1 or len(after) > 1:
        left_out = [name for name, tensor in (before | after).items() if _is_other(name, tensor)]
    inputs = _one_side([name for name in before if name not in left_out], min)
    outputs = _one_side([name for name in after if name not in left_out], max)
    if len(inputs) == len(outputs) == 1:
        return [Match(inputs[0], outputs[0], before[inputs[0]], after[outputs[0]])], left_out

    matches = []
    for name in inputs:
        alike = [other for other in outputs if without_side(other) == without_side(name)]
        if len(alike) > 1 and name in alike:
            alike = [name]
        if len(alike) != 1:
            raise InputError(_unmatched(name, "before", outputs))
        matches.append(Match(name, alike[0], before[name], after[alike[0]]))
    for name in outputs:
        if all(name != match.name_after for match in matches):
            raise InputError(_unmatched(name, "after", inputs))
    if not matches:
        raise InputError(f"there is no q or k among {', '.join(left_out)}")
    return matches, left_out


def _one_side(names: list[str], pick: Callable[[Iterable[int]], int]) -> list[str]:
    """A file may hold both sides. Of `q_in` and `q_out`, `min` picks one and `max` the other."""
    sides: dict[tuple[str, ...], list[int]] = {}
    for name in names:
        sides.setdefault(without_side(name), []).append(side_of(name))
    return [name for name in names if side_of(name) == pick(sides[without_side(name)])]


def _is_other(name: str, tensor: Array) -> bool:
    """16-bit integers may be the bits of floats. Other integers are no q or k, unless so named."""
    role = role_of(name)
    is_integer = tensor.dtype.kind in "biu" and (tensor.itemsize != 2 or tensor.ndim < 2)
    return role in ("v", "other") or (is_integer and (role is None or tensor.dtype.kind == "b"))


def _unmatched(name: str, side: str, others: list[str]) -> str:
    return (
        f"cannot tell which of {', '.join(others) or 'no tensors'} goes with {name} of --{side}; "
        "pick each as FILE:NAME"
    )
