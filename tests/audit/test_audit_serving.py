"""Live models of transformers as they are served, and faults that only serving shows."""

import inspect

import pytest
from simulated import findings, outcomes
from tiny import tiny_model

from ropecheck.audit.driver import audit_model

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore")]

BOTH = "layers 0-1"
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "original_max_position_embeddings": 256,
    "short_factor": [1 + pair / 50 for pair in range(32)],
    "long_factor": [1 + pair / 4 for pair in range(32)],
}


def small(model_type="llama", **changes):
    return tiny_model(model_type, num_hidden_layers=2, **changes)


def with_positions(model, change):
    """`change` takes the position ids on their way into the model's tables."""

    def hook(module, arguments, named):
        if "position_ids" in named:
            return arguments, named | {"position_ids": change(named["position_ids"])}
        return (arguments[0], change(arguments[1])), named

    model.model.rotary_emb.register_forward_pre_hook(hook, with_kwargs=True)
    return model


def test_past_keys_that_are_rotated_again_at_each_step_are_named():
    from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

    def turn_the_past(module, arguments, named):
        cache = named.get("cache", named.get("past_key_values"))
        if named["hidden_states"].shape[1] == 1 and cache.get_seq_length(module.layer_idx):
            past = cache.layers[module.layer_idx]
            past.keys = apply_rotary_pos_emb(past.keys, past.keys, *named["position_embeddings"])[1]

    model = small()
    for layer in model.model.layers:
        layer.self_attn.register_forward_pre_hook(turn_the_past, with_kwargs=True)
    found = findings(audit_model(model))
    assert found[f"cache after decoding: {BOTH}"] == ["cache-rotated-again"]
    assert not {BOTH, f"prefill: {BOTH}", f"decoding: {BOTH}"} & set(found)


def test_a_position_that_stops_at_the_window_is_named():
    def from_cache_size(module, arguments, named):
        cache = named.get("cache", named.get("past_key_values"))
        if cache is not None and cache.get_seq_length() and named["input_ids"].shape == (1, 1):
            held = cache.layers[0].keys.shape[-2]
            return arguments, named | {"position_ids": named["input_ids"] * 0 + held}
        return None

    model = small("mistral", sliding_window=700)
    assert outcomes(audit_model(model))[f"cache past 700: {BOTH}"] == "pass"
    model.model.register_forward_pre_hook(from_cache_size, with_kwargs=True)
    assert findings(audit_model(model)) == {f"decoding past 700: {BOTH}": ["own-positions"]}


@pytest.mark.parametrize("tile", [64, 512])
def test_tiles_that_reuse_the_first_tile_are_named(tile):
    import torch

    model = with_positions(small(), lambda ids: ids[:, torch.arange(ids.shape[1]) % tile])
    assert findings(audit_model(model)) == {f"prefill: {BOTH}": ["own-positions"]}


def test_packed_position_ids_that_are_ignored_are_named():
    import torch

    def count_up(ids):
        return ids[:, :1] + torch.arange(ids.shape[1]) if len(ids) == 1 else ids

    run = audit_model(with_positions(small(), count_up))
    assert findings(run) == {f"packed sequences: {BOTH}": ["own-positions"]}


def test_bfloat16_positions_in_training_mode_are_named():
    model = small(attention_dropout=0.1)
    with_positions(model, lambda ids: ids.bfloat16() if model.training else ids)
    assert audit_model(model).outcome == "PASS"
    assert findings(audit_model(model.train())) == {BOTH: ["positions-narrow"]}


def test_a_model_that_trains_with_gradient_checkpointing_passes():
    model = small().train()
    model.gradient_checkpointing_enable()
    run = audit_model(model)
    assert (run.outcome, outcomes(run)[f"packed sequences: {BOTH}"]) == ("PASS", "pass")


def test_the_users_static_cache_is_used(monkeypatch):
    from transformers.cache_utils import StaticLayer

    model = small()
    model.generation_config.cache_implementation = "static"
    assert audit_model(model).outcome == "PASS"
    update = StaticLayer.update
    monkeypatch.setattr(
        StaticLayer, "update", lambda self, k, *rest, **named: update(self, -k, *rest, **named)
    )
    assert f"prefill: {BOTH}" in findings(audit_model(model, diagnose=False))


