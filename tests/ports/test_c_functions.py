"""Any C function, called by its header and its words."""

import re
from pathlib import Path

import pytest

import ropecheck

FIRST_ARGS = "pos,q,k,q_heads,kv_heads,head_dim,rotary_dim,theta"
HEADER = """
#pragma once
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include "types.h"

#define API __attribute__((visibility("default")))
#ifdef __cplusplus
extern "C" {
#endif

static inline int log_to(FILE *file) { return fputs("rope(); }", file); }
API int rope_stream(FILE *file, void (*done)(int));
/* API void rope(float *x); */
API status rope(const real *restrict x,  // the input
                real y[], const int32_t *position_ids, const real *cache, size_t tokens,
                unsigned heads, int head_dim, int rotary_dim, bool is_neox, void *stream);
void one_head(float *x, const float *cos, const float *sin, int pairs);
void qwen3(float *q, float *k, const float *cos, const float *sin);
API int dynamic(float *x, int16_t offset, const ropecheck_spec *spec, const char *config);

#ifdef __cplusplus
}
#endif
"""
TYPES = """
#include "ropecheck.h"
typedef float real;
typedef enum { FINE, TOO_MANY_HEADS = 7 } status;
"""
SOURCE = """
#include <string.h>
#include "rope.h"

status rope(const real *x, real *y, const int32_t *position_ids, const real *cache, size_t tokens,
            unsigned heads, int head_dim, int rotary_dim, bool is_neox, void *stream) {
    int pairs = rotary_dim / 2;
    if (heads > 4 || stream) return TOO_MANY_HEADS;
    memcpy(y, x, tokens * heads * head_dim * sizeof *y);
    for (size_t head = 0; head < tokens * heads; head++, x += head_dim, y += head_dim)
        for (int i = 0; i < pairs; i++) {
            const real *row = cache + position_ids[head / heads] * rotary_dim;
            int a = is_neox ? i : 2 * i, b = is_neox ? i + pairs : a + 1;
            y[a] = x[a] * row[i] - x[b] * row[pairs + i];
            y[b] = x[a] * row[pairs + i] + x[b] * row[i];
        }
    return FINE;
}

void one_head(float *x, const float *cos, const float *sin, int pairs) {
    for (int i = 0; i < pairs; i++) {
        float a = x[i], b = x[pairs + i];
        x[i] = a * cos[i] - b * sin[i];
        x[pairs + i] = a * sin[i] + b * cos[i];
    }
}

void qwen3(float *q, float *k, const float *cos, const float *sin) {
    for (int head = 0; head < 32; head++) one_head(q + 128 * head, cos, sin, 64);
    for (int head = 0; head < 8; head++) one_head(k + 128 * head, cos, sin, 64);
}

void f(void) {}

int dynamic(float *x, int16_t offset, const ropecheck_spec *spec, const char *config) {
    return spec->rotary_dim + (strstr(config, "rope_theta") ? 100 : 0);
}
"""
ARGS = "x,out,positions,cos_sin_cache,tokens,heads,head_dim,rotary_dim,is_neox,None"
ONE_CASE = "[[case]]\nname = 'a'\nhead_dim = 16\npositions = [0, 900, 1]\n"


