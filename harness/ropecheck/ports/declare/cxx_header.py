"""Reading one function's prototype from C++, by asking the compiler.

Templates turn each parameter's type into a number, and the numbers and the function's mangled name
are read back from the assembly. The text of the declaration only supplies names and defaults.
"""

import re
from contextlib import suppress
from pathlib import Path

from ropecheck.core.errors import InputError
from ropecheck.ports.declare.c_text import (
    declarations,
    function_text,
    parameter_name,
    split_by_origin,
)
from ropecheck.ports.declare.compiler import run_compiler
from ropecheck.ports.declare.prototype import NARROW_TYPE_NAMES, CParameter, Prototype
from ropecheck.ports.declare.signature import INPUTS, Argument, Signature

# A type's code is 1000 × (1 for a pointer, 2 for one to const) + 100 × its kind + its size.
_KINDS = (None, "other", "void", "bool", "char", "int", "uint", "float")
_PROBE = """
#include <type_traits>
namespace ropecheck_probe {
template <class T> constexpr int plain() {
    if constexpr (std::is_void_v<T>) return 200;
    else if constexpr (std::is_reference_v<T>) return 100;
    else if constexpr (std::is_enum_v<T>) return plain<std::underlying_type_t<T>>();
    else if constexpr (std::is_same_v<T, bool>) return 301;
    else if constexpr (std::is_same_v<T, char>) return 401;
    else if constexpr (std::is_integral_v<T>) return (std::is_signed_v<T> ? 500 : 600) + sizeof(T);
    else if constexpr (std::is_same_v<T, float>) return 704;
    else if constexpr (std::is_same_v<T, double>) return 708;
#ifdef __FLT16_MAX__
    else if constexpr (std::is_same_v<T, _Float16>) return 702;
#endif
    else return 100;
}
template <class T> constexpr int code() {
    using Target = std::remove_pointer_t<T>;
    int level = !std::is_pointer_v<T> ? 0 : std::is_const_v<Target> ? 2000 : 1000;
    return level + plain<std::remove_cv_t<Target>>();
}
template <int N> struct Codes { int values[N]; };
template <class R, class... A> constexpr Codes<sizeof...(A) + 2> codes(R (*)(A...)) {
    return {{sizeof...(A) + 1, code<R>(), code<A>()...}};
}
}
extern "C" {
auto ropecheck_codes = ropecheck_probe::codes(ropecheck_chosen);
auto ropecheck_symbol = ropecheck_chosen;
}
"""
# The classes that are known by their names.
_CLASSES = {
    **{name: dtype for dtype, names in NARROW_TYPE_NAMES.items() for name in names},
    "half": "float16",
    "ropecheck_spec": "ropecheck_spec",
}
_COMPLEX = re.compile(r"\bcomplex\s*<\s*float\s*>")
_CONSTANTS = {"true": True, "false": False, "nullptr": None, "__null": None}


