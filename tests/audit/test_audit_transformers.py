"""Live models of transformers, tiny and random."""

import pytest
from simulated import findings, outcomes
from tiny import decoder_architectures, tiny_model

from ropecheck.audit.driver import audit_model
from ropecheck.core.errors import InputError

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore")]

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
SCALINGS = {
    "yarn": YARN,
    "dynamic": {"rope_type": "dynamic", "factor": 4.0},
    "longrope": {
        "rope_type": "longrope",
        "original_max_position_embeddings": 512,
        "short_factor": [1 + pair / 50 for pair in range(32)],
        "long_factor": [1 + pair / 4 for pair in range(32)],
    },
}
MLA, MROPE = {"deepseek_v2", "deepseek_v3", "minicpm3"}, {"qwen2_vl_text", "qwen3_vl_text"}
HYBRID = {"bamba", "falcon_h1", "lfm2", "qwen3_next", "zamba2"}
SKIP_PADDING = "--skip 'left-padded batch'"


def scaled(name, model_type="llama", **more):
    parameters = {"rope_theta": 1e5, **SCALINGS[name], **more}
    return tiny_model(model_type, rope_parameters=parameters, max_position_embeddings=2048)


def test_nine_in_ten_architectures_pass_and_none_is_blamed():
    """With -s it prints the count that docs/evidence.md gives."""
    passed, unpadded, blamed, others = set(), set(), {}, {}
    for name in decoder_architectures():
        try:
            model = tiny_model(name)
        except Exception as error:
            others[name] = f"no tiny model: {error}"
            continue
        try:
            run = audit_model(model, max_tokens=40, diagnose=False)
        except InputError as error:
            others[name] = str(error)
            continue
        if {case.scope_flags for case in run.cases if case.incomplete} == {SKIP_PADDING}:
            # Some architectures raise on a padded batch. They are listed apart.
            unpadded.add(name)
            run = audit_model(model, max_tokens=40, diagnose=False, skip=("left-padded batch",))
        if run.passed:
            passed.add(name)
        elif run.exit_status == 1:
            blamed[name] = findings(run)
        else:
            others[name] = next(case.reason for case in run.cases if case.incomplete)
    total = len(passed) + len(blamed) + len(others)
    print(f"\n{len(passed)} of {total} pass", *map(": ".join, others.items()), sep="\n")
    print(f"Only with {SKIP_PADDING}:", *sorted(passed & unpadded))
    assert not unpadded & {"llama", *HYBRID}
    assert not blamed
    assert passed >= MLA | MROPE | HYBRID | {"dory", "hrm_text", "minimax", "zaya"}
    assert len(passed) >= 0.9 * total, others


@pytest.mark.parametrize(
    ("name", "phrase"), [("qwen3_next", "no prefix reuse"), ("minimax", "no chunked prefill")]
)
def test_a_way_of_feeding_that_a_model_lacks_is_outside_the_scope(name, phrase):
    run = audit_model(tiny_model(name), max_tokens=80, diagnose=False)
    assert run.passed
    assert phrase in run.scope


@pytest.mark.parametrize("name", SCALINGS)
def test_a_live_model_is_left_as_it_was(name):
    import torch
    from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

    def state():
        return (
            {key: x.tolist() for key, x in model.named_buffers()},
            [repr(vars(module)) for module in model.modules()],
            torch.get_rng_state().tolist(),
            dict(vars(ALL_ATTENTION_FUNCTIONS)),
        )

    model = scaled(name).train()
    before = state()
    assert audit_model(model).passed
    assert state() == before


def test_a_whole_vision_language_model_is_audited_on_each_axis():
    model = tiny_model("qwen3_vl")
    assert set(outcomes(audit_model(model)).values()) == {"pass"}

    def swap_axes(module, arguments):
        hidden, positions = arguments
        return hidden, positions[[0, 2, 1]]

    model.model.language_model.rotary_emb.register_forward_pre_hook(swap_axes)
    assert findings(audit_model(model)) == {"layers 0-5": ["mrope-axes"]}


def test_padding_that_is_counted_in_the_positions_is_named():
    import torch

    def from_cache_length(module, arguments, named):
        if named.get("attention_mask") is not None and len(named["input_ids"]) == 2:
            tokens = named["input_ids"].shape[1]
            named["position_ids"] = torch.arange(named["attention_mask"].shape[1])[None, -tokens:]
        return arguments, named

    model = tiny_model("llama")
    model.model.register_forward_pre_hook(from_cache_length, with_kwargs=True)
    assert findings(audit_model(model)) == {"left-padded batch: layers 0-5": ["own-positions"]}


def test_mlas_share_of_the_magnitude_is_looked_for_in_the_softmax_scale():
    model = scaled("yarn", "deepseek_v3", mscale=1.0, mscale_all_dim=1.0)
    assert audit_model(model).passed
    model.model.layers[2].self_attn.scaling = model.config.qk_head_dim**-0.5
    assert findings(audit_model(model)) == {"softmax scale: layer 2": ["softmax-scale"]}


def test_a_lost_magnitude_is_named_given_the_checkpoint(tmp_path):
    model = scaled("yarn")
    model.save_pretrained(tmp_path)
    assert outcomes(audit_model(model, model=tmp_path))["magnitude"] == "pass"
    model.model.rotary_emb.attention_scaling = 1.0
    assert findings(audit_model(model, model=tmp_path)) == {"magnitude": ["magnitude-missing"]}


def test_a_model_without_a_cache_or_without_weights_is_bad_input(tmp_path):
    model = tiny_model("llama")
    model.config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"cannot be loaded: .*model\.safetensors"):
        audit_model(tmp_path, in_process=True)
    with pytest.raises(InputError, match="no key cache"):
        audit_model(tiny_model("mamba"), model=model.config.to_dict())
