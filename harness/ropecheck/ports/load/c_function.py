"""Any C function, called as its prototype and the words of `--args` describe it."""

import json
from collections.abc import Mapping
from inspect import Parameter
from keyword import iskeyword
from typing import Any

from cffi import FFI

from ropecheck import _port_abi
from ropecheck.core.abi import c_spec
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.ports.call.frameworks import address
from ropecheck.ports.call.kernel import Frame, Kernel, Result
from ropecheck.ports.declare.parameters import suggestion
from ropecheck.ports.declare.prototype import (
    INDEX_TYPES,
    INTEGER_TYPES,
    REAL_TYPES,
    CParameter,
    Prototype,
)
from ropecheck.ports.declare.signature import (
    ARRAYS,
    CACHES,
    HEAD_COUNTS,
    INDICES,
    INPUTS,
    INTEGERS,
    OUTPUTS,
    REALS,
    SWITCHES,
    TOKEN_TABLES,
    WEIGHTS,
    Argument,
    Signature,
)
from ropecheck.ports.declare.traits import Traits
from ropecheck.ports.load.native_function import NativeFunction

_FFI = FFI()
# The data that a pointer to each of these types can take.
_DATA = {
    "float32": ("float32",),
    "float16": ("float16",),
    "bfloat16": ("bfloat16",),
    "uint16": ("float16", "bfloat16"),
    "int16": ("float16", "bfloat16"),
    "void": ("float32", "float16", "bfloat16"),
}
# For each kind of word: whether it is a pointer, the types that fit, and how messages say that.
_FITS: dict[tuple[str, ...], tuple[bool, tuple[str, ...], str]] = {
    (*INPUTS, *OUTPUTS, *TOKEN_TABLES, *CACHES, *WEIGHTS): (
        True,
        tuple(_DATA),
        "a pointer to float, to a 16-bit type or to void",
    ),
    ("freqs_cis",): (True, ("float32", "complex64", "void"), "a pointer to float or float complex"),
    ("inv_freq",): (True, REAL_TYPES, "a pointer to float or double"),
    INDICES: (True, INDEX_TYPES, "a pointer to integers of 32 or 64 bits"),
    ("positions",): (True, (*INDEX_TYPES, "float32"), "a pointer to wide integers or to float"),
    INTEGERS: (False, INTEGER_TYPES, "an integer"),
    REALS: (False, REAL_TYPES, "a float or a double"),
    SWITCHES: (False, ("bool", *INTEGER_TYPES), "a bool or an integer"),
    ("spec",): (True, ("ropecheck_spec",), "a pointer to ropecheck_spec"),
    ("config",): (True, ("char",), "a pointer to char"),
}
_FIT_OF = {word: fit for words, fit in _FITS.items() for word in words}


def c_kernel(native: NativeFunction, overrides: dict[str, Any]) -> Kernel:
    prototype = native.prototype
    if "args" not in overrides:
        raise InputError(f"{prototype.name} needs --args. {_suggestion(prototype)}")
    signature = Traits(args=overrides["args"], layout=overrides.get("layout", "thd")).signature
    signature = _with_defaults(signature, prototype)
    _require_match(prototype, signature)
    pairs = list(zip(signature.arguments, prototype.parameters, strict=True))
    # These arrays are converted to what the prototype says. q and k never are.
    types = {
        argument.word: parameter.type
        for argument, parameter in pairs
        if argument.word in (*INDICES, "inv_freq")
        or (argument.word in WEIGHTS and parameter.type == "float32")
    }
    if signature.has("x"):
        types |= {weight: "float32" for weight in WEIGHTS if types.keys() & WEIGHTS}
    tables = {each.type for argument, each in pairs if argument.word in (*TOKEN_TABLES, *CACHES)}
    implied = {"tables": True} if "float32" in tables else {}
    traits = Traits().loaded(overrides | implied | _unknown_counts(signature, overrides))
    function = _FFI.cast(prototype.pointer_type(), native.address)

    def invoke(frame: Frame) -> list[Result]:
        values, alive = frame.values, [native.library]
        passed = [_passed(*pair, values, alive) for pair in pairs]
        try:
            status = function(*passed)
        except OverflowError as error:
            raise Unsupported(f"the prototype cannot take this case: {error}") from error
        if status is False if prototype.result == "bool" else status:
            raise PortFailure("raised", f"returned {status}")
        words = signature.outputs or signature.inputs
        return [Result(values[word], in_place=not signature.outputs) for word in words]

    return Kernel(traits, invoke, types, takes_rows=signature.has("batch"))


