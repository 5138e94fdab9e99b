"""The small changes that each make one mutant of a Python file."""

import ast
import copy
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

_SWAPPED: list[tuple[type[ast.AST], type[ast.AST]]] = [
    *[(ast.Add, ast.Sub), (ast.Mult, ast.Div), (ast.LShift, ast.RShift)],
    *[(ast.And, ast.Or), (ast.BitAnd, ast.BitOr), (ast.Lt, ast.LtE), (ast.Gt, ast.GtE)],
    *[(ast.Eq, ast.NotEq), (ast.Is, ast.IsNot), (ast.In, ast.NotIn)],
]
_OPERATORS = dict(_SWAPPED) | {second: first for first, second in _SWAPPED}
_OPERATORS |= {ast.FloorDiv: ast.Div, ast.Mod: ast.Mult, ast.Pow: ast.Mult}
_OPPOSITES = [
    *[("min", "max"), ("minimum", "maximum"), ("argmin", "argmax"), ("any", "all")],
    *[("floor", "ceil"), ("cos", "sin"), ("real", "imag")],
    *[("short_mscale", "long_mscale"), ("short_factor", "long_factor")],
]
_NAMES = dict(_OPPOSITES) | {second: first for first, second in _OPPOSITES}
# No result depends on a type hint, or on the size of a cache.
_SKIPPED_FIELDS = ("annotation", "returns", "decorator_list")
_LONGEST_QUOTE = 60


class Edit(NamedTuple):
    """`new` in place of `old`, a child of `parent`. `name` has no line number, and so lasts.

    `lines` are those of which a test must reach one. There are none outside a function.
    """

    name: str
    parent: ast.AST
    old: ast.expr | ast.stmt
    new: ast.AST
    lines: range

    def apply(self) -> None:
        for field, value in ast.iter_fields(self.parent):
            if value is self.old:
                setattr(self.parent, field, self.new)
            elif isinstance(value, list):
                value[:] = [self.new if each is self.old else each for each in value]


def edits(tree: ast.Module) -> Iterator[Edit]:
    seen: Counter[str] = Counter()
    for edit in _edits_below(tree, "", range(0)):
        seen[edit.name] += 1
        count = seen[edit.name]
        yield edit if count == 1 else edit._replace(name=f"{edit.name} ({count})")


def _edits_below(parent: ast.AST, scope: str, lines: range) -> Iterator[Edit]:
    for field, value in ast.iter_fields(parent):
        for node in value if isinstance(value, list) else [value]:
            if field in _SKIPPED_FIELDS or not isinstance(node, ast.AST) or _is_strict(node):
                continue
            own_scope, own_lines = _place(node, parent, scope, lines)
            if isinstance(node, ast.expr | ast.stmt):
                for change, new in _changes(node, parent, field):
                    yield Edit(f"{own_scope}: {change}", parent, node, new, own_lines)
            yield from _edits_below(node, own_scope, own_lines)


def _place(node: ast.AST, parent: ast.AST, scope: str, lines: range) -> tuple[str, range]:
    """The name of the function or constant that holds `node`, and its statement's lines."""
    if not isinstance(node, ast.stmt):
        return scope, lines
    if isinstance(node, ast.FunctionDef):
        scope = node.name
    if isinstance(node, ast.FunctionDef) or not isinstance(parent, ast.Module | ast.ClassDef):
        return scope, range(node.lineno, (node.end_lineno or node.lineno) + 1)
    return ast.unparse(node).split()[0].rstrip(":,"), range(0)


def _changes(node: ast.AST, parent: ast.AST, field: str) -> Iterator[tuple[str, ast.AST]]:
    """What may stand for `node`, each with its description."""
    # A name or a number is hard to find alone, so it is quoted with what holds it.
    is_leaf = isinstance(node, ast.Constant | ast.Name) and not isinstance(parent, ast.If)
    where = _quoted(parent if is_leaf else node)
    if field == "test":
        for truth in (True, False):
            yield f"{truth} for {_quoted(node)}", ast.Constant(truth)
    match node:
        case ast.BinOp(op=op) | ast.AugAssign(op=op) | ast.BoolOp(op=op) if type(op) in _OPERATORS:
            other = _OPERATORS[type(op)]
            yield f"{other.__name__} in {where}", _with(node, op=other())
        case ast.Compare(ops=ops):
            for at, comparison in enumerate(ops):
                other = _OPERATORS[type(comparison)]
                changed = [*ops[:at], other(), *ops[at + 1 :]]
                yield f"{other.__name__} in {where}", _with(node, ops=changed)
        case ast.UnaryOp(op=unary, operand=operand):
            yield f"no {type(unary).__name__} in {where}", operand
        case ast.Constant(value=bool(truth)):
            yield f"{not truth} in {where}", ast.Constant(not truth)
        case ast.Constant(value=int() | float() | complex() as number):
            yield f"{number + 1} for {number} in {where}", ast.Constant(number + 1)
        case ast.Name(id=name, ctx=ast.Load()) if name in _NAMES:
            yield f"{_NAMES[name]} in {where}", _with(node, id=_NAMES[name])
        case ast.Attribute(attr=name) if name in _NAMES:
            yield f"{_NAMES[name]} in {where}", _with(node, attr=_NAMES[name])
        case ast.Call(func=ast.Name(id="abs") | ast.Attribute(attr="abs"), args=[argument]):
            yield f"no abs in {where}", argument
        case ast.Call(keywords=keywords):
            for dropped in keywords:
                kept = [each for each in keywords if each is not dropped]
                if not _is_strict(dropped):
                    yield f"no {dropped.arg}= in {where}", _with(node, keywords=kept)


def _is_strict(node: ast.AST) -> bool:
    """zip's `strict`, which the linter asks for, only ever catches another mistake."""
    return isinstance(node, ast.keyword) and node.arg == "strict"


def _with(node: ast.AST, **fields: object) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _quoted(node: ast.AST) -> str:
    return " ".join(ast.unparse(node).split())[:_LONGEST_QUOTE].rstrip()
