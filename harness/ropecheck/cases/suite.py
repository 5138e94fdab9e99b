"""Suites: TOML files that describe cases. docs/reference/cases.md lists their keys."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, get_args

import msgspec

from ropecheck.cases.inputs import InputKind
from ropecheck.cases.operation import drawn_norm
from ropecheck.cases.recipe import Recipe, Span
from ropecheck.core.arrays import DType
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming, read_toml
from ropecheck.core.scalings import Formula, Scaling
from ropecheck.core.spec import Norm, NormOrder, Operation, Pairing, RopeSpec

MAX_CASES = 10_000
_SPEC_KEYS = set(RopeSpec.__struct_fields__) - {"config", "layer_index"}
_RECIPE_KEYS = set(Recipe.__struct_fields__) - {"spec"}
# A list for one of these gives a case for each value, which is added to the name.
_VARIED = ("pairing", "dtype", "inputs")
_WORDS = {
    "pairing": get_args(Pairing),
    "output_pairing": get_args(Pairing),
    "op": get_args(Operation),
    "norm": get_args(NormOrder),
    "order": get_args(NormOrder),
    "dtype": get_args(DType),
    "inputs": get_args(InputKind),
    "formula": get_args(Formula),
    "type": tuple(kind.__struct_config__.tag for kind in get_args(Scaling)),
}


class _Suite(msgspec.Struct, forbid_unknown_fields=True):
    case: list[dict[str, Any]] = []
    defaults: dict[str, Any] = {}


def read_suite(path: Path) -> list[Recipe]:
    document = read_toml(path)
    with naming(path):
        suite = msgspec.convert(document, _Suite)
        if not suite.case:
            raise InputError("it has no [[case]] table")
        with naming("[defaults]"):
            _require_known(suite.defaults)
        recipes: dict[str, Recipe] = {}
        for number, table in enumerate(suite.case, 1):
            with naming(f"case {table.get('name', number)!r}"):
                _require_known(table)
                for keys in _variants(_with_words(suite.defaults | table)):
                    recipe = _recipe(keys)
                    # On a case-insensitive file system, two such names would be one file.
                    if recipes.setdefault(recipe.name.casefold(), recipe) is not recipe:
                        raise InputError(f"the name {recipe.name!r} is used twice")
            if len(recipes) > MAX_CASES:
                raise InputError(f"more than the limit of {MAX_CASES:,} cases")
        return list(recipes.values())


def _require_known(table: dict[str, Any]) -> None:
    known = _SPEC_KEYS | _RECIPE_KEYS
    for key in table.keys() - known:
        raise InputError(f"unknown key {key!r}; the keys are {', '.join(sorted(known))}")


def _with_words(table: dict[str, Any]) -> dict[str, Any]:
    """`table` with each keyword value, such as a pairing, checked and put in lower case."""

    def word(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return _with_words(value)
        if key not in _WORDS:
            return value
        if isinstance(value, list):
            return [word(key, item) for item in value]
        if (typed := str(value).strip().lower()) not in _WORDS[key]:
            raise InputError(f"{key} must be one of {', '.join(_WORDS[key])}, got {value!r}")
        return typed

    return {key: word(key, value) for key, value in table.items()}


def _variants(keys: dict[str, Any]) -> Iterator[dict[str, Any]]:
    name = keys.get("name")
    if not isinstance(name, str):
        raise InputError("it needs a name")
    varied = [key for key in _VARIED if isinstance(keys.get(key), list)]
    for key in varied:
        if not keys[key]:
            raise InputError(f"{key} is an empty list")
    for values in product(*(keys[key] for key in varied)):
        chosen = dict(zip(varied, values, strict=True))
        yield keys | chosen | {"name": "-".join([name, *map(str, values)])}


def _recipe(keys: dict[str, Any]) -> Recipe:
    name = keys["name"]
    visible = name.replace("\u200c", "").replace("\u200d", "")  # joiners belong to words and emoji
    if not 0 < len(name.encode()) <= 200 or name[0] == "." or not visible.isprintable():
        raise InputError("a name has 1 to 200 bytes, no control character and no leading dot")
    if set(name) & set("/\\"):
        raise InputError("a name becomes a file's name, so it can have no slash")
    fields = {key: value for key, value in keys.items() if key in _SPEC_KEYS}
    if "head_dim" in fields:
        fields.setdefault("rotary_dim", fields["head_dim"])
    norm = fields.pop("norm", None)
    spec = msgspec.convert(fields, RopeSpec, strict=False)
    if norm is not None:
        spec = spec.replace(norm=_norm(norm, spec.head_dim))
    rest = {key: value for key, value in keys.items() if key in _RECIPE_KEYS}
    recipe = msgspec.convert(rest | {"spec": spec}, Recipe, strict=False)
    return _anchored(recipe)


def _norm(stated: object, head_dim: int) -> Norm:
    """A norm from its order alone, or from a table. Missing weights and eps get drawn values."""
    table = stated if isinstance(stated, dict) else {"order": stated}
    if "order" not in table:
        raise InputError("a norm needs an order: before or after")
    chosen = msgspec.structs.asdict(drawn_norm("before", head_dim))
    with naming("norm"):
        return msgspec.convert(chosen | table, Norm, strict=False)


def _anchored(recipe: Recipe) -> Recipe:
    """The recipe with its spec's anchor, if it has one, as the largest position."""
    last = recipe.spec.anchor
    if last is None:
        return recipe
    highest = max(item.stop - 1 if isinstance(item, Span) else item for item in recipe.positions)
    if highest > last:
        raise InputError(f"position {highest} is not below seq_len, {last + 1}")
    if last in recipe.positions:
        return recipe
    fields = msgspec.structs.asdict(recipe)
    fields["positions"] += (last,)
    return Recipe(**fields)
