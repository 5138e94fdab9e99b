"""The engines of docs/engines.md, and checking one of them."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import msgspec
from ropecheck.run.matrix.results import Cell

from ropecheck.run.matrix.driver import check_matrix

ROOT = Path(__file__).resolve().parent.parent
FAULTS = ROOT / "benchmarks/engine_faults"
HOME = Path(os.environ.get("ROPECHECK_ENGINES", ROOT / ".engines"))
# The one case that this leaves out repeats the last positions in a very long call.
MAX_TOKENS = 300
# A first call imports much of the engine.
TIMEOUT = 900
BOTH = ("float32", "bfloat16")


class Engine(NamedTuple):
    """`environment` is one that `.ci/engines` makes, and `packages` give the versions."""

    port: str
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


class Effect(msgspec.Struct, frozen=True):
    """A line that a script in engine_faults prints.

    At `position`, the wrong pairs are up to `radians` off; or a table ends there, and lacks
    `missing_rows`. `gain` is the magnitude as a share of the right one.
    """

    fault: str
    model: str
    position: int
    wrong_pairs: int = 0
    pairs: int = 0
    radians: float = 0
    gain: float = 1
    missing_rows: int = 0

    @property
    def shows_fault(self) -> bool:
        return self.wrong_pairs > 0 or self.gain != 1 or self.missing_rows > 0


class Column(msgspec.Struct):
    """One engine's results, as its file has them."""

    versions: dict[str, str]
    cells: list[Cell]
    effects: dict[str, Effect] = {}


class Fault(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An entry of faults.toml. The script of the first of its `engines` gives its effect.

    A `convention` fails only until `--set` declares it, and is not counted as a fault.
    """

    id: str
    engines: tuple[str, ...]
    models: tuple[str, ...]
    cause: str
    source: str
    convention: bool = False
    dtypes: tuple[str, ...] = BOTH

    def covers(self, engine: str, cell: Cell) -> bool:
        is_named = any(fnmatchcase(cell.model, pattern) for pattern in self.models)
        return engine in self.engines and is_named and cell.dtype in self.dtypes


def read_faults() -> list[Fault]:
    text = (FAULTS / "faults.toml").read_text("utf-8")
    return msgspec.toml.decode(text, type=dict[str, list[Fault]])["fault"]


def prepare() -> None:
    os.chdir(ROOT)
    os.environ.setdefault("ROPECHECK_CONVERTER", str(HOME / "converter/convert_hf_to_gguf.py"))


def check(name: str, models: Sequence[str]) -> Column:
    engine = ENGINES[name]
    matrix = check_matrix(
        models,
        engine.port,
        dtypes=engine.dtypes,
        python=engine.python,
        max_tokens=MAX_TOKENS,
        timeout=TIMEOUT,
        jobs=1,  # Some engines take gigabytes.
    )
    versions = {package: _version(package, engine.python) for package in engine.packages}
    return Column(versions, list(matrix.cells), effects(name))


def fault_script(name: str) -> Path:
    return FAULTS / f"of_{re.sub('[.-]', '_', name.lower())}.py"


def effects(name: str) -> dict[str, Effect]:
    """Those that the engine's script shows, if it has one."""
    if not fault_script(name).exists():
        return {}
    lines = subprocess.check_output([ENGINES[name].python, fault_script(name)])
    found = msgspec.json.Decoder(Effect).decode_lines(lines)
    return {each.fault: each for each in found if each.shows_fault}


def _version(package: str, python: str) -> str:
    if package == "llama.cpp":
        (record,) = Path(os.environ["ROPECHECK_GGML"], "conda-meta").glob("llama.cpp-*.json")
        return str(json.loads(record.read_text("utf-8"))["version"])
    code = f"from importlib.metadata import version; print(version({package!r}))"
    return subprocess.check_output([python, "-c", code], text=True).strip()
