"""C++ headers, source files as ports, and libraries that only `--args` describes."""

import re
import subprocess
from pathlib import Path

import pytest

import ropecheck
from ropecheck.ports.declare.cxx_header import CxxFunction
from ropecheck.ports.declare.header import read_c_prototype

CASE = "[[case]]\nname = 'a'\nhead_dim = 16\npositions = [0, 900, 1]\n"
ARGS = "x,heads,pos"
BODY = """{
    for (int head = 0; head < (int)heads; head++, x += 16)
        for (int i = 0; i < 8; i++) {
            double angle = (double)pos * pow(THETA, -i / 8.0), a = x[i], b = x[i + 8];
            x[i] = (float)(a * cos(angle) - b * sin(angle));
            x[i + 8] = (float)(a * sin(angle) + b * cos(angle));
        }
}
"""
PLAIN = "void rope(float *x, int heads, long long pos)"


def source(prototype=PLAIN, theta="10000.0"):
    return f"#include <math.h>\n{prototype} {BODY.replace('THETA', theta)}"


@pytest.fixture
def verdict(check):
    def verdict(port, args=ARGS, **settings):
        run = check(port, CASE, **{"args": args, "in_process": True} | settings)
        return "fault" if run.cases[0].verdict == "fault" else run.cases[0].verdict and "right"

    return verdict


def types_of(prototype):
    return [each.type + "*" * each.is_pointer for each in prototype.parameters]


# C headers


@pytest.mark.parametrize(
    ("header", "types"),
    [
        ("#include <sys/types.h>\nvoid f(uint n, u_int16_t *x, off_t at)", "uint32 uint16* int64"),
        ("#include <sys/types.h>\ntypedef ulong count; void f(count n)", "uint64"),
        ("void f(float *_Nonnull x, const int *_Nullable at)", "float32* int32*"),
        ("[[nodiscard]] int f([[maybe_unused]] register int n)", "int32"),
        ("void f(int n, float x[static n][8], float (*y)[8], float[])", "int32" + " float32*" * 3),
        ("typedef struct { wide v; } state; void f(state *s, float *x)", "state* float32*"),
        ("typedef void (*hook)(int, int); void f(short n, unsigned long)", "int16 uint64"),
        ("static char c = '\"'; void g(void) { f(1); } void f(float t)", "float32"),
    ],
)
def test_a_c_header_is_read(header, types):
    Path("a.h").write_text(header + ";")
    assert types_of(read_c_prototype(Path("a.h"), "f")) == types.split()


def test_a_callback_may_be_given_none(verdict):
    Path("rope.c").write_text(source(PLAIN.replace(")", ", void (*done)(int, int))")))
    assert verdict("rope.c:rope", ARGS + ",None") == "right"


# Source files


@pytest.mark.parametrize("storage", ["", "static", "inline"])
def test_a_c_file_is_compiled_without_what_the_function_does_not_use(verdict, storage):
    rest = "void elsewhere(void);\nint main(void) { elsewhere(); return 0; }\n"
    Path("my rope.c").write_text(source(f"{storage} {PLAIN}") + rest)
    assert verdict("my rope.c:rope") == "right"


def test_the_environments_flags_reach_the_compiler(verdict, monkeypatch):
    Path("rope.c").write_text(source(theta="BASE"))
    monkeypatch.setenv("CFLAGS", "-DBASE=10010.0")
    assert verdict("rope.c:rope") == "fault"


def test_a_compiled_file_outlives_the_worker_that_it_crashes(check):
    Path("rope.c").write_text("#include <stdlib.h>\nvoid rope(float *x, int pos) { abort(); }")
    assert {case.failure for case in check("rope.c:rope", args="x,pos").cases} == {"crashed"}


def test_a_c_file_may_export_ropecheck_port(check, root):
    assert check(root / "examples/c/rope.c", contract="rounding", in_process=True).passed


@pytest.mark.parametrize(
    ("port", "text", "cause"),
    [
        ("absent.c:rope", "", "No such file"),
        ("rope.c:other", source(), "declares no function other"),
        ("rope.c:rope", source(theta="missing"), "rope.c:5:"),
        ("rope.c:rope", "float far(float);\n" + source(theta="far(1)"), "far"),
        ("rope.rs:rope", "fn rope() {}", "Build it into a shared library"),
    ],
)
def test_a_file_that_cannot_be_built_is_bad_input(verdict, port, text, cause):
    if text:
        Path(port.partition(":")[0]).write_text(text)
    with pytest.raises(ropecheck.InputError, match=re.escape(cause)):
        verdict(port)


def test_a_python_module_may_be_called_cpp(check, port_file):
    Path("engine").mkdir()
    port_file("", "engine/cpp.py")
    assert check("engine.cpp:right").passed


# Typed --args


@pytest.fixture(scope="module")
def library(build_library, tmp_path_factory):
    path = tmp_path_factory.mktemp("typed") / "rope.c"
    with_theta = source("void rope(float *x, unsigned heads, long pos, float t, void *p)", "t")
    path.write_text(with_theta + "int refuse(float *x) { return 3; }")
    return build_library(path)


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("x:f32,heads:u32,pos:i64,theta:f32,None", "right"),
        ("x: float, heads: unsigned, pos: long long, 1e4: float, None", "right"),
        ("x:f32,heads:u32,pos:i64,10010:f32,None", "fault"),
    ],
)
def test_types_in_args_stand_in_for_a_header(verdict, library, args, expected):
    assert verdict(f"{library}:rope", args) == expected


