"""Emitted tests, built with each language's real toolchain, formatter and linter."""

import functools
import re
import shlex
import subprocess

import pytest
from programs import BUILDS, MODELS, kernel_numbers, run

import ropecheck
from ropecheck.emit import emit_test

pytestmark = pytest.mark.integration
EVERY_BUILD = pytest.mark.parametrize("build", BUILDS)
HOSTILE = "a*/b??/\n\u2028\u202e</script>${x}%s{0}`'\"\\"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A build's folder, and the command of its program."""

    @functools.cache
    def built(build):
        folder = tmp_path_factory.mktemp("emitted")
        return folder, BUILDS[build](folder)

    return built


@pytest.fixture
def outcome(built):
    def outcome(build, model, **changes):
        command = [*built(build)[1], *kernel_numbers(model, **changes)]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stderr

    return outcome


@EVERY_BUILD
@pytest.mark.parametrize("model", MODELS)
def test_a_right_kernel_passes(outcome, build, model):
    assert outcome(build, model) == (0, "")


@EVERY_BUILD
@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        ("yarn", {"fault": "scaled base"}, r"position 1, pair 2\d "),
        ("yarn in bfloat16", {"fault": "scaled base"}, r"position \d+, pair "),
        ("yarn in bfloat16", {"gain": 1.006}, r"the pairs are 1\.00\d+ times as long"),
        ("plain", {"theta": 1.001}, r"position 1, pair \d+ .*got \S+, due \S+ within"),
        ("dynamic", {"theta": 1.001}, "position 1, pair"),
        ("llama3", {"other_pairing": True}, "position 1, pair 0 "),
        ("plain", {"fault": "float16 tables"}, "position 1, pair 0 "),
        ("plain", {"fault": "NaN"}, "position 200, pair 0 "),
        ("longrope", {"fault": "stray write"}, r"position 0.*x\[3071\] is in no pair"),
    ],
)
def test_a_wrong_kernel_fails_with_the_place_and_a_command(outcome, build, model, changes, message):
    status, printed = outcome(build, model, **changes)
    assert status == 1
    assert re.search(f"FAIL {message}", printed)
    assert f"ropecheck diagnose --model {MODELS[model][0]} " in printed


@pytest.mark.parametrize("build", ["go", "js"])
def test_the_printed_command_names_the_cause(built, outcome, build):
    _, printed = outcome(build, "yarn", fault="scaled base")
    command = re.search(r"^ +(ropecheck diagnose --model .*)", printed, re.MULTILINE)[1]
    program = shlex.join(map(str, [*built(build)[1], *kernel_numbers("yarn", "scaled base")]))
    words = [word.replace("PROGRAM", program) for word in shlex.split(command)]
    done = subprocess.run([*words, "-k", "edges"], capture_output=True, text=True)
    assert (done.returncode, "[yarn-formula]" in done.stdout) == (1, True), done.stdout


@pytest.mark.parametrize("build", ["go", "js"])
@pytest.mark.parametrize("model", ["yarn in bfloat16", "text of M-RoPE"])
def test_a_right_kernel_passes_through_the_serve_function(built, build, model):
    program = shlex.join(map(str, [*built(build)[1], *kernel_numbers(model)]))
    name, options = MODELS[model]
    port = f"cmd:{program} {{requests}} {{replies}}"
    assert ropecheck.check(port, model=name, contract="rounding", select="edges", **options).passed


def emitted_files(built, build, lang, suffix):
    """Those of the build, and one with the longest name and with text that tries to be code."""
    folder = built(build)[0]
    odd = folder / f"test_odd.{suffix}"
    model = folder / HOSTILE
    model.mkdir(parents=True, exist_ok=True)
    (model / "config.json").write_text(ropecheck.load_model("phi-4-mini").specs[0].config)
    emit_test(model, lang, odd, dtype="float16", name="a" * 24)
    return sorted(folder.glob(f"test[0-9_]*.{suffix}"))


def test_c_passes_clang_format_and_strict_warnings(built):
    files = emitted_files(built, "c", "c", "c")
    run("clang-format", "--dry-run", "--Werror", "--style=LLVM", *files)
    strict = ["-fsyntax-only", "-Werror", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion"]
    strict += ["-Wshadow", "-Wdouble-promotion", "-Wundef"]
    run("gcc", "-std=c99", "-Wmissing-prototypes", *strict, *files)
    run("clang++", "-xc++", "-std=c++11", *strict, *files)


def test_rust_passes_rustfmt_and_clippy(built):
    files = emitted_files(built, "rust", "rust", "rs")
    for edition in ("2021", "2024"):
        run("rustfmt", "--check", "--edition", edition, *files)
    library = files[0].with_name("lib.rs")
    library.write_text("".join(f"pub mod {file.stem};\n" for file in files))
    flags = ["--edition=2021", "--crate-type=lib", "--emit=metadata", "-Dwarnings"]
    run("clippy-driver", *flags, library.name, cwd=library.parent)


def test_go_passes_gofmt_and_vet(built):
    files = emitted_files(built, "go", "go", "go")
    assert run("gofmt", "-d", *files) == ""
    run("go", "vet", cwd=files[0].parent)


def test_javascript_passes_prettier_and_eslint(built):
    files = emitted_files(built, "js", "js", "mjs")
    common = files[0].with_name("test_common.cjs")
    emit_test("qwen3-8b", "js", common)
    run("prettier", "--check", *files, common)
    # ESLint's recommended rules, found beside ESLint itself.
    common.with_name("eslint.config.cjs").write_text("""
        const beside = require("node:module").createRequire(process.argv[1]);
        module.exports = [beside("@eslint/js").configs.recommended];
    """)
    run("eslint", "--max-warnings=0", *(file.name for file in (*files, common)), cwd=common.parent)
    assert "ropecheckTest" in run("node", "-p", "require(process.argv[1])", common)
