"""Checking `--args` against a function's parameters, and suggesting it from their names."""

import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any

from ropecheck.core.errors import InputError
from ropecheck.ports.call.kernel import Frame
from ropecheck.ports.declare.signature import ARRAYS, INPUTS, WORDS, Signature
from ropecheck.ports.declare.traits import Traits

# For each word, the names that engines give to that parameter.
_OTHER_NAMES = {
    "q": ("query", "queries", "query_states", "xq"),
    "k": ("key", "keys", "key_states", "xk"),
    "x": ("a", "t", "tensor", "input", "inputs", "src", "vec", "data"),
    "grad_q": ("dq",),
    "grad_k": ("dk",),
    "grad": ("dy", "grad_out", "grad_output"),
    "out": ("y", "output", "dst"),
    "out_q": ("q_out",),
    "out_k": ("k_out",),
    "positions": ("position_ids", "pos_ids", "input_pos"),
    "pos": ("position",),
    "offset": ("start", "start_pos", "n_past", "past_len", "seqlen_offsets"),
    "cu_seqlens": ("indptr",),
    "inv_freq": ("inv_freqs", "frequencies"),
    "mscale": ("attention_factor", "attn_factor"),
    "q_weight": ("weight", "q_norm_weight"),
    "k_weight": ("k_norm_weight",),
    "eps": ("epsilon",),
    "tokens": ("n_tokens", "num_tokens", "seq_len", "seqlen"),
    "batch": ("batch_size", "num_seqs", "n_seqs"),
    "q_heads": ("num_heads", "n_heads", "n_head", "num_q_heads", "n_q_heads"),
    "kv_heads": ("num_kv_heads", "n_kv_heads", "n_head_kv", "num_key_value_heads"),
    "head_dim": ("head_size", "d_head"),
    "rotary_dim": ("dims", "n_dims", "n_rot", "rot_dim", "rope_dim"),
    "pairs": ("half_dim", "n_pairs"),
    "theta": ("base", "rope_theta", "freq_base"),
    "is_neox": ("is_neox_style", "neox"),
    "interleaved": ("traditional", "interleave"),
}
_WORD_OF = {name: word for word, names in _OTHER_NAMES.items() for name in names}
# A parameter that is called dim could mean any of several widths, so it suggests no word.
_WORD_OF |= {word: word for word in WORDS if word != "dim"}
# Names that a port with the default signature may well give its parameters.
_ALIKE = (
    {*INPUTS},
    {"positions", "pos"},
    {"spec", "config"},
)
_UNKNOWN = "?"
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def require_matching_signature(
    function: Callable[..., Any], traits: Traits, *, after_error: bool = False
) -> None:
    """Raise an `InputError` that suggests `--args`, if `function` cannot take its arguments.

    A decorator may supply arguments, and names prove nothing. So what lies inside a wrapper, and
    what the parameters are called, count only `after_error` in the port's first call.
    """
    inner = getattr(function, "forward", function) if after_error else function
    try:
        found = inspect.signature(inner, follow_wrapped=after_error)
    except (TypeError, ValueError):
        return  # compiled functions often have none
    signature, parameters = traits.signature, list(found.parameters.values())
    in_order = [each.word for each in signature.arguments if each.keyword is None]
    keywords = [each.keyword for each in signature.arguments if each.keyword is not None]
    if traits.outputs and not signature.outputs:
        keywords.append("out")
    try:
        found.bind(*in_order, **dict.fromkeys(keywords))
    except TypeError as error:
        raise signature_error(traits, str(error), parameters) from error
    if after_error and traits.args is None:
        for word, parameter in zip(in_order, parameters, strict=False):
            named = _WORD_OF.get(parameter.name.lower(), word)
            if named != word and not any({named, word} <= group for group in _ALIKE):
                raise signature_error(traits, f"it got {word} for its {parameter.name}", parameters)


def signature_error(
    traits: Traits, problem: str, parameters: Sequence[Parameter] = ()
) -> InputError:
    called = _call_text(traits.signature)
    return InputError(f"it cannot be called as ({called}): {problem}. {suggestion(parameters)}")


def _call_text(signature: Signature) -> str:
    return ", ".join(
        (f"{each.keyword}=" if each.keyword else "") + (each.word or repr(each.constant))
        for each in signature.arguments
    )


def shapes_given(signature: Signature, frame: Frame) -> str:
    """For the message of a port that raised, since a wrong word or layout shows in the shapes."""
    words = (word for each in signature.arguments for word in each.words if word in ARRAYS)
    return ", ".join(f"{word} {list(frame.values[word].shape)}" for word in words)


def suggestion(parameters: Sequence[Parameter]) -> str:
    """A sentence with `--args` for these parameters. Optional ones of unknown name are left out."""
    words = [_WORD_OF.get(parameter.name.lower()) for parameter in parameters]
    if not {"q", "k"} <= set(words):
        for_one = {"q": "x", "k": "x", "q_heads": "heads"}
        words = [for_one.get(word or "", word) for word in words]
    items, by_keyword = [], False
    for parameter, word in zip(parameters, words, strict=True):
        if parameter.kind in _VARIADIC or (
            word is None and parameter.default is not parameter.empty
        ):
            by_keyword = True
        elif by_keyword or parameter.kind is Parameter.KEYWORD_ONLY:
            items.append(f"{parameter.name}={word or _UNKNOWN}")
        else:
            items.append(word or _UNKNOWN)
    if not any(words):
        return f"Describe its parameters with --args. The words are {', '.join(WORDS)}"
    unknown = (
        f", with a word or a constant for each {_UNKNOWN}" if _UNKNOWN in "".join(items) else ""
    )
    tables = ", or cos_full,sin_full if they are rotary_dim wide" if "cos" in words else ""
    return (
        f"Try --args {','.join(items)}{unknown}{tables}; add --layout if its tensors are not "
        "[tokens, heads, head_dim]"
    )
