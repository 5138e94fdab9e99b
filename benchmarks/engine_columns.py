"""The engines of docs/engines.md, and checking one of them."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec
from canary_servers import DidNotLoad, add_to_ollama, llama_server, ollama_server, to_ggufs
from engine_results import BOTH, ROOT, Column, Effect, Result, fault_script

from ropecheck import InputError, check_matrix
from ropecheck.canary.driver import run_canary_audit
from ropecheck.canary.folder import write_canary
from ropecheck.models import load_model
from ropecheck.options.settings import Settings
from ropecheck.results import Run

HOME = Path(os.environ.get("ROPECHECK_ENGINES", ROOT / ".engines"))
# The one case that this leaves out repeats the last positions in a very long call.
MAX_TOKENS = 300
# A first call imports much of the engine.
TIMEOUT = 900
# How far a server's column reaches. Past a sliding window, Ollama reads every prompt anew.
SERVED_POSITIONS = {"llama-server": 1024, "Ollama": 500}
_CONDA = {"llama.cpp": "ROPECHECK_GGML", "ollama": "ROPECHECK_OLLAMA"}


class Engine(NamedTuple):
    """`environment` is one that `.ci/engines` makes, and `packages` give the versions.

    An engine with no `port` is a server, and is checked with a canary.
    """

    port: str | None
    packages: tuple[str, ...]
    environment: str | None = None
    dtypes: tuple[str, ...] = BOTH

    @property
    def python(self) -> str:
        return str(HOME / self.environment / "bin/python") if self.environment else sys.executable


def _library(package: str, dtypes: tuple[str, ...] = BOTH) -> Engine:
    name = package.removesuffix("-kernel").replace("-", "_")
    return Engine(f"benchmarks/engine_ports/with_{name}.py", (package,), "libraries", dtypes)


ENGINES = {
    "transformers": Engine("transformers", ("transformers",)),
    "vLLM": Engine("vllm", ("vllm", "transformers"), "vllm"),
    "SGLang": Engine("sglang", ("sglang", "transformers"), "sglang"),
    "llama.cpp": Engine("llama.cpp", ("llama.cpp", "transformers"), "converter", ("float32",)),
    "llama-server": Engine(None, ("llama.cpp", "transformers"), "converter", ()),
    "Ollama": Engine(None, ("ollama",), dtypes=()),
    "mlx-lm": Engine("mlx", ("mlx-lm", "mlx")),
    "litgpt": _library("litgpt"),
    "torchtune": _library("torchtune"),
    "keras-hub": _library("keras-hub"),
    "rotary-embedding-torch": _library("rotary-embedding-torch"),
    "ggml": Engine("ggml", ("llama.cpp",), dtypes=("float32",)),
    "onnxruntime": Engine("onnxruntime", ("onnxruntime",), dtypes=("float32",)),
    "OpenVINO": _library("openvino", ("float32",)),
    "Liger": _library("liger-kernel", ("float32",)),
}


def prepare() -> None:
    os.chdir(ROOT)
    os.environ.setdefault("ROPECHECK_CONVERTER", str(HOME / "converter/convert_hf_to_gguf.py"))


def check(name: str, models: Sequence[str]) -> Column:
    engine = ENGINES[name]
    if engine.port is None:
        with TemporaryDirectory() as scratch:
            results = dict(_served(name, models, Path(scratch)))
    else:
        cells = check_matrix(
            models,
            engine.port,
            dtypes=engine.dtypes,
            python=engine.python,
            max_tokens=MAX_TOKENS,
            timeout=TIMEOUT,
            jobs=1,  # Some engines take gigabytes.
        ).cells
        results = {
            model: _result({cell.dtype: cell.run for cell in cells if cell.model == model})
            for model in models
        }
    versions = {package: _version(package, engine.python) for package in engine.packages}
    return Column(versions, results, effects(name))


def _result(by_dtype: dict[str, Run]) -> Result:
    runs = by_dtype.values()
    cases = [case for run in runs for case in run.cases]
    if errors := [run for run in runs if run.outcome == "ERROR"]:
        return Result("error", reason=errors[0].error)
    if failing := tuple(dtype for dtype, run in by_dtype.items() if run.outcome == "FAIL"):
        findings = dict.fromkeys(finding.id for case in cases for finding in case.findings)
        return Result("fail", tuple(filter(None, failing)), tuple(findings))
    declined = [case.reason for case in cases if case.incomplete]
    reason = next(iter(declined), None)
    if not any(case.measured for case in cases):
        return Result("unchecked", reason=reason)
    return Result("partial" if declined else "pass", reason=reason)


def _served(name: str, models: Sequence[str], scratch: Path) -> Iterator[tuple[str, Result]]:
    """Each model's canary, through the server's own converter and with its default flags."""
    canaries = []
    for model in models:
        try:
            write_canary(load_model(model), scratch / model, SERVED_POSITIONS[name])
            canaries.append(scratch / model)
        except InputError:
            yield model, Result("unchecked", reason="the architecture has no canary")
    if name == "llama-server" and canaries:
        to_ggufs(canaries, Path(os.environ["ROPECHECK_CONVERTER"]), ENGINES[name].python)
    for canary in canaries:
        try:
            result = _result({"": _audit(name, canary)})
        except (DidNotLoad, InputError) as problem:
            lines = [line for line in str(problem).splitlines() if "error" in line] or [
                str(problem)
            ]
            reason = re.sub(r"http://\S+ |[\d.]+ E ", "", lines[0]).replace(str(scratch), "")
            result = Result("unchecked", reason=reason[:160])
        print(canary.name, result, file=sys.stderr)
        yield canary.name, result


def _audit(name: str, canary: Path) -> Run:
    settings = Settings(contract="rounding", max_position=SERVED_POSITIONS[name], timeout=TIMEOUT)
    if name == "Ollama":
        with ollama_server(canary.parent) as server:
            add_to_ollama(server.url, canary, canary.parent)
            return run_canary_audit(canary, server.url, None, settings)
    if not (gguf := canary.with_name(f"{canary.name}.gguf")).exists():
        raise DidNotLoad("the converter does not take it")
    with llama_server(gguf, context=SERVED_POSITIONS[name]) as server:
        return run_canary_audit(canary, server.url, None, settings)


def effects(name: str) -> dict[str, Effect]:
    """Those that the engine's script shows, if it has one."""
    if not fault_script(name).exists():
        return {}
    lines = subprocess.check_output([ENGINES[name].python, fault_script(name)])
    found = msgspec.json.Decoder(Effect).decode_lines(lines)
    return {each.fault: each for each in found if each.shows_fault}


def _version(package: str, python: str) -> str:
    if package in _CONDA:
        (record,) = Path(os.environ[_CONDA[package]], "conda-meta").glob(f"{package}-*.json")
        return str(json.loads(record.read_text("utf-8"))["version"])
    code = f"from importlib.metadata import version; print(version({package!r}))"
    return subprocess.check_output([python, "-c", code], text=True).strip()
