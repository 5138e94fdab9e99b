"""Words that cannot be, and functions that do not fit theirs: one usage error, with advice."""

import functools
import math
import re

import pytest

import ropecheck
from rope_ports import apply_rotary_emb, apply_rotary_emb_yarn
from rope_ports import port as right
from ropecheck.ports.declare.signature import WORDS, parse_signature


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("q,k,position", "did you mean positions"),
        ("q,,k", "'' is not a word"),
        ("q k", "'q k' is not a word"),
        ("q,k,'text'", "not a word or a constant"),
        ("q,positions", "both q and k, or else x"),
        ("q,k,x", "both q and k, or else x"),
        ("q,k,out", "out_q and out_k"),
        ("q,k,heads", "q_heads or kv_heads"),
        ("q,k,dim", "q_dim or kv_dim"),
        ("x,cos+sine", "did you mean sin"),
        ("x,pos,offset", "cannot go together"),
        ("x,offset,cu_seqlens", "cannot go together"),
        ("x,offsets", "needs cu_seqlens, or a layout with a batch axis"),
        ("a=x,spec", "needs a name= as well"),
        ("a=x,a=spec", "given twice"),
        ("x,a b=spec", "not the name of a parameter"),
    ],
)
def test_words_that_cannot_be_are_refused(check, args, cause):
    with pytest.raises(ropecheck.InputError, match=cause):
        check(lambda *given, **named: None, args=args)


def test_spaces_around_words_and_a_last_comma_change_nothing(check):
    assert check(right, args=" q, k, positions, spec = spec, ").passed


@pytest.mark.parametrize(
    ("port", "settings", "cause"),
    [
        ("cmd:true", {"args": "x"}, "--args and --layout are for"),
        ("dir:.", {"layout": "flat"}, "--args and --layout are for"),
        ("./port.so", {"args": "x"}, "library.so:function"),
        ("numpy", {"header": "rope.h"}, "--header is for"),
        ("./port.so", {"python": "python3"}, "for Python ports"),
        ("numpy", {"python": "python3", "in_process": True}, "needs a worker"),
        (right, {"args": "q,k,positions,spec", "tables": True}, "no table"),
    ],
)
def test_a_flag_that_would_change_nothing_is_refused(check, port, settings, cause):
    with pytest.raises(ropecheck.InputError, match=cause):
        check(port, **settings)


def like_transformers(q, k, cos, sin, unsqueeze_dim=1):
    return cos.unsqueeze(unsqueeze_dim)


def like_vllm(positions, query, key, head_size, cos_sin_cache, is_neox, inverse=False): ...


def like_mlx(a, dims, *, traditional, base, scale, offset, freqs=None): ...


@functools.wraps(like_vllm)
def decorated(*given):
    return like_vllm(*given)


@pytest.mark.parametrize(
    ("port", "args"),
    [
        (apply_rotary_emb, "pos,q,k,q_heads,kv_heads,head_dim,rotary_dim,theta;"),
        (apply_rotary_emb_yarn, "pos,x,rotary_dim,inv_freq,mscale;"),
        (like_transformers, "q,k,cos,sin, or cos_full,sin_full if"),
        (like_vllm, "positions,q,k,head_dim,cos_sin_cache,is_neox;"),
        (decorated, "positions,q,k,head_dim,cos_sin_cache,is_neox;"),
        (like_mlx, "x,rotary_dim,traditional=interleaved,base=theta,scale=?,offset=offset,"),
    ],
)
def test_a_function_that_does_not_fit_gets_args_suggested_from_its_names(check, port, args):
    with pytest.raises(ropecheck.InputError, match="cannot be called as") as raised:
        check(port)
    assert f"Try --args {args}" in str(raised.value)


def test_a_compiled_function_that_shows_no_parameters_is_a_usage_error_too(check):
    with pytest.raises(ropecheck.InputError, match="Describe its parameters with --args"):
        check(math.log)


@pytest.mark.parametrize("source", ["def port(q, k): ...", "def port(q, k, cos, sin): cos.float()"])
@pytest.mark.integration
def test_the_command_gives_one_line_and_exit_2(cli, suite, port_file, source):
    result = cli("run", suite, "--port", port_file(source))
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "ERROR ropecheck could not finish\n")
    assert "Try --args q,k" in line


def test_a_type_error_inside_a_port_that_fits_is_its_own_failure(check):
    def port(query, key, pos, config):
        return len(pos.size)

    assert {case.failure for case in check(port).cases} == {"raised"}


def test_a_port_that_raises_is_told_the_shapes_that_its_words_gave_it(check):
    (case,) = check(lambda x, cos: x * cos, args="x,cos", layout="bhtd", select="first").cases
    assert case.reason.endswith("given x [1, 2, 5, 16], cos [1, 5, 6]")


def test_a_decorator_may_supply_arguments(check):
    def inner(q, k, positions, spec, stream):
        return right(q, k, positions, spec)

    assert check(functools.wraps(inner)(lambda *given: inner(*given, None))).passed


def test_the_docs_have_every_word_and_only_words(root):
    page = (root / "docs/reference/kernels.md").read_text("utf-8")
    table = page.partition("| Word |")[2].partition("\n\n")[0]
    listed = (re.findall(r"`(\w+)`", line.split("|")[1]) for line in table.splitlines())
    assert {word for words in listed for word in words} == set(WORDS)
    examples = re.findall(r"--args ([\w,=.+]+)", page)
    assert len(examples) > 8
    assert all(parse_signature(args).inputs for args in examples)
