"""keras-hub: the rotary layer of the backbone that it builds from a Hugging Face config."""

import json
import os
from functools import lru_cache
from typing import Any

os.environ["KERAS_BACKEND"] = "torch"

from keras_hub.src.utils.transformers.preset_loader import TransformersPresetLoader

import ropecheck
from rope_ports.adapters.common import loading
from rope_ports.adapters.tiny_checkpoint import shrunk
from ropecheck import RopeSpec, Unsupported

# The attention of these hands a whole head to one rotary layer.
MODEL_TYPES = ("gpt_oss", "llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe")


@ropecheck.port(args="x,positions,spec", layout="bthd", framework="torch")
def port(x: Any, positions: Any, spec: RopeSpec) -> Any:
    if spec.to_config().get("model_type") not in MODEL_TYPES:
        raise Unsupported("this port does not reach that architecture's rotation")
    rope = _rope(spec.config, str(x.dtype).removeprefix("torch."))
    return rope(x, positions=positions)


@lru_cache(maxsize=1)
def _rope(config: str, dtype: str) -> Any:
    small = shrunk(json.loads(config)) | {"num_hidden_layers": 1}
    with loading("keras-hub"):
        loader = TransformersPresetLoader("", small)
        backbone = loader.load_backbone(loader.check_backbone_class(), False, dtype=dtype)
    layers = backbone._flatten_layers()
    return next(layer for layer in layers if type(layer).__name__.endswith("RotaryEmbedding"))