def _with_defaults(signature: Signature, prototype: Prototype) -> Signature:
    """With C++'s default for each parameter that `--args` leaves out, if all of them have one."""
    left_out = prototype.parameters[len(signature.arguments) :]
    defaults = [each.default for each in left_out if each.default is not None]
    if len(defaults) < len(left_out):
        return signature
    return signature._replace(arguments=(*signature.arguments, *defaults))


def _unknown_counts(signature: Signature, overrides: dict[str, Any]) -> dict[str, bool]:
    """A pointer has no length, so a function that is given no count gets one token or one head."""
    is_told_position = signature.has("positions", "offset", "offsets", *TOKEN_TABLES)
    return {
        "one_token": is_told_position and not signature.has("tokens", "max_seqlen", "cu_seqlens"),
        "one_head": not signature.has(*HEAD_COUNTS) and overrides.get("heads") != "model",
    }


def _passed(
    argument: Argument,
    parameter: CParameter,
    values: Mapping[str, Any],
    alive: list[Any],
) -> Any:
    """One argument for cffi. What it points to is added to `alive`."""
    word = argument.word
    if word is None:
        return _FFI.NULL if argument.constant is None else argument.constant
    value = values[word]
    if word in ARRAYS:
        is_data = word not in (*INDICES, "inv_freq", "freqs_cis")
        if is_data and value.dtype.name not in _DATA[parameter.type]:
            raise Unsupported(f"{word} is {value.dtype}, and the prototype has {parameter.text}")
        return _FFI.cast("void *", address(value))
    if word == "spec":
        struct, arrays = c_spec(_port_abi.ffi, value)
        alive += [struct, arrays]
        return _FFI.cast("void *", struct)
    if word == "config":
        alive.append(_FFI.new("char[]", json.dumps(value).encode()))
        return alive[-1]
    return value


def _require_match(prototype: Prototype, signature: Signature) -> None:
    arguments, parameters = signature.arguments, prototype.parameters
    if len(arguments) != len(parameters):
        raise InputError(
            f"--args has {len(arguments)} words, but {prototype.name} has {len(parameters)} "
            f"parameters. {_suggestion(prototype)}"
        )
    if prototype.result not in ("void", "bool", *INTEGER_TYPES):
        raise InputError(f"{prototype.name} must return void, a bool, or 0 for success")
    written = signature.outputs or signature.inputs
    for number, (argument, parameter) in enumerate(zip(arguments, parameters, strict=True), 1):
        problem = _problem(argument, parameter, signature.words)
        if problem is None and argument.word in written and parameter.is_const:
            problem = f"{argument.word} must be writable, unless out or out_q,out_k take the result"
        if problem is not None:
            raise InputError(f"parameter {number} is `{parameter.text}`, but {problem}")


def _problem(argument: Argument, parameter: CParameter, words: frozenset[str]) -> str | None:
    keyword, word, constant = argument.keyword, argument.word, argument.constant
    if keyword not in (None, parameter.name):
        return f"--args calls it {keyword}"
    if argument.type not in (None, parameter.type):
        return f"--args says that it is {argument.type}"
    if word is None:
        if constant is None or parameter.is_pointer:
            fits = constant is None and parameter.is_pointer
        else:
            whole = () if isinstance(constant, float) else ("bool", *INTEGER_TYPES)
            fits = parameter.type in (*whole, *REAL_TYPES)
        return None if fits else f"--args gives it {constant!r}"
    if len(argument.words) > 1:
        return f"C has no tuple such as {word}"
    is_pointer, types, needs = _FIT_OF[word]
    if parameter.is_pointer != is_pointer or parameter.type not in types:
        return f"{word} needs {needs}"
    if parameter.name != word and parameter.name in words and keyword is None:
        return f"--args gives it {word}, and {parameter.name} to another"
    return None


def _suggestion(prototype: Prototype) -> str:
    names = [each.name or f"_{index}" for index, each in enumerate(prototype.parameters)]
    # A name in C, such as `in`, may be a keyword in Python.
    names = [f"{name}_" if iskeyword(name) else name for name in names]
    return suggestion([Parameter(name, Parameter.POSITIONAL_ONLY) for name in names])
