"""What the name of a dumped tensor says: what it holds, and on which side of the rotation."""

import re
from typing import Literal

Role = Literal["q", "k", "v", "other"]

_BEFORE = {"before", "pre", "in", "input"}
_AFTER = {"after", "post", "out", "output", "rot", "rotated", "rope", "roped", "embed"}
_QUERIES = {"q", "xq", "qcur", "query", "queries"}
_KEYS = {"k", "xk", "kcur", "key", "keys"}
_VALUES = {"v", "xv", "vcur", "value", "values"}
# These are often saved beside q and k, and no rotation changes them.
_OTHERS = {"cos", "sin", "freq", "freqs", "positions", "position", "pos", "mask"}
# A cache's name mentions both keys and values. In transformers' tuples, 0 and 1 tell them apart.
_CACHE = re.compile(r"keys?_values?(?:\.\d+\.([01])$)?")


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", name.lower())


def role_of(name: str) -> Role | None:
    """None if the name does not say. A word for q or k outweighs the others, as in `k_v2`."""
    cache = _CACHE.search(name.lower())
    if cache and cache[1]:
        return "k" if cache[1] == "0" else "v"
    words = set(_words(_CACHE.sub("", name.lower())))
    roles: dict[Role, set[str]] = {"q": _QUERIES, "k": _KEYS, "v": _VALUES, "other": _OTHERS}
    if "expected" in words:
        return "other"
    if re.search(r"[a-z].*[^a-z]v\d+$", name.lower()):
        words.discard("v")  # a version, as in `rope_out_v2`
    return next((role for role, own in roles.items() if own & words), None)


def side_of(name: str) -> int:
    """−1 for a name that says "before", 1 for one that says "after", and 0 for any other."""
    words = set(_words(name))
    return -1 if words & _BEFORE else 1 if words & _AFTER else 0


def without_side(name: str) -> tuple[str, ...]:
    """The words that a tensor's names before and after the rotation have in common."""
    return tuple(word for word in _words(name) if word not in _BEFORE | _AFTER)


def numbers_in(name: str) -> tuple[int, ...]:
    return tuple(int(word) for word in _words(name) if word.isdecimal())