class CxxFunction:
    """The function that a name means in a file. Of overloads, it is the one that fits `--args`."""

    def __init__(self, file: Path, name: str, signature: Signature | None) -> None:
        self._file, self._name = file, name
        text = split_by_origin(run_compiler("c++", file, ["-E"])).own
        plain, bracket, template_arguments = name.partition("<")
        short = plain.rpartition("::")[2]
        found = [
            (scope + short, function.parameters)
            for scope, declaration in declarations(text)
            if f"::{scope}{short}".endswith(f"::{plain}")
            and (function := function_text(declaration, short))
            and not function.before.endswith("::")
        ]
        names = sorted({qualified for qualified, _ in found})
        if not re.search(rf"\b{re.escape(short)}\b", text):
            raise InputError(f"it declares no function {name}")
        if len(names) > 1 and plain not in names:
            raise InputError(f"{name} may be {' or '.join(names)}; name one of them")
        qualified = names[0] if len(names) == 1 else plain
        self._expression = qualified + bracket + template_arguments
        overloads = [texts for each, texts in found if each == qualified]
        self._texts, self._float_at = _choose(overloads, signature)

    def selection(self) -> str:
        """C++ that defines `ropecheck_chosen`, a pointer to the function."""
        types = ["A..."] if self._texts is None else [f"A{n}" for n in range(len(self._texts))]
        if self._texts is not None and (at := self._float_at) is not None:
            types[at] = "const float *" if self._texts[at].startswith("const") else "float *"
        deduced = [f"class {each}" for each in types if "*" not in each]
        template = ", ".join(["class R", *deduced]).replace(" A...", "... A")
        return (
            f"template <{template}>\n"
            f"constexpr auto ropecheck_choose(R (*f)({', '.join(types)})) {{ return f; }}\n"
            f"constexpr auto ropecheck_chosen = ropecheck_choose(&{self._expression});\n"
        )

    def prototype(self) -> Prototype:
        flags = ["-S", "-O0", "-fno-lto", "-w", "-o", "-"]
        try:
            assembly = run_compiler("c++", self._file, flags, self.selection() + _PROBE)
        except InputError as error:
            if "ropecheck_choose" not in str(error):
                raise
            raise InputError(
                f"{self._name} is not one plain function. Give a template its arguments, as in "
                f"'{self._name}<float>', and wrap a method or an overload in a function"
            ) from error
        count, *numbers = map(int, _values_after("ropecheck_codes", assembly))
        result, *codes = numbers[:count]
        texts = self._texts or [""] * len(codes)
        parameters = [_parameter(*pair) for pair in zip(texts, codes, strict=True)]
        symbol = _values_after("ropecheck_symbol", assembly)[0]
        if re.search("^_ropecheck_symbol:", assembly, re.MULTILINE):
            symbol = symbol.removeprefix("_")  # macOS adds it to every name
        returned = _parameter("", result)
        kind = "pointer" if returned.is_pointer else returned.type
        return Prototype(self._name, symbol, parameters, kind)


def _choose(
    overloads: list[list[str]], signature: Signature | None
) -> tuple[list[str] | None, int | None]:
    """The parameters of the best overload, and the index of its `float *` if that sets it apart."""
    if len(overloads) < 2 or signature is None:
        return next(iter(overloads), None), None
    given = len(signature.arguments)
    fitting = [
        texts
        for texts in overloads
        if sum("=" not in text for text in texts) <= given <= len(texts)
    ]
    at = next(index for index, each in enumerate(signature.arguments) if {*INPUTS} & {*each.words})
    for texts in fitting:
        if re.fullmatch(r"(const )?float ?(\*[\w ]*|\w+ ?\[\w*\])", texts[at]):
            return texts, at
    return (fitting or overloads)[0], None


def _values_after(label: str, assembly: str) -> list[str]:
    """The operands of the data directives that follow a label."""
    data = r"[ \t]*\.(?:long|word|quad|xword)[ \t]+([\w$.]+).*\n"
    found = re.search(rf"^_?{label}:.*\n((?:{data})+)", assembly, re.MULTILINE)
    if found is None:
        raise InputError("the compiler's assembly cannot be read; use GCC or Clang as $CXX")
    return re.findall(data, found[1])


def _parameter(text: str, code: int) -> CParameter:
    level, kind, size = code // 1000, str(_KINDS[code // 100 % 10]), code % 100
    if kind in ("int", "uint", "float"):
        kind += str(8 * size)
    elif kind == "other" and text.count("*") == 1 and not {"<", "&"} & {*_COMPLEX.sub("", text)}:
        named = (_CLASSES[word] for word in re.findall(r"\w+", text)[:-1] if word in _CLASSES)
        kind = "complex64" if _COMPLEX.search(text) else next(named, kind)
    shown = text or kind + (" *" if level else "")
    return CParameter(shown, parameter_name(text), kind, level > 0, level == 2, _default(text))


def _default(text: str) -> Argument | None:
    value = text.partition("=")[2].strip()
    if value in _CONSTANTS:
        return Argument(None, (), _CONSTANTS[value])
    if re.fullmatch(r"-?(0|[1-9]\d*)[uUlL]*", value):
        return Argument(None, (), int(value.rstrip("uUlL")))
    with suppress(ValueError):
        if re.search(r"\d[.e]|\.\d", value):
            return Argument(None, (), float(value.rstrip("fF")))
    return None
