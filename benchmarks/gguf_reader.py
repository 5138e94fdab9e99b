"""Hold the GGUF reader to the arguments that a real libllama passes to its rope operator.

    ROPECHECK_GGML=PREFIX ROPECHECK_CONVERTER=convert_hf_to_gguf.py python benchmarks/gguf_reader.py

Each model is shrunk, given random weights and converted. libllama then decodes one token, and
its evaluation callback shows every layer's rope nodes. The exit status is 1 if a layer is misread,
or if fewer than 20 architectures were compared.
"""

import argparse
import io
import logging
import math
import re
import struct
import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import transformers

from rope_ports.adapters import converter
from rope_ports.adapters.common import loading
from rope_ports.adapters.llama_cpp import Rope, watch_one_token
from rope_ports.adapters.tiny_checkpoint import VOCABULARY, write_tiny_checkpoint
from ropecheck import RopeSpec, Unsupported
from ropecheck.audit import libllama
from ropecheck.core.arrays import Array
from ropecheck.core.scalings import LongRope
from ropecheck.models import DoesNotRotate, load_model, preset_names
from ropecheck.models.gguf.config import read_gguf
from ropecheck.models.gguf.header import read_header
from ropecheck.oracle import frequencies, magnitude

LEAST_ARCHITECTURES = 20
CONTEXT = 256
TOLERANCE = 1e-5
NORMAL, NEOX, MROPE, IMROPE = 0, 2, 8, 40
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}
LINEAR = {"rope_type": "linear", "factor": 2.0}
HYBRID = {
    "layer_types": ["mamba", "attention"] * 4,
    "mamba_n_heads": 8,
    "hidden_size": 256,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
}
# Beside the presets: transformers' default configs, with these keys.
DEFAULTS: list[tuple[str, dict[str, Any]]] = [
    *((name, {}) for name in ("arcee", "cohere", "ernie4_5", "gemma", "granite", "granitemoe")),
    *((name, {}) for name in ("olmo", "olmoe", "qwen2_moe", "seed_oss", "smollm3")),
    ("gpt2", {"n_ctx": 1024}),
    ("nemotron", {"num_key_value_heads": 2, "partial_rotary_factor": 0.5}),
    ("cohere2", {"rotary_pct": 1.0}),
    ("lfm2", {"layer_types": ["conv", "full_attention"] * 4, "block_ff_dim": 64}),
    ("hunyuan_v1_dense", {"head_dim": 64}),
    ("exaone4", {"num_hidden_layers": 64, "head_dim": 32}),
    *((name, {}) for name in ("apertus", "olmo2", "qwen3_5_text")),
    ("bloom", {"n_head": 2}),
    ("llama", {"rope_parameters": LINEAR | {"rope_theta": 2e4}}),
    ("qwen2", {"rope_parameters": YARN | {"rope_theta": 1e6, "beta_fast": 8.0}}),
    ("granitemoehybrid", HYBRID),
]


