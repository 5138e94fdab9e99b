"""Any value in any key gives a model or an InputError, never a crash."""

import contextlib
import json
import random

import pytest

from ropecheck import InputError
from ropecheck.models import load_model, preset_names
from ropecheck.models.diff import diff_models
from ropecheck.models.gguf import config as gguf_config
from ropecheck.models.gguf.families import families
from ropecheck.models.gguf.header import GgufHeader
from ropecheck.models.summary import summarise

JUNK = [None, True, 0, -1, 3, 0.5, 1e308, 10**400, float("nan"), "", "yarn", [], [0], [[]], {}]
JUNK += [{"a": {}}, {"full_attention": None}, ["full_attention"], [1, 0, 1], "null"]
EXTRA_KEYS = """rope_theta rope_scaling rope_parameters rope_type type factor truncate attn_factor
    layer_types no_rope_layers no_rope_layer_interval per_layer_config mrope_section rotary_dim
    partial_rotary_factor head_dim qk_rope_head_dim rope_scaling_layers layer_rope_theta alpha
    original_max_position_embeddings text_config model_type architectures attn_config
    num_hidden_layers sliding_window_pattern rope_ratio rotary seq_length block_configs yarn
    compress_ratios index_head_dim llama_4_scaling attn_scale use_scaled_rope audio_config
    auto_map model_config rotating_layers position_embedding_base context_window_size"""
ROUNDS = 15
TYPES = ["mystery", "granite_swa", "step3p5", "deepseek_v4", "olmo_hybrid", "molmo2_text"]
TYPES += ["chatglm", "qwen", "internlm", "nemotron-nas", "lfm2", "recurrent_gemma", "zamba2"]
TYPES += ["new"]


def dicts_in(value):
    if isinstance(value, dict):
        yield value
        for inner in value.values():
            yield from dicts_in(inner)


@pytest.mark.parametrize("name", preset_names())
def test_junk_in_a_config_or_an_override(name, load):
    rng = random.Random(name)
    spec = load_model(name).specs[0]
    for _ in range(ROUNDS):
        config = spec.to_config()
        levels = list(dicts_in(config))
        if rng.random() < 0.3:
            config.get("text_config", config)["model_type"] = rng.choice(TYPES)
        overrides = []
        for _ in range(rng.randint(1, 3)):
            level = rng.choice(levels)
            key = rng.choice([*level, *EXTRA_KEYS.split()])
            value = json.dumps(rng.choice(JUNK))
            if rng.random() < 0.5:
                level[key] = json.loads(value)
            else:
                overrides.append(f"{key}={value}")
        with contextlib.suppress(InputError):
            model = load(config, *overrides, pairing=rng.choice([None, "half"]))
            summarise(load(config, part=model.parts[-1]))
            assert all(0 < layer.mscale < 1e4 for layer in summarise(model).layers)


GGUF_KEYS = """block_count nextn_predict_layers context_length full_attention_interval
    attention.head_count attention.head_count_kv attention.key_length attention.key_length_swa
    attention.key_length_mla attention.sliding_window attention.sliding_window_pattern
    attention.rope_pattern attention.recurrent_layers attention.compress_ratios
    attention.temperature_scale attention.indexer.key_length rope.freq_base rope.freq_base_swa
    rope.dimension_count rope.dimension_count_swa rope.dimension_sections rope.scaling.type
    rope.scaling.factor rope.scaling.alpha rope.scaling.attn_factor rope.scaling.yarn_attn_factor
    rope.scaling.original_context_length rope.scaling.yarn_log_multiplier"""
GGUF_JUNK = [True, 0, -1, 3, 64, 0.5, 3e38, 2**63, float("nan"), float("inf"), "", "yarn", []]
GGUF_JUNK += [[0], [[]], [1, 0, 1, 1], None]
GGUF_TENSORS = [{}, {}, {"rope_freqs": (1.0, 2.0, 3.0, 4.0)}, {"rope_freqs": (1.0, 1e30) * 2}]


def test_junk_in_a_gguf_of_any_architecture(tmp_path, monkeypatch):
    path = tmp_path / "model.gguf"
    path.write_bytes(b"GGUF")
    rng, read = random.Random(0), 0
    for family in list(families()) * 2:
        keys = {"block_count": 4, "embedding_length": 16, "attention.head_count": 2}
        keys |= {"context_length": 4096}
        keys |= {"attention.sliding_window_pattern": [1, 1, 0, 1], "attention.sliding_window": 8}
        keys |= {"rope.scaling.type": rng.choice(["yarn", "linear"]), "rope.scaling.factor": 2}
        keys |= {key: rng.choice(GGUF_JUNK) for key in rng.sample(GGUF_KEYS.split(), 2)}
        metadata = {f"{family}.{key}": value for key, value in keys.items()}
        header = GgufHeader(
            metadata | {"general.architecture": family}, rng.choice(GGUF_TENSORS), {}
        )
        monkeypatch.setattr(gguf_config, "read_header", lambda _, header=header: header)
        with contextlib.suppress(InputError):
            assert all(0 < layer.mscale < 1e4 for layer in summarise(load_model(path)).layers)
            assert not diff_models("llama-2-7b", path).same
            read += 1
    assert read > 30
