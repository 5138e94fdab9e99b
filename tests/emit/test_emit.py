"""What `ropecheck emit` writes, what it refuses, and that the C test follows its flags."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

import ropecheck
from ropecheck.cli import commands
from ropecheck.emit import emit_test
from ropecheck.emit.languages import LANGUAGES
from ropecheck.emit.text import shell_word

# Unscaled, with a context of 4,096 that it wraps at. SIGN and OUT say how it turns and stores.
KERNEL = """
#include <math.h>
#define HEAD_DIM 16
#include "test.c"
static void rope(float *x, int heads, long long position) {
    for (; heads--; x += HEAD_DIM) {
        float in[HEAD_DIM];
        memcpy(in, x, sizeof in);
        for (int i = 0; i < 8; i++) {
            double angle = SIGN (position % 4096) * pow(10000, -i / 8.0);
            x[OUT(i, 0)] = in[i] * cos(angle) - in[i + 8] * sin(angle);
            x[OUT(i, 1)] = in[i] * sin(angle) + in[i + 8] * cos(angle);
        }
    }
}
int main(void) { return ropecheck_test(rope); }
"""
CONFIG = """{"model_type": "llama", "hidden_size": 32, "num_attention_heads": 2,
    "max_position_embeddings": 8192, "rope_theta": 10000, "rope_scaling": %s}"""
DYNAMIC = '{"type": "dynamic", "factor": 2}'


@pytest.fixture(autouse=True)
def _in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cli(*words):
    return CliRunner().invoke(commands, words)


def failure(scaling="null", sign="+", out="i+8*m", **options):
    """What the emitted C test prints for `KERNEL`."""
    Path("config.json").write_text(CONFIG % scaling)
    Path("main.c").write_text(KERNEL)
    emit_test("config.json", "c", "test.c", **options)
    subprocess.run(["cc", f"-DSIGN={sign}", f"-DOUT(i,m)={out}", "main.c", "-lm"], check=True)
    done = subprocess.run(["./a.out"], capture_output=True, text=True)
    assert done.returncode == bool(done.stderr)
    return done.stderr


def test_max_position_is_the_scope_and_goes_into_the_command_that_names_the_cause():
    assert failure(max_position=4096) == ""
    printed = failure(max_position=4097)
    assert printed.startswith("FAIL position 4096, pair 0 (head 0, channel 0): got ")
    assert "ropecheck diagnose --model config.json --max-position 4097 " in printed


def test_the_printed_command_names_the_cause_of_a_c_kernel():
    command = failure(sign="-", max_position=4096).splitlines()[-1]
    words = shlex.split(command.replace("FILE.c:FUNCTION", "main.c:rope"))
    environment = {"CFLAGS": "-DSIGN=- '-DOUT(i,m)=i+8*m'"}
    result = CliRunner(env=environment).invoke(commands, [*words[1:], "-k", "edges"])
    assert (result.exit_code, "[direction]" in result.output) == (1, True), result.output


def test_declared_conventions_are_followed():
    options = {"max_position": 4096, "overrides": ["direction=-1", "output_pairing=interleaved"]}
    assert failure(sign="-", out="2*i+m", **options) == ""
    assert failure(sign="+", out="2*i+m", **options).startswith("FAIL position 1,")
    assert failure(sign="-", **options).startswith("FAIL position 0,")


def test_a_length_dependent_scaling_follows_each_position_unless_it_is_configured():
    assert failure(DYNAMIC, max_position=4096) == ""
    fixed = failure(DYNAMIC, max_position=4096, overrides=["length=configured"])
    assert fixed.startswith("FAIL position 1, pair 1 ")
    assert "those of length 16384 at every position" in Path("test.c").read_text().replace(
        "\n//", ""
    )
    text = emit_test("config.json", "c").source.replace("\n//", "")
    assert "length p + 1, as in decoding, so theta grows from position 8192 on" in text


@pytest.mark.parametrize("lang", LANGUAGES)
def test_a_file_is_small_and_its_own_command_regenerates_it_exactly(lang):
    flags = ["--layer-type", "full_attention", "--set", "rope_theta=5e5", "--dtype", "bfloat16"]
    result = cli("emit", "--model", "gemma-3-27b", *flags, "--lang", lang, "--out", "a b/test")
    assert result.exit_code == 0, result.output
    first = Path("a b/test").read_text()
    assert len(first) < 9000
    Path("a b/test").write_text(first + "// edited\n")
    command = re.search(r"^//\s+ropecheck (emit .*)", first, re.MULTILINE)[1]
    assert cli(*shlex.split(command)).exit_code == 0
    assert Path("a b/test").read_text() == first


def test_a_file_names_no_directory_of_this_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("config.json").write_text(CONFIG % "null")
    Path("repository").mkdir()
    monkeypatch.chdir("repository")
    source = emit_test(tmp_path / "config.json", "c", tmp_path / "repository/test.c").source
    assert "--model ~/config.json --lang c --out test.c\n" in source
    assert str(tmp_path) not in source


@pytest.mark.parametrize("text", ["a b", "it's", '*/ ??/\n\\"<\u2028é$(x)', "\\", "'\t"])
def test_a_users_text_is_harmless_in_a_comment_and_survives_the_shell(text):
    word = shell_word(text)
    assert re.fullmatch(r"[ -~]+", word)
    assert not re.search(r"\*/|\?\?|</|\\$", word)
    printed = subprocess.run(["bash", "-c", f"printf %s {word}"], capture_output=True).stdout
    assert printed.decode() == text


def test_a_file_says_what_it_leaves_out():
    assert "Not tested: the model's indexer part" in emit_test("deepseek-v3.2", "c").source
    assert "the factor on q" in emit_test("ministral-3-3b", "c").source


def test_a_go_file_joins_the_package_of_its_directory():
    Path("a_test.go").write_text("// package other\npackage model_test\n")
    assert "\npackage model\n" in emit_test("qwen3-8b", "go", "rope_test.go").source


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("gemma-3-27b", {}, "--layer-type sliding_attention and --layer-type full_attention"),
        ("qwen2.5-vl-7b", {}, "add --text-only"),
        ("qwen2.5-vl-7b", {"part": "vision", "text_only": True}, "on a grid"),
        ("command-r7b", {"layer_type": "full_attention"}, "rotate"),
        ("qwen3-8b", {"max_position": 1}, "only position 0"),
        ("qwen3-8b", {"name": "f(); g"}, "must be an identifier"),
        ("qwen3-8b", {"norm": "before"}, "no use for norm"),
        ("qwen3-8b", {"lang": "zig"}, "one of c, rust, go, js"),
    ],
)
def test_what_a_test_cannot_express_is_refused(model, options, cause):
    with pytest.raises(ropecheck.InputError, match=re.escape(cause)):
        emit_test(model, **{"lang": "c", "out": "test.c"} | options)
    assert not Path("test.c").exists()


def test_the_users_own_file_is_not_replaced():
    Path("rope.c").write_text("void rope(void);")
    result = cli("emit", "--model", "qwen3-8b", "--lang", "c", "--out", "rope.c")
    assert (result.exit_code, Path("rope.c").read_text()) == (2, "void rope(void);")
