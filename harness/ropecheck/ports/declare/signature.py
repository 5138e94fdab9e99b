"""`--args`: a function's parameters, as words.

docs/reference/kernels.md says what each word passes.
"""

import ast
import difflib
import struct
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple

from ropecheck.core.errors import InputError

INPUTS = ("q", "k", "x")
# Other names of the inputs, which say that the function is a backward kernel.
GRADIENTS = {"grad_q": "q", "grad_k": "k", "grad": "x"}
OUTPUTS = {"out_q": "q", "out_k": "k", "out": "x"}
INDICES = ("positions", "cu_seqlens", "offsets")
# A row for each token of the call.
TOKEN_TABLES = ("cos", "sin", "cos_full", "sin_full", "freqs_cis")
# A row for each position of the context.
CACHES = ("cos_sin_cache", "cos_cache", "sin_cache")
WEIGHTS = ("q_weight", "k_weight")
# Other names of the per-token arrays, which say that all batch rows share one such array.
SHARED = {f"shared_{word}": word for word in ("positions", *TOKEN_TABLES)}
HEAD_COUNTS = ("q_heads", "kv_heads", "heads", "q_dim", "kv_dim", "dim")
INTEGERS = (
    *("pos", "offset", "tokens", "batch", "max_seqlen"),
    *(*HEAD_COUNTS, "head_dim", "rotary_dim", "rotary_offset", "pairs"),
)
REALS = ("theta", "mscale", "eps")
SWITCHES = ("is_neox", "interleaved")
ARRAYS = (*INPUTS, *OUTPUTS, *INDICES, *TOKEN_TABLES, *CACHES, *WEIGHTS, "inv_freq")
WORDS = (*ARRAYS, *GRADIENTS, *SHARED, *INTEGERS, *REALS, *SWITCHES, "spec", "config")
_MEANINGS = GRADIENTS | SHARED
_SIGNS = (("i", "int"), ("u", "uint"))
# The types that may follow a word, as Rust spells them, with numpy's name for each.
TYPES = {
    **{f"{sign}{bits}": f"{kind}{bits}" for sign, kind in _SIGNS for bits in (8, 16, 32, 64)},
    **{f"{sign}size": f"{kind}{8 * struct.calcsize('P')}" for sign, kind in _SIGNS},
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "bool": "bool",
}
# The other spellings that are accepted: numpy's and C's.
_TYPE_SPELLINGS = {
    **TYPES,
    **{name: name for name in TYPES.values()},
    **{f"{name}_t": name for name in TYPES.values() if "int" in name},
    "int": "int32",
    "unsigned": "uint32",
    "float": "float32",
    "double": "float64",
    "long": TYPES["isize"],
    "long long": "int64",
    "size_t": TYPES["usize"],
    "void": "void",
}
_RESULT = "return"

# Which tokens can share a call: any; one alone; a consecutive run; several runs end to end; a run
# in each batch row; or a run from position 0.
Grouping = Literal["any", "token", "run", "packed", "rows", "from-zero"]
Constant = bool | int | float | None


class Argument(NamedTuple):
    """One argument: a word, a tuple of several `words`, or with none of them the `constant`.

    Attributes:
        keyword: None if it is passed by position.
        type: numpy's name for its C type, if `--args` gives one.
    """

    keyword: str | None
    words: tuple[str, ...]
    constant: Constant = None
    type: str | None = None

    @property
    def word(self) -> str | None:
        """As `--args` spells it, or None for a constant."""
        return "+".join(self.words) or None


