"""Finding declarations in preprocessed C or C++, without parsing the rest of it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# The preprocessor's mark of where the lines below it come from. Flag 3 is a system header's.
_LINE_MARK = re.compile(r'^# \d+ ".*"((?: \d)*)$')
_LITERAL = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+'""")
_ATTRIBUTE = re.compile(
    r"\[\[.*?\]\]|\b__attribute__\s*\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)"
)
_SCOPE = re.compile(r'extern\s*""|(?:inline\s+)?namespace\b\s*([\w:]*)')
_TYPE_HEAD = re.compile(r"(typedef|struct|union|enum)\b[^()]*")
_TYPE_KEYWORDS = {"void", "bool", "char", "short", "int", "long", "float", "double", "_Complex"}
_QUALIFIERS = {"const", "volatile", "struct", "enum", "union", "__restrict", "__restrict__"}


class Preprocessed(NamedTuple):
    """The text from the user's own files and from system headers, with no literal or attribute."""

    own: str
    system: str


class Declaration(NamedTuple):
    """`scope` is the enclosing C++ namespaces, as a prefix such as `engine::ops::`."""

    scope: str
    text: str


class FunctionText(NamedTuple):
    """A function's declaration in parts. `before` holds the result type."""

    before: str
    parameters: list[str]


def split_by_origin(output: str) -> Preprocessed:
    own: list[str] = []
    system: list[str] = []
    is_own = True
    for line in output.splitlines():
        if mark := _LINE_MARK.match(line):
            flags = mark[1].split()
            # GCC also marks a system macro, such as bool, in the middle of the user's own file.
            is_own = "3" not in flags if {"1", "2"} & {*flags} else is_own
        elif not line.lstrip().startswith("#"):
            (own if is_own else system).append(_LITERAL.sub('""', line))
    return Preprocessed(*(_ATTRIBUTE.sub(" ", " ".join(lines)) for lines in (own, system)))


def declarations(text: str) -> Iterator[Declaration]:
    """The statements at file or namespace level. A function's definition loses its body."""
    scopes: list[str] = []
    start, depth, function = 0, 0, None
    for mark in re.finditer(r"[;{}]", text):
        if depth:
            depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
            if depth == 0 and function is not None:
                yield Declaration("".join(scopes), function)
                start, function = mark.end(), None
            continue
        head = text[start : mark.start()].strip()
        if mark[0] == ";":
            yield Declaration("".join(scopes), head)
        elif mark[0] == "}":
            scopes = scopes[:-1]
        elif scope := _SCOPE.fullmatch(head):
            scopes.append(f"{scope[1]}::" if scope[1] else "")
        else:
            # After a constructor's `: a{1}`, its other members and its body have no head.
            is_body = head[:1] in ("", ",") or (")" in head and head.count("(") == head.count(")"))
            depth, function = 1, head if is_body and not _TYPE_HEAD.fullmatch(head) else None
            continue
        start = mark.end()


def function_text(declaration: str, name: str) -> FunctionText | None:
    """None unless this declares the function `name`."""
    found = re.search(rf"\b{re.escape(name)}\s*\(", declaration)
    if found is None or declaration.startswith("typedef"):
        return None
    before = declaration[: found.start()]
    if re.search(r"[({]|=[^>]*$", before):
        return None  # it is called here
    parameters, depth, start = [], 0, found.end()
    for mark in re.compile(r"[][(){}<>,]").finditer(declaration, start):
        if depth == 0 and mark[0] in ",)":
            parameters.append(" ".join(declaration[start : mark.start()].split()))
            start = mark.end()
            if mark[0] == ")":
                return FunctionText(before, [] if parameters in ([""], ["void"]) else parameters)
        elif mark[0] != "," and not _is_operator(mark, declaration[start : mark.start()]):
            depth += 1 if mark[0] in "([{<" else -1
    return None


def _is_operator(mark: re.Match[str], parameter: str) -> bool:
    """Whether a `<` or `>` is arithmetic in a default value or an array's length."""
    return mark[0] in "<>" and ("=" in parameter or "[" in parameter)


def parameter_name(text: str) -> str | None:
    declarator = re.sub(r"\[.*|=.*", "", text).strip()
    words = [word for word in re.findall(r"[\w:]+", declarator) if word not in _QUALIFIERS]
    if len(words) < 2 or words[-1] in _TYPE_KEYWORDS or not declarator.endswith(words[-1]):
        return None
    return str(words[-1])
