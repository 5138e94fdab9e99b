"""`Prototype`: the C types of a function's parameters, from a header or from typed `--args`."""

from typing import NamedTuple

from ropecheck.core.errors import InputError
from ropecheck.ports.declare.signature import ARRAYS, Argument, Signature

INDEX_TYPES = ("int32", "uint32", "int64", "uint64")
INTEGER_TYPES = ("int8", "uint8", "int16", "uint16", *INDEX_TYPES)
REAL_TYPES = ("float32", "float64")
# What compilers and GPU toolkits call the 16-bit floats.
NARROW_TYPE_NAMES = {
    "float16": ("_Float16", "__fp16", "__half"),
    "bfloat16": ("__bf16", "__nv_bfloat16"),
}
# The words that can only be a pointer to one type, and so need none in `--args`.
_IMPLIED_TYPES = {"spec": "ropecheck_spec", "config": "char"}


class CParameter(NamedTuple):
    """One parameter.

    Attributes:
        text: as it was written, for messages.
        type: numpy's name for its type, or for the type that it points to; else its name in C.
        default: what C++ passes if the argument is left out, where that is a plain constant.
    """

    text: str
    name: str | None
    type: str
    is_pointer: bool
    is_const: bool = False
    default: Argument | None = None


class Prototype(NamedTuple):
    """`symbol` is the function's name in a library, which C++ mangles."""

    name: str
    symbol: str
    parameters: list[CParameter]
    result: str

    def pointer_type(self) -> str:
        """The C type of a pointer to this function. Every pointer is passed alike."""
        passed = ["void *" if each.is_pointer else _c_name(each.type) for each in self.parameters]
        return f"{_c_name(self.result)} (*)({', '.join(passed)})"


def _c_name(kind: str) -> str:
    if kind in INTEGER_TYPES:
        return f"{kind}_t"
    return {"float32": "float", "float64": "double", "bool": "_Bool", "void": "void"}[kind]


def typed_prototype(name: str, signature: Signature) -> Prototype:
    """The prototype that the types in `--args` spell out."""
    parameters = [_typed_parameter(argument) for argument in signature.arguments]
    return Prototype(name, name, parameters, signature.result or "void")


def _typed_parameter(argument: Argument) -> CParameter:
    word = argument.word
    if word is None and argument.constant is None:
        return CParameter("None", argument.keyword, "void", is_pointer=True)
    text, kind = word or repr(argument.constant), argument.type or _IMPLIED_TYPES.get(word or "")
    if kind is None:
        raise InputError(
            f"--args: {text} has no type. Give each word one, as in x:f32,heads:i32,pos:i64, "
            "or name the function's header with --header"
        )
    is_pointer = word in (*ARRAYS, *_IMPLIED_TYPES)
    return CParameter(f"{text}:{kind}", argument.keyword, kind, is_pointer)