class Arguments(NamedTuple):
    """The arguments of one rope node. `width` is that of the tensor that it was handed."""

    width: int
    rotary_dim: int
    mode: int
    original_length: int
    theta: float
    scale: float
    ramp_weight: float
    gain: float
    beta_fast: float
    beta_slow: float
    sections: tuple[int, ...]
    divisors: Array | None

    def frequencies(self) -> Array:
        pairs = np.arange(self.rotary_dim // 2)
        plain = self.theta ** (-2 * pairs / self.rotary_dim)
        if self.divisors is not None:
            plain = plain / self.divisors[: len(pairs)]
        if not self.ramp_weight:
            return np.asarray(plain * self.scale)
        low = max(math.floor(self.pair_with_turns(self.beta_fast)), 0)
        high = min(math.ceil(self.pair_with_turns(self.beta_slow)), self.rotary_dim - 1)
        kept = self.ramp_weight * (1 - np.clip((pairs - low) / max(high - low, 0.001), 0, 1))
        return np.asarray(plain * (self.scale * (1 - kept) + kept))

    def pair_with_turns(self, turns: float) -> float:
        wavelengths = self.original_length / (turns * math.tau)
        return self.rotary_dim * math.log(wavelengths) / (2 * math.log(self.theta))

    def magnitude(self) -> float:
        return self.gain * (1 - 0.1 * math.log(self.scale)) if self.ramp_weight else self.gain


def arguments_of(node: Rope) -> Arguments:
    fields = struct.unpack_from("5i6f4i", node.parameters)
    divisors = None if node.factors is None else np.frombuffer(node.factors, np.float32)
    return Arguments._make((node.width, *fields[1:3], *fields[4:11], fields[11:], divisors))


def misreadings(spec: RopeSpec, rope: Arguments) -> Iterator[str]:
    # Latent attention hands the operator its rotated block alone.
    if rope.width != (spec.rotary_dim if spec.rotary_offset else spec.head_dim):
        yield "head_dim"
    if spec.pairing != ("interleaved" if rope.mode == NORMAL else "half"):
        yield "pairing"
    if spec.rotary_dim != rope.rotary_dim:
        yield "rotary_dim"
        return
    if not np.allclose(frequencies(spec), rope.frequencies(), rtol=TOLERANCE, atol=1e-20):
        yield "frequencies"
    if not math.isclose(magnitude(spec), rope.magnitude(), rel_tol=TOLERANCE):
        yield "magnitude"
    if spec.axes != axes_of(rope):
        yield "axes"


def axes_of(rope: Arguments) -> tuple[int, ...] | None:
    """A pair that no section claims is counted to the first axis, as the models have it."""
    if rope.mode == MROPE:
        return tuple(axis for axis, size in enumerate(rope.sections) for _ in range(size))
    if rope.mode == IMROPE:
        pairs = range(rope.rotary_dim // 2)
        return tuple(i % 3 if i < 3 * rope.sections[i % 3] else 0 for i in pairs)
    return None


def check(path: Path) -> tuple[list[str], tuple[str, ...]]:
    """What is misread, under the overrides that the reader's warnings give for llama.cpp."""
    try:
        overrides = read_gguf(path.name, path).engine_overrides
    except DoesNotRotate:
        return (["it rotates"] if watch_one_token(path, CONTEXT) else []), ()
    scalings = [spec.scaling for spec in load_model(path).specs]
    switches = [each.original_max_position for each in scalings if isinstance(each, LongRope)]
    wrong = []
    for length in (CONTEXT, *(switch + CONTEXT for switch in switches)):
        specs = load_model(path, overrides=overrides, seq_len=length).layers
        watched = watch_one_token(path, length)
        if not watched:
            wrong.append("no rope node was seen")
        for index, spec in enumerate(specs):
            ropes = [arguments_of(node) for node in watched.get(index, ())]
            if bool(spec) != bool(ropes):
                wrong.append(f"whether layer {index} rotates")
            elif spec:
                wrong += [what for rope in ropes for what in misreadings(spec, rope)]
    return list(dict.fromkeys(wrong)), overrides


def convert(checkpoint: Path, path: Path) -> None:
    """The converter first gets the config as it is written, and transformers' only if it must.

    A newer transformers renames keys that it looks for, and LongRoPE's tables are then lost.
    """
    try:
        with mock.patch.object(transformers.AutoConfig, "from_pretrained", side_effect=ValueError):
            converter.convert(checkpoint, path, VOCABULARY)
    except KeyError:
        converter.convert(checkpoint, path, VOCABULARY)


def scalings_in(path: Path) -> str:
    try:
        specs = load_model(path).specs
    except DoesNotRotate:
        return "no rotation"
    return ", ".join(sorted({spec.scaling.kind for spec in specs if spec.scaling}))


def default_config(model_type: str, keys: dict[str, Any]) -> dict[str, Any]:
    config = transformers.CONFIG_MAPPING[model_type](**{"num_hidden_layers": 8} | keys)
    published: dict[str, Any] = config.to_dict()
    model_class = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    return published | keys | {"architectures": [model_class.__name__]}


def configs() -> Iterator[tuple[str, dict[str, Any]]]:
    for name in preset_names():
        config = load_model(name).specs[0].to_config()
        if config.get("model_type") == "gemma4":  # The converter needs the key, though it is null.
            config["text_config"].setdefault("moe_intermediate_size", None)
        yield name, config
    for model_type, keys in DEFAULTS:
        yield model_type, default_config(model_type, keys)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", dest="text", default="", help="only the models whose name matches")
    text = parser.parse_args().text
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.disable(logging.WARNING)
    agreeing: list[str] = []
    misread: list[str] = []
    for name, config in (each for each in configs() if re.search(text, each[0])):
        with tempfile.TemporaryDirectory() as directory:
            checkpoint, path = Path(directory, "checkpoint"), Path(directory, "model.gguf")
            try:
                with loading("the converter or libllama"), redirect_stderr(io.StringIO()):
                    write_tiny_checkpoint(config, checkpoint)
                    convert(checkpoint, path)
                    libllama.Model(path).close()
            except Unsupported as error:
                print(f"{name:24} not run: {str(error)[:150]}", flush=True)
                continue
            family = read_header(path).metadata["general.architecture"]
            scalings = scalings_in(path)
            wrong, overrides = check(path)
        outcome = f"MISREAD: {', '.join(wrong)}" if wrong else "agrees"
        declared = "".join(f" --set {override}" for override in overrides)
        print(f"{name:24} {family:14} {scalings:13} {outcome}{declared}", flush=True)
        (misread if wrong else agreeing).append(family)
    count = len(set(agreeing))
    print(f"\n{len(agreeing)} models of {count} architectures agree; {len(misread)} are misread")
    return 1 if misread or (count < LEAST_ARCHITECTURES and not text) else 0


if __name__ == "__main__":
    sys.exit(main())
