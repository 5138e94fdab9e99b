"""Every change of one site in the port's source that a few general rules allow."""

import ast
import copy
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mutation import port
from ropecheck.results.case import Stage

_OPERATORS: dict[type[ast.AST], tuple[Any, ...]] = {
    ast.Add: (ast.Sub, ast.Mult),
    ast.Sub: (ast.Add,),
    ast.Mult: (ast.Div, ast.Add),
    ast.Div: (ast.Mult, ast.FloorDiv),
    ast.FloorDiv: (ast.Mult,),
    ast.Pow: (ast.Mult,),
    ast.Gt: (ast.GtE, ast.Lt),
    ast.Lt: (ast.LtE, ast.Gt),
    ast.LtE: (ast.Lt, ast.Gt),
    ast.Eq: (ast.NotEq,),
    ast.And: (ast.Or,),
}
# Names that are easily taken for each other.
_ALIKE = (
    ("cos", "sin"),
    ("floor", "ceil"),
    ("min", "max"),
    ("minimum", "maximum"),
    ("log", "log2"),
    ("low", "high"),
    ("slow", "plain"),
    ("first", "second"),
    ("x0", "x1"),
    ("q", "k"),
    ("rotary_dim", "head_dim"),
    ("pairing", "output_pairing"),
    ("seq_len", "max_position"),
    ("beta_fast", "beta_slow"),
    ("low_freq_factor", "high_freq_factor"),
    ("short_factor", "long_factor"),
    ("short_mscale", "long_mscale"),
    ("mscale", "mscale_all_dim"),
)
_OTHER_NAME = dict(_ALIKE) | {second: first for first, second in _ALIKE}
# Slips that are small enough to come near rounding.
_NUDGES = (1.01, 1.0001)


# In `rotate`, a site belongs to the value that its statement assigns.
_ASSIGNED: dict[str, Stage] = {
    "steps": "positions",
    "angles": "angles",
    "m": "magnitude",
    "(cos, sin)": "tables",
}

Rotate = Callable[..., Any]


class Mutant(NamedTuple):
    """`stage` is the step of the computation that was changed, and `load` compiles it."""

    name: str
    stage: Stage
    load: Callable[[], Rotate]


def _changed(node: ast.expr, **fields: object) -> ast.expr:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _replacements(node: ast.AST) -> Iterator[ast.expr]:
    match node:
        case ast.BinOp(left, op, right):
            yield from (_changed(node, op=other()) for other in _OPERATORS[type(op)])
            yield from (left, right)
        case ast.BoolOp(op, values):
            yield from (_changed(node, op=other()) for other in _OPERATORS[type(op)])
            yield from values
        case ast.Compare(ops=[op]):
            yield from (_changed(node, ops=[other()]) for other in _OPERATORS.get(type(op), ()))
            yield from (ast.Constant(True), ast.Constant(False))
        case ast.Constant(int(value) | float(value)):
            others = {value + 1, value - 1, *(value * nudge for nudge in _NUDGES)} - {value}
            yield from map(ast.Constant, sorted(others))
        case ast.Name(name, ast.Load()) if name in _OTHER_NAME:
            yield _changed(node, id=_OTHER_NAME[name])
        case ast.Attribute(attr=name) if name in _OTHER_NAME:
            yield _changed(node, attr=_OTHER_NAME[name])
        case ast.Call(args=[first, *_]):
            yield first


class _Replace(ast.NodeTransformer):
    def __init__(self, old: ast.AST, new: ast.expr) -> None:
        self._old, self._new = old, new

    def visit(self, node: ast.AST) -> ast.AST:
        return self._new if node is self._old else self.generic_visit(node)


def mutated_stage(function: ast.FunctionDef, site: ast.AST) -> Stage:
    """By the site's place in the source alone."""
    if function.name.endswith(("magnitude", "scale")):
        return "magnitude"
    if function.name == "members":
        return "wiring"
    if function.name not in ("turned", "rotate"):
        return "frequencies"
    statement = next(each for each in function.body if site in ast.walk(each))
    if not isinstance(statement, ast.Assign):
        return "tensors"
    if function.name == "rotate":
        return _ASSIGNED[ast.unparse(statement.targets[0])]
    is_formula = isinstance(statement.value, ast.BinOp) and site in ast.walk(statement.value)
    return "rotation" if is_formula else "wiring"


def mutants() -> Iterator[Mutant]:
    """Each is named by its function, its line and column, and the change."""
    module = ast.parse(Path(port.__file__).read_text(encoding="utf-8"))
    for function in module.body:
        if not isinstance(function, ast.FunctionDef):
            continue
        for index, node in enumerate(ast.walk(function)):
            for new in _replacements(node):
                assert isinstance(node, ast.expr)
                site = f"{function.name} {node.lineno}:{node.col_offset}"
                name = f"{site} {ast.unparse(node)} → {ast.unparse(new)}"
                yield Mutant(
                    name,
                    mutated_stage(function, node),
                    partial(_load, module, function, index, new),
                )


def _load(module: ast.Module, function: ast.FunctionDef, index: int, new: ast.expr) -> Rotate:
    """The port with `new` in place of the node that a walk of `function` meets at `index`."""
    mutated = copy.deepcopy(function)
    _Replace(list(ast.walk(mutated))[index], new).visit(mutated)
    ast.fix_missing_locations(mutated)
    body = [mutated if statement is function else statement for statement in module.body]
    names: dict[str, Any] = {}
    exec(compile(ast.Module(body, []), "<mutant>", "exec"), names)
    rotate: Rotate = names["rotate"]
    return rotate
