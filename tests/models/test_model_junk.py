"""Any value in any key gives a model or an InputError, never a crash."""

import contextlib
import json
import random

import pytest

from ropecheck import InputError
from ropecheck.models import load_model, preset_names
from ropecheck.models.summary import summarise

JUNK = [None, True, 0, -1, 3, 0.5, 1e308, 10**400, float("nan"), "", "yarn", [], [0], [[]], {}]
JUNK += [{"a": {}}, {"full_attention": None}, ["full_attention"], [1, 0, 1], "null"]
EXTRA_KEYS = """rope_theta rope_scaling rope_parameters rope_type type factor truncate attn_factor
    layer_types no_rope_layers no_rope_layer_interval per_layer_config mrope_section rotary_dim
    partial_rotary_factor head_dim qk_rope_head_dim rope_scaling_layers layer_rope_theta alpha
    original_max_position_embeddings text_config model_type architectures attn_config"""
ROUNDS = 40
TYPES = ["mystery", "granite_swa", "step3p5", "deepseek_v4", "olmo_hybrid", "molmo2_text"]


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
            assert all(0 < layer.mscale < 1e4 for layer in summarise(model).layers)
