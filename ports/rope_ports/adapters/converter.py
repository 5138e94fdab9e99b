"""llama.cpp's convert_hf_to_gguf.py, run on a tiny checkpoint."""

import importlib
import logging
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from rope_ports.adapters.common import Array
from ropecheck import InputError

_REMEDY = "set ROPECHECK_CONVERTER to the convert_hf_to_gguf.py in llama.cpp's source"


@cache
def load_converter() -> Any:
    """The script as a module. It puts its own gguf package first on the path."""
    if not os.environ.get("ROPECHECK_CONVERTER"):
        raise InputError(f"llama.cpp's converter was not found: {_REMEDY}")
    path = Path(os.environ["ROPECHECK_CONVERTER"]).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"{path} does not exist: {_REMEDY}")
    sys.path.insert(0, str(path.parent))
    logging.getLogger("hf-to-gguf").setLevel(logging.ERROR)
    return importlib.import_module(path.stem)


def convert(checkpoint: Path, out: Path, vocabulary: int) -> None:
    """The steps of the script's `main` with `--outtype f32`.

    The tokenizer is left out, since the script takes only those that it knows by their hashes.
    """
    script = load_converter()
    base, text = script.ModelBase, script.ModelType.TEXT
    architecture = script.get_model_architecture(base.load_hparams(checkpoint, False), text)
    find_class = getattr(script, "get_model_class", base.from_model_architecture)
    model = find_class(architecture)(checkpoint, script.gguf.LlamaFileType.ALL_F32, out)
    model = getattr(model, "impl", model)  # Mistral's class hands all its work to another.

    def set_vocab() -> None:
        model.gguf_writer.add_tokenizer_model("none")
        model.gguf_writer.add_vocab_size(vocabulary)

    model.set_vocab = set_vocab
    model.write()


def channel_orders(checkpoint: Path, converted: Path) -> dict[tuple[str, int], Array]:
    """By ("q" or "k", layer): the checkpoint's row for each row of the converted projection.

    The converter permutes some architectures' rows to suit ggml's pairing. The weights are
    random, so each row's values tell where it came from. Fused projections are left out.
    """
    origins = {
        row.tobytes(): index
        for file in checkpoint.glob("*.safetensors")
        for name, weight in load_file(file).items()
        if name.endswith(("q_proj.weight", "k_proj.weight"))
        for index, row in enumerate(weight)
    }
    orders = {}
    for tensor in load_converter().gguf.GGUFReader(converted).tensors:
        match tensor.name.split("."):
            case ["blk", layer, "attn_q" | "attn_k" as projection, "weight"]:
                rows = [origins.get(row.tobytes()) for row in tensor.data]
                if None not in rows:
                    orders[projection.removeprefix("attn_"), int(layer)] = np.array(rows)
    return orders
