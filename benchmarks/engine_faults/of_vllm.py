"""vLLM's faults, from the calls with which it builds rotary modules."""

import json
import os
import tempfile
from pathlib import Path

os.environ.update(VLLM_TARGET_DEVICE="cpu", CUDA_VISIBLE_DEVICES="", VLLM_LOGGING_LEVEL="ERROR")

import torch
from effect import print_effect, published, report, step_of
from transformers import AutoModel, GPTJConfig
from vllm.config import ModelConfig, VllmConfig, set_current_vllm_config
from vllm.model_executor.layers.rotary_embedding import get_rope

model = "internvl3-2b"
with tempfile.TemporaryDirectory() as directory:
    Path(directory, "config.json").write_text(json.dumps(published(model)["text_config"]), "utf-8")
    settings = ModelConfig(model=directory, skip_tokenizer_init=True, enforce_eager=True)
    text = settings.hf_text_config
    with set_current_vllm_config(VllmConfig(model_config=settings)):
        rope = get_rope(128, text.max_position_embeddings, rope_parameters=text.rope_parameters)
rows = len(rope.cos_sin_cache)
missing = settings.max_model_len - rows
print_effect(fault="dynamic", model=model, position=rows, missing_rows=missing)


def gpt_j_head(dtype: torch.dtype) -> torch.Tensor:
    """vLLM runs transformers' GPT-J, and builds it with `from_config`."""
    config = GPTJConfig(n_embd=64, n_head=1, n_layer=1)
    sin, cos = AutoModel.from_config(config, dtype=dtype).rotary_emb.embed_positions[1].chunk(2)
    return torch.cat((cos, sin))


got, wanted = (step_of(gpt_j_head(dtype)) for dtype in (torch.bfloat16, torch.float32))
report("gpt-j", "gpt-j-6b", got, wanted, 2047)