def test_a_typed_result_is_a_status(check, library):
    run = check(f"{library}:refuse", CASE, args="x:f32,return:i32", in_process=True)
    assert run.cases[0].reason == "the port returned 3"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("x:f32,heads,pos:i64", "heads has no type"),
        ("x:*f32", "'*f32' is not a type"),
        ("x:f32,pos:f32", "pos needs an integer"),
        ("x:f64", "x needs a pointer to float"),
        (None, "typed --args"),
    ],
)
def test_types_that_cannot_be_right_are_refused(verdict, library, args, cause):
    with pytest.raises(ropecheck.InputError, match=re.escape(cause)):
        verdict(f"{library}:rope", args)


def test_types_must_agree_with_a_prototype_and_are_not_for_python(verdict):
    Path("rope.c").write_text(source())
    with pytest.raises(ropecheck.InputError, match="says that it is int32"):
        verdict("rope.c:rope", "x,heads,pos:i32")
    with pytest.raises(ropecheck.InputError, match="not for Python"):
        verdict("numpy", "q:f32,k:f32,positions,spec")


# C++

HEADER = """
#pragma once
#include <cstddef>
#include <cstdint>
namespace other { using real = double; }
namespace engine::ops {
using real = float;
enum class Mode : std::uint8_t { plain, fast };
template <class T> struct Box { T value; void rope(T *x) { value = *x; } };
[[gnu::hot]] auto rope(real *__restrict _Nonnull x, std::size_t heads, std::int64_t pos,
                       float theta = 1e4f, Mode *mode = nullptr, int n = 1 << 2) noexcept -> void;
}
"""
CONSTRUCTOR = "struct A { A(); int a, b; }; A::A() : a{1}, b{2} {}\n"
DEFINED = (
    "void engine::ops::rope(real *x, std::size_t heads, std::int64_t pos, float theta, Mode *, int)"
    " noexcept"
)


def build_cxx(compiler="c++"):
    subprocess.run(
        [compiler, "-std=c++17", "-D_Nonnull=", "-shared", "-fPIC", "rope.cpp", "-o", "rope.so"],
        check=True,
    )
    return Path("rope.so").absolute()


@pytest.mark.integration
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_cxx_header_describes_a_mangled_function(verdict, monkeypatch, compiler):
    monkeypatch.setenv("CXX", compiler)
    Path("rope.h").write_text(HEADER.replace("1 << 2", "4"))
    Path("rope.cpp").write_text('#include "rope.h"\n' + source(DEFINED, "theta"))
    library = build_cxx(compiler)
    assert verdict(f"{library}:rope", header="rope.h") == "right"
    assert verdict(f"{library}:engine::ops::rope", ARGS + ",9990.0", header="rope.h") == "fault"
    assert verdict("rope.cpp:rope") == "right"


@pytest.mark.integration
def test_a_cxx_prototype_has_the_compilers_types():
    Path("rope.h").write_text(HEADER)
    prototype = CxxFunction(Path("rope.h"), "ops::rope", None).prototype()
    assert types_of(prototype) == ["float32*", "uint64", "int64", "float32", "uint8*", "int32"]
    assert [each.name for each in prototype.parameters] == [
        "x",
        "heads",
        "pos",
        "theta",
        "mode",
        "n",
    ]


@pytest.mark.integration
def test_a_header_that_is_also_c_may_belong_to_a_cxx_library(verdict):
    Path("rope.h").write_text(PLAIN + ";")
    Path("rope.cpp").write_text(source())
    assert verdict(f"{build_cxx()}:rope", header="rope.h") == "right"


@pytest.mark.integration
@pytest.mark.parametrize(
    ("text", "port"),
    [
        ("void rope(float *); void rope(double *, int, long long);\n" + source(), "a.cc:rope"),
        (source("template <class T> " + PLAIN.replace("float", "T")), "a.hpp:rope<float>"),
        (CONSTRUCTOR + source("namespace n { static " + PLAIN) + "}", "a.h:rope"),
        (source("struct Layer { static " + PLAIN) + "};", "a.cpp:Layer::rope"),
    ],
    ids=["overloaded", "template", "after a constructor", "static method"],
)
def test_a_cxx_file_is_compiled(verdict, text, port):
    Path(port.partition(":")[0]).write_text(text)
    assert verdict(port) == "right"


@pytest.mark.integration
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("void rope(float *x, const int &heads, long pos) {}", "heads needs an integer"),
        ("template <class T> void rope(T *x, int heads, long pos) {}", "'rope<float>'"),
        ("namespace a { void rope(); } namespace b { void rope(); }", "a::rope or b::rope"),
    ],
)
def test_a_cxx_function_that_cannot_be_called_is_refused(verdict, text, cause):
    Path("rope.cpp").write_text(text)
    with pytest.raises(ropecheck.InputError, match=re.escape(cause)):
        verdict("rope.cpp:rope")