def test_the_users_fp8_cache_is_judged():
    model = small()
    model.generation_config.update(
        cache_implementation="quantized", cache_config={"backend": "fp8"}
    )
    run = audit_model(model)
    assert (run.outcome, outcomes(run)[f"cache after decoding: {BOTH}"]) == ("PASS", "pass")
    with_positions(model, lambda ids: ids + (ids.shape == (1, 1)) * (ids > 0))
    assert f"decoding: {BOTH}" in findings(audit_model(model, diagnose=False))


def test_a_compiled_model_runs_compiled():
    import torch

    def miscompiling(graph, example_inputs):
        for node in graph.graph.find_nodes(op="call_method", target="sin"):
            node.target = "cos"
        graph.recompile()
        return graph

    model = small()
    try:
        right = audit_model(torch.compile(model, backend="eager"), max_tokens=30)
        torch.compiler.reset()
        wrong = audit_model(torch.compile(model, backend=miscompiling), diagnose=False)
    finally:
        torch.compiler.reset()
    assert (right.outcome, wrong.outcome) == ("PASS", "FAIL")
    assert "keys only" in right.scope


@pytest.mark.parametrize("model_type", ["llama", "phi3"])
def test_decoding_crosses_longropes_switch(model_type):
    lengths = {"max_position_embeddings": 2048, "original_max_position_embeddings": 256}
    model = small(model_type, rope_parameters=LONGROPE, **lengths)
    run = audit_model(model)
    assert (run.outcome, outcomes(run)[f"decoding past 256: {BOTH}"]) == ("PASS", "pass")


def test_a_table_that_does_not_switch_while_decoding_is_found():
    model = small(rope_parameters=LONGROPE, max_position_embeddings=2048)
    tables = model.model.rotary_emb
    switching, fixed = tables.forward, inspect.unwrap(type(tables).forward)

    def forward(x, position_ids):
        is_decoding = position_ids.shape == (1, 1)
        return fixed(tables, x, position_ids) if is_decoding else switching(x, position_ids)

    tables.forward = forward
    assert set(findings(audit_model(model, diagnose=False))) == {f"decoding past 256: {BOTH}"}


def test_esm2_which_scales_q_before_the_rotation_passes():
    from transformers import EsmConfig, EsmForMaskedLM

    sizes = {"hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 64}
    config = EsmConfig(
        vocab_size=33,
        num_hidden_layers=2,
        pad_token_id=1,
        position_embedding_type="rotary",
        **sizes,
    )
    run = audit_model(EsmForMaskedLM(config).eval())
    assert (run.outcome, outcomes(run)[f"prefill: {BOTH}"]) == ("PASS", "pass")


@pytest.mark.parametrize("method", ["PromptTuningConfig", "PrefixTuningConfig", "LoraConfig"])
def test_a_model_with_a_peft_adapter_passes_and_its_fault_is_still_found(method):
    import peft

    options = {"lora_dropout": 0.5} if method == "LoraConfig" else {"num_virtual_tokens": 4}
    base = small()
    model = peft.get_peft_model(base, getattr(peft, method)(task_type="CAUSAL_LM", **options))
    assert audit_model(model.train(), max_tokens=100).outcome == "PASS"
    with_positions(base, lambda ids: ids * 2)
    assert audit_model(model, diagnose=False).outcome == "FAIL"


def test_a_loaded_model_is_judged_against_its_config_on_disk(tmp_path):
    from transformers import AutoModelForCausalLM

    small(rope_parameters={"rope_type": "default", "rope_theta": 5e5}).save_pretrained(tmp_path)
    lost = {"rope_type": "default", "rope_theta": 1e4}
    model = AutoModelForCausalLM.from_pretrained(tmp_path, rope_parameters=lost)
    run = audit_model(model)
    assert findings(run) == {BOTH: ["theta-default"]}
    assert "overrides=" in run.notes[-1]
    assert audit_model(model, overrides="rope_theta=10000", max_tokens=30).outcome == "PASS"