@pytest.fixture(scope="module")
def built(build_library, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder")
    for name, text in (("rope.h", HEADER), ("types.h", TYPES), ("rope.c", SOURCE)):
        (folder / name).write_text(text)
    return build_library(folder / "rope.c", "-ffp-contract=off"), folder / "rope.h"


@pytest.fixture
def check_c(check, built):
    def check_c(cases=ONE_CASE, function="rope", **settings):
        library, header = built
        given = {"header": header, "args": ARGS, "in_process": True} | settings
        return check(f"{library}:{function}", cases, **given)

    return check_c


def test_a_real_header_is_read_and_positions_get_the_prototypes_type(check_c):
    run = check_c(
        ONE_CASE + "pairing = ['half', 'interleaved']", contract="ulp:0", in_process=False
    )
    assert (run.counts, run.tables) == ({"pass": 2}, True)


def test_the_source_file_serves_as_its_own_header(check_c, built):
    Path("types.h").write_text(TYPES)
    Path("rope.c").write_text("#include <stdbool.h>\n" + SOURCE.replace("rope.h", "types.h"))
    assert check_c(header="rope.c").passed


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_a_header_as_windows_saves_it_is_read(check_c, encoding):
    Path("types.h").write_text(TYPES)
    Path("rope.h").write_text("// © José\n" + HEADER, encoding, newline="\r\n")
    assert check_c(header="rope.h").passed


def test_a_function_that_takes_no_counts_gets_one_token_and_one_head_a_call(check_c):
    cases = ONE_CASE + "q_heads = 5\nkv_heads = 3"
    run = check_c(cases, "one_head", args="x,cos,sin,pairs", contract="ulp:0")
    assert run.counts == {"pass": 1}
    assert any("one head a call" in note for note in run.notes)
    assert check_c(cases, "one_head", args="x,cos,sin,3").cases[0].verdict == "fault"


def test_a_function_may_have_a_models_head_counts_built_in(built, check_model):
    library, header = built
    settings = {"header": header, "args": "q,k,cos,sin", "heads": "model", "max_tokens": 64}
    run = check_model(f"{library}:qwen3", "qwen3-8b", contract="ulp:0", **settings)
    assert (run.passed, run.counts["pass"]) == (True, 6)


def test_a_status_other_than_zero_fails_the_case(check_c):
    assert check_c(ONE_CASE + "q_heads = 5").cases[0].reason == "the port returned 7"


def test_a_type_that_the_prototype_cannot_take_is_unchecked(check_c):
    (case,) = check_c(ONE_CASE + "dtype = 'float16'").cases
    assert case.status == "skip"
    assert "x is float16, and the prototype has const real *" in case.reason


@pytest.mark.parametrize(("position", "reason"), [(5, "returned 116"), (40000, "cannot take")])
def test_the_spec_and_the_config_are_passed_and_no_integer_is_cut(check_c, position, reason):
    cases = ONE_CASE.replace("0, 900, 1", str(position))
    assert reason in check_c(cases, "dynamic", args="x,offset,spec,config").cases[0].reason


@pytest.mark.parametrize(
    ("prototype", "args", "cause"),
    [
        ("void f(float *x, int pos)", "x,pos,theta", "3 words, but f has 2 parameters"),
        ("void f(void)", "x", "1 words, but f has 0 parameters"),
        ("void f(float *x, int base)", "x,theta", "`int base`, but theta needs a float"),
        ("void f(float *x, float at)", "x,pos", "pos needs an integer"),
        ("void f(float *x, int *at)", "x,pos", "pos needs an integer"),
        ("void f(float *x, int at)", "x,positions", "positions needs a pointer"),
        ("void f(float *x, short *at)", "x,positions", "positions needs a pointer"),
        ("void f(double *x)", "x", "x needs a pointer to float"),
        ("void f(float **x)", "x", "x needs a pointer to float"),
        ("void f(float *x, float *t)", "x,cos+sin", "C has no tuple"),
        ("void f(const float *x)", "x", "x must be writable"),
        ("void f(float *x, int n)", "x,1.5", "--args gives it 1.5"),
        ("void f(float *x, void *p)", "x,0", "--args gives it 0"),
        ("void f(float *k, float *q)", "q,k", "--args gives it q, and k to another"),
        ("void f(float *x, int n)", "x,m=tokens", "--args calls it m"),
        ("float *f(float *x)", "x", "must return void"),
        ("void f(float *x, ...)", "x", "variable number"),
        ("void f(tensor *x)", "x", "cannot be read"),
        ("void g(float *x)", "x", "declares no function f"),
        ("#include <absent.h>\nvoid f(float *x)", "x", "absent.h"),
        ("void f(int pos, float *vec, int n_heads)", None, "Try --args pos,x,heads;"),
    ],
)
def test_a_prototype_that_does_not_match_its_words_is_refused(check_c, prototype, args, cause):
    Path("other.h").write_text(prototype + ";")
    with pytest.raises(ropecheck.InputError, match=re.escape(cause)):
        check_c(function="f", header="other.h", args=args)


def test_a_function_that_the_library_lacks_is_refused(check_c):
    Path("other.h").write_text("void g(float *x);")
    with pytest.raises(ropecheck.InputError, match="exports no g"):
        check_c(function="g", header="other.h", args="x")


@pytest.mark.parametrize(("header", "cause"), [(None, "with --header"), ("absent.h", "absent.h")])
def test_a_function_needs_its_header(check_c, header, cause):
    with pytest.raises(ropecheck.InputError, match=cause):
        check_c(header=header)


# The example


@pytest.fixture
def check_example(root, build_library, check_model):
    def check_example(model, change=lambda source: source, **settings):
        folder = root / "examples/c"
        Path("rope.c").write_text(change((folder / "apply_rotary_emb.c").read_text()))
        library = build_library("rope.c", "-O2", "-ffp-contract=off", "-Werror", f"-I{folder}")
        settings |= {"header": folder / "apply_rotary_emb.h", "args": FIRST_ARGS, "layout": "flat"}
        return check_model(f"{library}:apply_rotary_emb", model, **settings)

    return check_example


@pytest.mark.parametrize("model", ["qwen3-8b", "phi-2"])
def test_the_first_signature_holds_4_ulp_from_a_library(check_example, model):
    assert set(check_example(model).counts) == {"pass"}


def test_its_twin_that_divides_by_the_whole_head_is_named(check_example):
    def change(source):
        return source.replace("(float)rotary_dim", "(float)head_dim")

    (case,) = check_example("phi-2", change, select="first-257", diagnose=True).cases
    assert [finding.id for finding in case.findings] == ["exponent-divisor"]
