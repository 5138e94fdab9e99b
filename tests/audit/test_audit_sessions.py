"""Models that are already loaded in onnxruntime and in MLX."""

import json

import numpy as np
import pytest
from simulated import CONFIG, findings, outcomes
from tiny import tiny_model

from ropecheck.audit.driver import audit_model
from ropecheck.core.errors import InputError

pytestmark = pytest.mark.integration

ONE_LAYER = CONFIG | {"num_hidden_layers": 1}
TINY_MLX = CONFIG | {"head_dim": 64, "num_key_value_heads": 2, "intermediate_size": 64}
TINY_MLX |= {"vocab_size": 128, "rms_norm_eps": 1e-6}
GRAPH = """
<ir_version: 10, opset_import: ["" : 23]>
layer (int64[batch, tokens] input_ids, int64[batch, tokens] position_ids)
    => (float[batch, 2, tokens, 64] "{output}")
{{
    gathered = Gather(keys, input_ids)
    by_head = Transpose<perm = [0, 2, 1, 3]>(gathered)
    "{output}" = RotaryEmbedding(by_head, cos, sin, position_ids)
}}
"""


def session(theta=500000.0, context=8192, output="present.0.key"):
    """A graph that is given its positions, as those of torch's exporter are."""
    import onnx.parser
    import onnxruntime

    model = onnx.parser.parse_model(GRAPH.format(output=output))
    angles = np.arange(context)[:, None] * theta ** (-np.arange(32) / 32)
    keys = np.random.default_rng(0).standard_normal((32, 2, 64))
    for name, values in {"keys": keys, "cos": np.cos(angles), "sin": np.sin(angles)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    return onnxruntime.InferenceSession(model.SerializeToString())


def test_a_graph_that_takes_positions_is_audited():
    right = audit_model(session(), model=ONE_LAYER)
    assert outcomes(right) == {"layer 0": "pass", "prefill: layer 0": "pass"}
    lost = audit_model(session(theta=10000.0), model=ONE_LAYER)
    assert findings(lost) == {"layer 0": ["theta-default"]}
    short = audit_model(session(context=2048), model=ONE_LAYER)
    assert findings(short) == {"positions from 2048": ["table-short"]}


def test_a_graph_without_a_cache_is_bad_input():
    with pytest.raises(InputError, match="it has no key cache"):
        audit_model(session(output="logits"), model=ONE_LAYER)


def mlx_checkpoint(directory, model_type, **changes):
    """A random model, saved by mlx-lm itself with the config that it is given."""
    import importlib

    import mlx.core as mx

    config = TINY_MLX | {"model_type": model_type} | changes
    architecture = importlib.import_module(f"mlx_lm.models.{model_type}")
    mx.random.seed(0)
    model = architecture.Model(architecture.ModelArgs.from_dict(config))
    model.save_weights(str(directory / "model.safetensors"))
    (directory / "config.json").write_text(json.dumps(config))
    return model


def test_a_loaded_mlx_model_is_audited_and_left_as_it_was(tmp_path):
    import mlx.core as mx

    def state():
        return model(mx.array([[1, 2, 3]])).tolist(), [type(each) for each in model.modules()]

    model = mlx_checkpoint(tmp_path, "llama")
    before = state()
    assert set(outcomes(audit_model(model, model=tmp_path)).values()) == {"pass"}
    assert state() == before
    model.layers[2].self_attn.rope.traditional = True
    assert findings(audit_model(model, model=tmp_path, max_tokens=30)) == {"layer 2": ["pairing"]}
    with pytest.raises(InputError, match="give model="):
        audit_model(model)


def test_a_directory_that_mlx_quantised_goes_to_mlx(tmp_path):
    from mlx_lm.utils import quantize_model

    model, config = quantize_model(mlx_checkpoint(tmp_path, "llama"), TINY_MLX, 64, 4)
    model.save_weights(str(tmp_path / "model.safetensors"))
    (tmp_path / "config.json").write_text(json.dumps(config))
    run = audit_model(tmp_path, in_process=True, max_tokens=100)
    assert (run.outcome, run.port.split()[0]) == ("PASS", "MLX")


def test_mlx_lm_is_blamed_for_ignoring_rope_parameters(tmp_path):
    """transformers 5 saves theta only there, and mlx-lm 0.32.2's Llama does not read it."""
    theta = {"rope_type": "default", "rope_theta": 500000.0}
    tiny_model("llama", num_hidden_layers=2, rope_parameters=theta).save_pretrained(tmp_path)
    run = audit_model(tmp_path, engine="mlx", in_process=True)
    assert findings(run) == {"layers 0-1": ["theta-default"]}


def test_llama_4_passes_in_mlx_across_its_attention_chunk(tmp_path):
    text = TINY_MLX | {"model_type": "llama4_text", "attention_chunk_size": 64, "use_qk_norm": True}
    text |= {"interleave_moe_layer_step": 4, "intermediate_size_mlp": 64, "attention_bias": False}
    text |= {"num_experts_per_tok": 1, "num_local_experts": 2, "rope_scaling": None}
    model = mlx_checkpoint(tmp_path, "llama4", text_config=text)
    run = audit_model(model, model=tmp_path, max_tokens=100)
    assert (run.outcome, findings(run)) == ("PASS", {})
    assert "decoding past 64" in {case.series for case in run.cases}


def test_attention_sinks_and_a_ring_buffer_pass_in_mlx(tmp_path):
    options = {"sliding_window": 48, "num_local_experts": 2, "num_experts_per_tok": 1}
    unscaled = {"rope_scaling": {"rope_type": "default"}}
    model = mlx_checkpoint(tmp_path, "gpt_oss", **options, **unscaled)
    run = audit_model(model, model=tmp_path, max_tokens=100)
    assert set(outcomes(run).values()) == {"pass"}
    assert "cache past 48" in {case.series for case in run.cases}
