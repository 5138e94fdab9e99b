"""The examples in Rust, torch and jax, and the quickstart's kernel.

The C example is run in test_library_ports.py, and the file port in test_file_ports.py.
"""

import re
import subprocess
from pathlib import Path

import pytest

import ropecheck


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
    assert "8 passed" in done.stdout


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
