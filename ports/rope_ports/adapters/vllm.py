"""vLLM as a port: the rotary module of the model that it builds from the config, on the CPU.

    ropecheck run --model qwen3-8b-yarn --port vllm --python .vllm/bin/python

It calls the module's PyTorch path, which shares its tables with the CUDA kernels.
"""

import copy
import json
import os
from functools import lru_cache
from typing import Any

# vLLM reads these as it is imported. With no GPU in sight, any of its wheels runs on the CPU.
os.environ.update(VLLM_TARGET_DEVICE="cpu", CUDA_VISIBLE_DEVICES="")
# Without this it refuses the --max-model-len that model cards advise with YaRN.
os.environ["VLLM_ALLOW_LONG_MAX_MODEL_LEN"] = "1"
os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")

import torch
from vllm import ModelRegistry, distributed
from vllm.config import ModelConfig, VllmConfig, set_current_vllm_config
from vllm.model_executor.layers import rotary_embedding
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.utils.torch_utils import set_default_torch_dtype

import ropecheck
from rope_ports.adapters import serving, transformers
from rope_ports.adapters.common import (
    Array,
    loading,
    model_config,
    model_directory,
    require_text_rotation,
)
from ropecheck import RopeSpec, Unsupported
from ropecheck.core.scalings import LongRope, Yarn

ENGINE = "vLLM"


@ropecheck.port(
    conventions=(
        "vLLM picks LongRoPE's table from max_model_len, not from the call: it gets its default, "
        "the original length, where the case fits in that, and otherwise the longest context",
        "with YaRN, vLLM is started with --max-model-len at the model's longest context",
        serving.PERMUTATION,
    ),
)
def port(q: Array, k: Array, positions: Array, spec: RopeSpec) -> tuple[Array, Array]:
    """q and k are `[tokens, heads, head_dim]`, in float32, float16 or bfloat16."""
    require_text_rotation(spec, positions)
    built = _build(model_config(spec, positions), q.dtype.name, _max_model_len(spec))
    return serving.rotate(built, q, k, positions, spec)


def _max_model_len(spec: RopeSpec) -> int | None:
    """What a user would pass for this case. None leaves vLLM's default."""
    if isinstance(spec.scaling, LongRope) and (spec.seq_len or 0) > (spec.original_length or 0):
        return spec.max_position or spec.seq_len
    return spec.max_position if isinstance(spec.scaling, Yarn) else None


@lru_cache(maxsize=2)
def _build(config: str, dtype: str, max_model_len: int | None) -> serving.Built:
    serving.require_table_fits(config)
    # It keeps every model's tables for good, and would hand one model's to the next.
    rotary_embedding._ROPE_DICT.clear()
    with loading(ENGINE), model_directory(config) as directory:
        _import_architectures(json.loads(config).get("architectures", ()))
        settings = ModelConfig(
            model=str(directory),
            dtype=dtype,
            max_model_len=max_model_len,
            enforce_eager=True,
            skip_tokenizer_init=True,
            language_model_only=True,
        )
        whole = VllmConfig(model_config=settings)
        with set_current_vllm_config(whole):
            _start_groups()
            with set_default_torch_dtype(settings.dtype), serving.WithoutWeights():
                model = initialize_model(whole)
    if settings.using_transformers_backend():
        return serving.Built(ENGINE, _through_transformers(model), settings.max_model_len)
    return serving.with_layer_modules(ENGINE, model, settings.max_model_len)


def _through_transformers(model: Any) -> serving.Rotation:
    """vLLM runs many architectures as transformers' models, whose rotary module it adjusts."""
    decoder = model.model.get_decoder()
    if not hasattr(decoder, "rotary_emb"):
        raise Unsupported(f"no rotary module was found in {ENGINE}'s model")

    def rotation(spec: RopeSpec, q: Any, k: Any, positions: Any) -> tuple[Any, Any]:
        # A copy, since dynamic NTK keeps state between calls.
        module = copy.deepcopy(decoder.rotary_emb)
        ids = positions.unsqueeze(-2)
        return transformers.rotate(decoder.config, spec.layer_type, q, k, ids, module)

    return rotation


def _import_architectures(names: list[str]) -> None:
    """Otherwise vLLM starts a second Python to look at each class, which takes many seconds."""
    for name in set(names) & ModelRegistry.models.keys():
        ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())


def _start_groups() -> None:
    """Which groups there are depends on the model: only one with experts has a group for them."""
    if torch.distributed.is_initialized():
        distributed.destroy_model_parallel()
    else:
        distributed.init_distributed_environment(1, 0, serving.group_address(), 0, "gloo")
    distributed.initialize_model_parallel()