class Signature(NamedTuple):
    """The arguments, with each word under its plain name.

    Attributes:
        takes_gradients: the inputs were named `grad_q` and `grad_k`, or `grad`.
        shared: the words that were written with `shared_` before them.
        result: the C type that `return:TYPE` gives.
    """

    arguments: tuple[Argument, ...]
    words: frozenset[str]
    takes_gradients: bool
    shared: frozenset[str]
    result: str | None = None

    @property
    def is_typed(self) -> bool:
        return self.result is not None or any(each.type for each in self.arguments)

    def has(self, *words: str) -> bool:
        """Whether it has any of them."""
        return not self.words.isdisjoint(words)

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("x",) if self.has("x") else ("q", "k")

    @property
    def outputs(self) -> tuple[str, ...]:
        """The words of its output buffers, in the order of `inputs`."""
        return tuple(word for word in OUTPUTS if word in self.words)

    @property
    def grouping(self) -> Grouping:
        if self.has("pos"):
            return "token"
        if self.has("offset"):
            return "run"
        if self.has("cu_seqlens"):
            return "packed"
        if self.has("offsets"):
            return "rows"
        return "any" if self.has("positions", *TOKEN_TABLES) else "from-zero"


@lru_cache
def parse_signature(text: str) -> Signature:
    """Read `word,word,name=word,name=1.0,word:type`, and refuse words that cannot go together."""
    items = [_split_type(item) for item in text.strip().removesuffix(",").split(",")]
    result = items.pop()[1] if items[-1][0] == _RESULT else None
    written = [_argument(item)._replace(type=kind) for item, kind in items]
    arguments = tuple(
        each._replace(words=tuple(_MEANINGS.get(word, word) for word in each.words))
        for each in written
    )
    as_written = {word for each in written for word in each.words}
    signature = Signature(
        arguments,
        words=frozenset(word for each in arguments for word in each.words),
        takes_gradients=not as_written.isdisjoint(GRADIENTS),
        shared=frozenset(SHARED[word] for word in as_written.intersection(SHARED)),
        result=result,
    )
    _check_order(arguments)
    _check_tensors(signature)
    _check_positions(signature)
    return signature


def _split_type(item: str) -> tuple[str, str | None]:
    value, colon, spelling = (part.strip() for part in item.partition(":"))
    if colon and spelling not in _TYPE_SPELLINGS:
        raise InputError(
            f"--args: {spelling!r} is not a type; the types are {', '.join(TYPES)}. "
            "An array takes the type of its elements, as in x:f32"
        )
    return value, _TYPE_SPELLINGS[spelling] if colon else None


def _argument(item: str) -> Argument:
    name, equals, value = (part.strip() for part in item.rpartition("="))
    if equals and not name.isidentifier():
        raise InputError(f"--args: {name!r} is not the name of a parameter")
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if isinstance(constant := ast.literal_eval(value), Constant):
            return Argument(name or None, (), constant)
    return Argument(name or None, tuple(_word(part.strip()) for part in value.split("+")))


def _word(text: str) -> str:
    if text in WORDS:
        return text
    close = difflib.get_close_matches(text, WORDS, n=1)
    advice = f"did you mean {close[0]}?" if close else f"the words are {', '.join(WORDS)}"
    raise InputError(f"--args: {text!r} is not a word or a constant; {advice}")


def _check_order(arguments: Iterable[Argument]) -> None:
    keywords: list[str] = []
    for argument in arguments:
        if argument.keyword is None and keywords:
            raise InputError(f"--args: what follows {keywords[-1]}= needs a name= as well")
        if argument.keyword in keywords:
            raise InputError(f"--args: {argument.keyword}= is given twice")
        if argument.keyword is not None:
            keywords.append(argument.keyword)


def _check_tensors(signature: Signature) -> None:
    if signature.words.intersection(INPUTS) not in ({"q", "k"}, {"x"}):
        raise InputError("--args needs both q and k, or else x for one tensor a call")
    if signature.outputs and tuple(map(OUTPUTS.get, signature.outputs)) != signature.inputs:
        raise InputError("--args: q and k go with both out_q and out_k, and x goes with out")
    for word in ("heads", "dim"):
        if signature.has(word) and not signature.has("x"):
            raise InputError(f"--args: {word} is of x; for q and k say q_{word} or kv_{word}")


def _check_positions(signature: Signature) -> None:
    for alone in ("pos", "offset"):
        for other in ("offset", "cu_seqlens", "offsets"):
            if alone != other and {alone, other} <= signature.words:
                raise InputError(f"--args: {alone} and {other} cannot go together")
