"""The examples, and the quickstart's kernel.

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


@pytest.mark.integration
def test_the_quickstart_goes_from_a_fault_through_rounding_to_a_pass(root, check_model):
    page = (root / "docs/quickstart.md").read_text("utf-8")
    kernel, fix = re.findall(r"```python\n(.*?)```", page, re.DOTALL)

    def verdicts(source, **settings):
        Path("kernel.py").write_text(source, "utf-8")
        run = check_model("kernel.py", "llama-3.1-8b", **settings)
        return run.exit_status, {case.verdict for case in run.cases}

    fixed = re.sub(r" +inv_freq = .*\n", lambda line: line[0] + fix, kernel)
    assert verdicts(kernel) == (1, {"fault"})
    assert verdicts(fixed) == (1, {"rounding"})
    assert verdicts(fixed, contract="budget") == (0, {"match"})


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
