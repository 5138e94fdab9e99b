"""A port that only reads and writes files. It needs numpy and safetensors, and not ropecheck.

As a command that is started for each call (examples/command has the faster kind):

    ropecheck run --model qwen3-8b --port "cmd:python examples/file_port.py" --contract budget

Or on another machine, on a whole directory:

    ropecheck export --model qwen3-8b --out inputs
    python examples/file_port.py inputs outputs
    ropecheck run --model qwen3-8b --port outputs --contract budget
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save_file

Array = NDArray[Any]
HANDLED = {
    "scaling": None,
    "axes": None,
    "rotary_offset": 0,
    "pairing": "half",
    "output_pairing": "half",
    "direction": 1,
}
# These keys are there only if they are set, and each changes the result.
UNHANDLED = {"exponents", "op", "norm", "query_scale"}


def rotate(x: Array, positions: Array, theta: float, rotary_dim: int) -> Array:
    pairs = rotary_dim // 2
    turns = np.exp(1j * positions[:, None, None] * theta ** -(np.arange(pairs) / pairs))
    turned = (x[..., :pairs] + 1j * x[..., pairs:rotary_dim]) * turns
    y = x.copy()
    y[..., :pairs], y[..., pairs:rotary_dim] = turned.real, turned.imag
    return y


def answer(source: Path, result: Path) -> None:
    with safe_open(source, "numpy") as file:
        header = json.loads(file.metadata()["ropecheck"])
        spec, metadata, outputs = header["spec"], {"id": header["id"]}, {}
        if file.get_slice("q").get_dtype() != "F32":
            metadata["unsupported"] = "only float32"
        elif unhandled := UNHANDLED & spec.keys():
            metadata["unsupported"] = f"no {' or '.join(sorted(unhandled))}"
        elif any(spec[field] != value for field, value in HANDLED.items()):
            metadata["unsupported"] = "only unscaled halves at the start of a head"
        else:
            positions = file.get_tensor("positions")
            for name in ("q", "k"):
                x = file.get_tensor(name)
                outputs[f"out_{name}"] = rotate(x, positions, spec["theta"], spec["rotary_dim"])
    result.parent.mkdir(parents=True, exist_ok=True)
    save_file(outputs, result, metadata)


if __name__ == "__main__":
    source, result = map(Path, sys.argv[1:])
    if source.is_dir():
        for path in source.rglob("*.safetensors"):
            answer(path, result / path.relative_to(source))
    else:
        answer(source, result)
