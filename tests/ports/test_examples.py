"""The examples, and the kernels in the quick start and the porter's guide.

Those in C are run in test_library_ports.py and test_c_functions.py, and the file port in
test_file_ports.py.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ropecheck
from ropecheck.emit import emit_test

TWO_PAIRINGS = """
    [[case]]
    name = "partial"
    head_dim = 16
    rotary_dim = 12
    pairing = ["half", "interleaved"]
    positions = [0, 1, 7, 4000, 3]
    q_heads = 3
"""


def statuses(run):
    return {case.status for case in run.cases}


def assert_passes_what_it_takes(run, at_least):
    assert statuses(run) == {"pass", "skip"}
    assert run.counts["pass"] >= at_least
    skips = (case.reason for case in run.cases if case.status == "skip")
    assert all(reason.startswith("unsupported: ") for reason in skips)


@pytest.fixture(scope="module")
def rust_library(root, tmp_path_factory):
    target = tmp_path_factory.mktemp("rust")
    command = ["cargo", "build", "--release", "--offline", "--locked", "--target-dir", target]
    subprocess.run(command, cwd=root / "examples/rust", check=True)
    (library,) = (path for path in target.glob("release/librope.*") if path.suffix != ".d")
    return library


@pytest.mark.integration
def test_the_rust_example_equals_the_reference(rust_library, cli):
    run = ropecheck.check(rust_library, contract="ulp:0", diagnose=False)
    assert_passes_what_it_takes(run, at_least=30)
    done = cli("run", "--model", "llama-3.1-8b", "--port", rust_library)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout


@pytest.mark.integration
@pytest.mark.parametrize(
    ("example", "model", "reference", "at_least"),
    [("torch_port.py", "gpt-oss-20b", "rounded", 50), ("jax_port.py", "llama-3.1-8b", "ftz", 40)],
)
def test_a_framework_example_holds_the_budget(
    root, check_model, example, model, reference, at_least
):
    port = root / "examples" / example
    run = ropecheck.check(port, contract="budget", reference=reference, diagnose=False)
    assert_passes_what_it_takes(run, at_least)
    assert {"narrow-bfloat16-normal", "narrow-float16-normal"} <= {
        case.name for case in run.cases if case.status == "pass"
    }
    assert statuses(check_model(port, model, contract="budget")) == {"pass"}


@pytest.mark.integration
@pytest.mark.parametrize("example", ["torch_port.py", "jax_port.py"])
def test_a_framework_example_with_a_sign_flipped_is_a_fault(root, check, example):
    source = (root / "examples" / example).read_text("utf-8")
    Path(example).write_text(source.replace("x0 * cos - x1 * sin", "x0 * cos + x1 * sin"), "utf-8")
    run = check(example, contract="budget", in_process=True)
    assert {case.verdict for case in run.cases} == {"fault"}


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def findings(run):
    return {finding.id for case in run.cases for finding in case.findings}


def test_the_quickstart_goes_from_a_named_fault_to_a_pass(root):
    kernel, fix = code_blocks(root / "docs/quickstart.md", "c")
    (in_python,) = code_blocks(root / "docs/quickstart.md", "python")
    settings = {"model": "llama-3.1-8b", "contract": "rounding", "select": "edges"}
    Path("kernel.py").write_text(in_python)
    assert findings(ropecheck.check("kernel.py:rope", **settings)) == {"scaling-dropped"}
    settings["args"] = "x,heads,pos"
    Path("rope.c").write_text(kernel)
    assert findings(ropecheck.check("rope.c:rope", **settings)) == {"scaling-dropped"}
    Path("rope.c").write_text(re.sub(r" +float freq = .*\n", lambda line: line[0] + fix, kernel))
    assert ropecheck.check("rope.c:rope", **settings).exit_status == 0


@pytest.mark.integration
@pytest.mark.parametrize("is_fixed", [False, True])
def test_the_porters_guide_gets_the_same_verdict_from_run_and_from_cargo_test(root, is_fixed):
    source = "".join(code_blocks(root / "docs/guides/porting.md", "rust"))
    if is_fixed:
        source = re.sub(r"let slow = .*", "let slow = plain / 4.0;", source)
    Path("src").mkdir()
    Path("src/lib.rs").write_text(source)
    Path("Cargo.toml").write_text(
        '[package]\nname = "engine"\nedition = "2021"\n[lib]\ncrate-type = ["lib", "cdylib"]\n'
    )
    emit_test("qwen3-8b-yarn", "rust", "src/rope_test.rs")
    tested = subprocess.run(["cargo", "test", "--offline", "--lib"], capture_output=True, text=True)
    assert ("1 passed" if is_fixed else "FAIL position 1, pair 24") in tested.stdout
    subprocess.run(["cargo", "build", "--offline"], check=True)
    (library,) = (*Path("target/debug").glob("*.so"), *Path("target/debug").glob("*.dylib"))
    settings = {"args": "x:f32,heads:usize,pos:i64", "contract": "rounding", "select": "edges"}
    run = ropecheck.check(f"{library}:rope_c", model="qwen3-8b-yarn", **settings)
    assert (run.exit_status, findings(run)) == ((0, set()) if is_fixed else (1, {"yarn-formula"}))


@pytest.mark.integration
@pytest.mark.parametrize("command", ["go run rope.go", "java Rope.java", "node rope.mjs"])
def test_a_command_example_passes_what_it_takes_and_declines_the_rest(root, check, command):
    shutil.copytree(root / "examples/command", ".", dirs_exist_ok=True)
    cases = """
        [defaults]
        head_dim = 16
        rotary_dim = 12
        q_heads = 3
        positions = [0, 1, 7, 4000, { stop = 2000 }]
        [[case]]
        name = "declined"
        scaling = { type = "linear", factor = 2.0 }
        [[case]]
        name = "narrow"
        dtype = "float16"
        [[case]]
        name = "taken"
        theta = 1e17
    """
    run = check(f"cmd:{command} {{requests}} {{replies}}", cases, contract="rounding", timeout=300)
    assert [case.status for case in run.cases] == ["skip", "skip", "pass"]


def with_a_change(path, old, new):
    """A copy in the working directory."""
    source = path.read_text("utf-8")
    assert old in source
    Path(path.name).write_text(source.replace(old, new), "utf-8")
    return path.name


@pytest.mark.integration
@pytest.mark.skipif(sys.platform != "linux", reason="Triton is built for Linux only")
def test_the_triton_example_equals_the_reference_under_the_interpreter(root, check, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    example = root / "examples/triton_kernel.py"
    settings = {"framework": "torch", "args": "positions,q,k,cos_sin_cache,is_neox"}
    assert check(f"{example}:rope", TWO_PAIRINGS, contract="ulp:0", **settings).counts == {
        "pass": 2
    }
    unmasked = with_a_change(example, "(head < heads) & (pair < pairs)", "pair < pairs")
    run = check(f"{unmasked}:rope", TWO_PAIRINGS, **settings)
    assert {case.verdict for case in run.cases} == {"fault"}


@pytest.mark.integration
def test_the_wgsl_example_holds_rounding(root, check, check_model):
    folder = root / "examples/wgsl"
    run = check_model(folder / "shader_port.py", "phi-2", contract="rounding")
    assert statuses(run) == {"pass"}
    with_a_change(folder / "rope.wgsl", "p.offset + ", "")
    run = check(shutil.copy(folder / "shader_port.py", "."), TWO_PAIRINGS, contract="rounding")
    assert {case.verdict for case in run.cases} == {"fault"}


@pytest.mark.integration
@pytest.mark.skipif(not shutil.which("nvcc"), reason="it needs the CUDA toolkit")
def test_the_cuda_example_holds_the_budget_on_a_gpu_and_says_so_where_there_is_none(root, check):
    folder = root / "examples/cuda"
    command = ["nvcc", "-O2", "-shared", "-Xcompiler", "-fPIC", folder / "rope.cu", "-o", "rope.so"]
    subprocess.run(command, check=True)
    args = "x,positions,inv_freq,mscale,tokens,heads,head_dim,rotary_dim,is_neox"
    settings = {"header": folder / "rope.h", "args": args, "contract": "budget"}
    run = check("./rope.so:rope_cuda", TWO_PAIRINGS, **settings)
    no_driver, no_device = "the port returned 35", "the port returned 100"
    assert run.passed or {case.reason for case in run.cases} <= {no_driver, no_device}
    assert len(run.cases) == 2


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("", "", "pass"),
        ("slots % PAGE_SIZE] =", "positions % PAGE_SIZE] =", "error"),
        ("PAGE_SIZE] = rotated(k)", "PAGE_SIZE] = k", "fail"),
    ],
)
def test_the_paged_cache_recipe_checks_what_reaches_the_cache(root, check, old, new, status):
    port = with_a_change(root / "examples/paged_cache.py", old, new)
    assert statuses(check(port, TWO_PAIRINGS, in_process=True)) == {status}
