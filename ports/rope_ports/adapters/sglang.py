"""SGLang as a port: the rotary module of the model that it builds from the config, on the CPU.

    ropecheck run --model qwen3-8b-yarn --port sglang --python .sglang/bin/python

It calls the module's PyTorch path, which shares its tables with the CUDA kernels. Where SGLang
finds no GPU, its rotary module imports vLLM, so that must be installed too.
"""

import os
from functools import lru_cache
from typing import Any

# SGLang reads these as it is imported. Model cards advise the second with a longer context.
os.environ.update(CUDA_VISIBLE_DEVICES="", SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN="1")

import torch
from sglang.srt import distributed, runtime_context
from sglang.srt.configs import model_execution
from sglang.srt.configs.load_config import LoadConfig
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.layers.dp_attention import initialize_dp_attention
from sglang.srt.layers.moe import initialize_moe_config
from sglang.srt.layers.rotary_embedding import apply_rotary_pos_emb, factory
from sglang.srt.model_executor.model_runner_components import load_model_utils
from sglang.srt.model_loader.loader import _initialize_model
from sglang.srt.model_loader.utils import set_default_torch_dtype
from sglang.srt.server_args import ServerArgs

import ropecheck
from rope_ports.adapters import serving
from rope_ports.adapters.common import (
    Array,
    loading,
    model_config,
    model_directory,
    require_text_rotation,
)
from ropecheck import RopeSpec

ENGINE = "SGLang"


@ropecheck.port(
    conventions=(
        "SGLang is started with --context-length at the model's longest context",
        "SGLang fixes dynamic NTK's theta for the longest context, whatever the call: "
        "--set length=configured declares that",
        serving.PERMUTATION,
    ),
)
def port(q: Array, k: Array, positions: Array, spec: RopeSpec) -> tuple[Array, Array]:
    """q and k are `[tokens, heads, head_dim]`, in float32, float16 or bfloat16."""
    require_text_rotation(spec, positions)
    built = _build(model_config(spec, positions), q.dtype.name, spec.max_position)
    return serving.rotate(built, q, k, positions, spec)


@lru_cache(maxsize=1)
def _build(config: str, dtype: str, context: int | None) -> serving.Built:
    """The steps of SGLang's scheduler that lead up to a model, without the weights."""
    serving.require_table_fits(config)
    # It keeps every model's tables for good, and would hand one model's to the next.
    factory._ROPE_DICT.clear()
    with loading(ENGINE), model_directory(config) as directory:
        arguments = ServerArgs(
            model_path=str(directory),
            device="cpu",
            dtype=dtype,
            context_length=context,
            disable_radix_cache=True,
            skip_tokenizer_init=True,
        )
        arguments.resolve_once()
        ranks = runtime_context.SpawnRanks(world_rank=0, gpu_id=0)
        runtime_context.publish(arguments, role="scheduler", ranks=ranks)
        initialize_moe_config()
        settings = ModelConfig.from_server_args(arguments)
        _start_groups(arguments)
        role = model_execution.ModelRole.TARGET
        runtime_context.install_model_execution_configs(
            model_execution.resolve_model_execution_configs({role: settings})
        )
        with (
            model_execution.model_role_scope(role),
            set_default_torch_dtype(settings.dtype),
            serving.WithoutWeights(),
        ):
            model = _initialize_model(settings, LoadConfig())
        load_model_utils.reserve_rope_cache_for_long_sequences(model, settings)
    for decoder in model.modules():
        if hasattr(decoder, "rotary_emb_local"):
            return serving.Built(ENGINE, _as_in_gemma_3(decoder), settings.context_len)
    return serving.with_layer_modules(ENGINE, model, settings.context_len)


def _as_in_gemma_3(decoder: Any) -> serving.Rotation:
    """Its layers get their tables from the model. They use their own module only with Intel AMX."""

    def rotation(spec: RopeSpec, q: Any, k: Any, positions: Any) -> tuple[Any, Any]:
        is_local = decoder.layers[spec.layer_index or 0].self_attn.is_sliding
        module = decoder.rotary_emb_local if is_local else decoder.rotary_emb
        cos, sin = (table[0] for table in module(q, positions[None]))
        q, k = apply_rotary_pos_emb(q, k, cos, sin)
        return q, k

    return rotation


def _start_groups(arguments: ServerArgs) -> None:
    if torch.distributed.is_initialized():
        return
    distributed.init_distributed_environment(1, 0, serving.group_address(), 0, "gloo")
    distributed.initialize_model_parallel()
    initialize_dp_attention(server_args=arguments)
