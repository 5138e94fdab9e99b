"""Every text architecture in the installed transformers: we give its rotation, or we refuse.

Run with -s to see the figures and each refusal.
"""

import copy
import dataclasses
import inspect
import json
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from ropecheck import InputError, Unsupported
from ropecheck.models import load_model
from ropecheck.oracle import exact_rotation, frequencies, magnitude, query_factors

pytestmark = pytest.mark.integration

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
SIZES = ("hidden_size", "num_attention_heads")
SWITCHED_ON = {
    "esm": {"position_embedding_type": "rotary"},
    "granitemoehybrid": {"position_embedding_type": "rope"},
    "zamba2": {"use_mem_rope": True},
}
# transformers cannot run these with their default sizes, so the sparse and scaled forms set some.
RUNNABLE = {
    "cohere_compass_text": {"rope_parameters": {"full_attention": {"rope_theta": 1e4}}},
    "glm4_moe": {"head_dim": 128},
    "glm4v_moe_text": {"head_dim": 128},
    "glm4v_text": {"head_dim": 64},
    "glm_image_text": {"head_dim": 64},
    "qwen3_omni_moe_text": {"head_dim": 128},
}


@pytest.fixture(scope="module")
def config_classes():
    """Each config with a rope field whose model has a rotary module that takes position_ids."""
    import transformers

    from rope_ports.adapters.transformers import modeling_module, rotary_class

    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    found = {}
    for model_type, config_class in transformers.CONFIG_MAPPING.items():
        fields = {field.name for field in dataclasses.fields(config_class)}
        if (
            not fields & {"rope_parameters", "rope_theta", "rotary_dim"}
            or config_class.default_rope_type != "default"
            or "Vision" in config_class.__name__
            or model_type != config_class.model_type
        ):
            continue
        config = config_class()
        try:
            rotary = rotary_class(modeling_module(config), config)
        except Unsupported:
            continue
        if "position_ids" in inspect.signature(rotary.forward).parameters:
            found[model_type] = config_class
    return found


def full(config_class):
    settings = json.loads(config_class().to_json_string(use_diff=False))
    if config_class.model_type == "granitemoehybrid":
        del settings["layer_types"]  # By default none of its layers has attention.
    return settings


def bare(config_class):
    return {"model_type": config_class.model_type}


def sparse(config_class):
    """Sizes unlike the default ones, under the architecture's own names."""
    defaults = {field.name: field.default for field in dataclasses.fields(config_class)}
    names = [config_class.attribute_map.get(name, name) for name in SIZES]
    sizes = {name: 2 * defaults[name] for name in names if defaults.get(name)}
    if len(sizes) < len(names):
        sizes = {}
    return bare(config_class) | sizes | copy.deepcopy(RUNNABLE.get(config_class.model_type, {}))


def scaled(config_class):
    """The full config, with YaRN and another theta in every rope dict."""
    settings = full(config_class) | copy.deepcopy(RUNNABLE.get(config_class.model_type, {}))
    if settings.get("head_dim", 0) is None:
        # transformers' YaRN fails on a null head_dim.
        settings["head_dim"] = settings["hidden_size"] // settings["num_attention_heads"]
    outer = settings.get("rope_parameters") or {}
    for table in [value for value in outer.values() if isinstance(value, dict)] or [outer]:
        kept = {name: table[name] for name in ("mrope_section",) if name in table}
        if "partial_rotary_factor" in table and table.get("rope_type") != "proportional":
            kept["partial_rotary_factor"] = table["partial_rotary_factor"]
        table.clear()
        table.update(YARN, rope_theta=54321.0, **kept)
    return settings


def legacy(config_class):
    """Flat keys, as transformers 4 wrote them."""
    return bare(config_class) | {"rope_theta": 54321.0, "rope_scaling": dict(YARN)}


def their_head_dim(config):
    if hasattr(config, "qk_nope_head_dim"):
        return config.qk_nope_head_dim + config.qk_rope_head_dim
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def difference(spec, config):
    """How transformers' rotation differs from the spec, or None."""
    import torch

    from rope_ports.adapters.transformers import layer_config, rotate

    if spec.head_dim != their_head_dim(layer_config(config, spec.layer_type)):
        return "head_dim"
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3, 2, spec.head_dim)).astype(np.float32)
    positions = np.array([[1, 5, 11], [1, 7, 2], [1, 3, 13]])
    positions = positions[: spec.axis_count] if spec.axes else positions[0]
    # Token 0 sets each pair to (1, 0) at position 1, and so comes back as m·(cos f, sin f).
    x[0] = 0
    x[0, :, spec.channels()[0]] = 1
    ids = torch.tensor(positions).unsqueeze(-2)
    outputs = rotate(copy.deepcopy(config), spec.layer_type, *[torch.tensor(x)] * 2, ids)
    for output in (tensor.numpy().astype(np.float64) for tensor in outputs):
        cos, sin = (output[0, 0, channels] for channels in spec.channels(output=True))
        if not np.allclose(np.hypot(cos, sin), magnitude(spec), rtol=1e-6, atol=0):
            return "scale or pairing"
        if not np.allclose(np.arctan2(sin, cos) * spec.direction, frequencies(spec), 1e-5, 0):
            return "frequencies"
        if not np.allclose(output, exact_rotation(spec, x, positions), rtol=0, atol=2e-5):
            return "pairing or axes"
    return None


def judge(settings, path):
    """("same", ""), or else "refused", "warned", "wrong" or "unrunnable" with the reason."""
    from rope_ports.adapters.transformers import text_config

    path.write_text(json.dumps(settings))
    try:
        model = load_model(path, part="text")
        if model.writes_halves and model.specs[0].pairing == "interleaved":
            model = load_model(path, overrides=["output_pairing=half"])
    except InputError as error:
        return "refused", str(error).removeprefix(f"{path}: ")
    try:
        config = text_config(settings)
        faults = [(spec.layer_type, difference(spec, config)) for spec in model.specs]
    except (Unsupported, KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        return "unrunnable", f"{type(error).__name__}: {error}"
    if wrong := [fault for fault in faults if fault[1]]:
        warned = any("transformers keeps" in warning for warning in model.warnings)
        return "warned" if warned else "wrong", f"{wrong} {model.warnings}"
    return "same", ""


@pytest.mark.parametrize("make", [full, bare, sparse, scaled, legacy])
def test_every_architecture_is_understood_or_refused(make, config_classes, tmp_path):
    results = {
        model_type: judge(make(config_class) | SWITCHED_ON.get(model_type, {}), tmp_path / "c.json")
        for model_type, config_class in config_classes.items()
    }
    counts = Counter(status for status, _ in results.values())
    print(f"\n{make.__name__}: {len(results)} architectures, {dict(counts)}")
    for model_type, (status, reason) in results.items():
        if status != "same":
            print(f"  {status} {model_type}: {reason[:150]}")
    assert len(results) > 150
    assert {name: why for name, (status, why) in results.items() if status == "wrong"} == {}
    assert counts["warned"] <= (make is legacy)
    # Many newer architectures have no flat form, in transformers or here.
    assert counts["same"] >= (0.75 if make is legacy else 0.9) * len(results)


@pytest.mark.parametrize(
    "misreading", ["rope_theta=10001", "pairing=interleaved", "direction=-1", "rotary_dim=64"]
)
def test_a_misreading_is_judged_wrong(misreading, tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "load_model", partial(load_model, overrides=[misreading]))
    assert judge({"model_type": "llama"}, tmp_path / "c.json")[0] == "wrong"


def test_no_other_config_beside_a_rotation_is_misread(config_classes, tmp_path):
    """Wrappers, vision and audio towers, and text models that rotate with no rotary module."""
    import transformers
    from huggingface_hub.errors import StrictDataclassError

    results = {}
    for model_type, config_class in transformers.CONFIG_MAPPING.items():
        sources = Path(inspect.getfile(config_class)).parent.glob("modeling_*.py")
        if model_type in config_classes or not any(b"rotary" in p.read_bytes() for p in sources):
            continue
        try:
            settings = full(config_class)
        except (ValueError, ImportError, AttributeError, StrictDataclassError):
            continue  # It has no defaults, or needs another library.
        results[model_type] = judge(settings, tmp_path / "c.json")
    counts = Counter(status for status, _ in results.values())
    print(f"\nothers: {len(results)} configs, {dict(counts)}")
    assert counts["same"] > 30
    unchecked = {name for name, (status, _) in results.items() if status not in ("same", "refused")}
    # The adapter cannot run the rotary module of these with their default configs.
    unrunnable = {"cohere_compass", "granite4_vision", "granite4_vision_text", "liquid_codec"}
    assert unchecked <= unrunnable, [results[name] for name in unchecked]


def test_default_context_lengths_and_head_counts(config_classes):
    from ropecheck.models.config.architectures import find_architecture

    for model_type, config_class in config_classes.items():
        architecture = find_architecture(model_type)
        fields = {field.name: field.default for field in dataclasses.fields(config_class)}
        if architecture and architecture.name == model_type and not architecture.refusal:
            for name in (*SIZES, "max_position_embeddings", "num_key_value_heads"):
                if name in fields:
                    assert architecture.defaults.get(name) == fields[name], (model_type, name)


def test_a_multimodal_config_finds_its_text_model_unnamed(config_classes, tmp_path):
    import transformers
    from huggingface_hub.errors import StrictDataclassError

    checked = 0
    for model_type, config_class in transformers.CONFIG_MAPPING.items():
        if "text_config" not in config_class.sub_configs:
            continue
        try:
            inner = config_class().text_config.model_type
        except (ValueError, ImportError, AttributeError, StrictDataclassError):
            continue  # It has no default text model, or its vision model needs another library.
        if inner in config_classes:
            named = judge({"model_type": inner}, tmp_path / "c.json")
            unnamed = judge({"model_type": model_type, "text_config": {}}, tmp_path / "c.json")
            assert unnamed[0] in (named[0], "unrunnable"), (model_type, unnamed)
            checked += unnamed[0] == "same"
    assert checked > 80


TINY = {
    "hidden_size": 64,
    "intermediate_size": 16,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_hidden_layers": 8,
    "vocab_size": 16,
    "pad_token_id": 0,
}
FEW_EXPERTS = {"moe_intermediate_size": 8, "num_experts_per_tok": 1, "num_experts": 2}


@pytest.mark.parametrize(
    ("model_type", "extra"),
    [
        ("afmoe", FEW_EXPERTS),
        ("cohere2", {}),
        ("cohere2_moe", FEW_EXPERTS | {"first_k_dense_replace": 2}),
        ("exaone4", {}),
        ("gemma3_text", {}),
        ("gemma4_text", {"hidden_size_per_layer_input": 0}),
        ("granite_swa", {"layer_rope_theta": [0, 100, 100, 100, 0, 100, 100, 100]}),
        ("llama4_text", {"intermediate_size_mlp": 16, "num_local_experts": 2}),
        ("modernbert", {}),
        ("muse_glimmer_text", {}),
        ("olmo3", {}),
        ("phi", {}),
        ("smollm3", {}),
    ],
)
def test_a_whole_model_rotates_each_layer_as_its_type_says(
    model_type, extra, tmp_path, monkeypatch
):
    """No adapter here: the model runs, and each call of its apply function is watched."""
    import torch
    import transformers

    from rope_ports.adapters.transformers import modeling_module

    config = transformers.CONFIG_MAPPING[model_type](**TINY | extra)
    config.save_pretrained(tmp_path)
    layers = load_model(tmp_path).layers
    modeling = modeling_module(config)
    name = "apply_rotary_emb" if model_type == "llama4_text" else "apply_rotary_pos_emb"
    apply, calls, started = getattr(modeling, name), {}, []

    def watched(q, *args, **kwargs):
        result = apply(q, *args, **kwargs)
        calls.setdefault(len(started) - 1, (q, result[0] if isinstance(result, tuple) else result))
        return result

    monkeypatch.setattr(modeling, name, watched)
    model = transformers.AutoModel.from_config(config)
    for block in model.layers:
        block.register_forward_pre_hook(lambda *_: started.append(None))
    tokens = 5
    with torch.no_grad():
        model(torch.arange(1, tokens + 1)[None])

    assert len(layers) == len(model.layers)
    for index, spec in enumerate(layers):
        assert (index in calls) == (spec is not None), index
        if spec:
            before, after = (
                x[0].movedim(x[0].shape.index(tokens), 0).numpy() for x in calls[index]
            )
            spec = spec.replace(head_dim=spec.rotary_dim) if model_type == "phi" else spec
            expected = exact_rotation(spec, before, np.arange(tokens))
            np.testing.assert_allclose(after, expected, atol=1e-5)


@pytest.mark.parametrize("count", [None, 13])
def test_layers_that_a_config_does_not_list_are_those_that_transformers_fills_in(
    count, config_classes
):
    from huggingface_hub.errors import StrictDataclassError

    def kinds(settings):
        return [spec and spec.identity() for spec in load_model(settings).layers]

    right, wrong = [], []
    for model_type, config_class in config_classes.items():
        keys = SWITCHED_ON.get(model_type, {}) | ({"num_hidden_layers": count} if count else {})
        try:
            config = config_class(**keys)
            filled = json.loads(config.to_json_string(use_diff=False))
            unlisted, listed = kinds({"model_type": model_type} | keys), kinds(filled)
        except (ValueError, TypeError, StrictDataclassError):
            continue  # We refuse it, or transformers refuses that number of layers.
        if unlisted and "num_hidden_layers" in filled:
            is_right = len(unlisted) == config.num_hidden_layers and shape(unlisted) == shape(
                listed
            )
            (right if is_right else wrong).append(model_type)
    assert wrong == []
    assert len(right) > 170


def shape(kinds):
    """For each layer, the first layer that rotates as it does."""
    return [kind and kinds.index(kind) for kind in kinds]


def test_models_said_not_to_rotate_have_no_rotation_in_their_code():
    import transformers

    from ropecheck.models.config.architectures import lacks_rotation

    names = list(filter(lacks_rotation, transformers.CONFIG_MAPPING))
    assert len(names) > 70
    for name in names:
        folder = Path(inspect.getfile(transformers.CONFIG_MAPPING[name])).parent
        code = b"".join(path.read_bytes() for path in folder.glob("modeling_*.py"))
        assert code, name
        assert b"rotary" not in code.lower(), name


@pytest.mark.parametrize("model_type", ["axk2", "deepseek_v32", "glm_moe_dsa", "hy_v4"])
def test_an_indexer_rotates_as_its_module_does(model_type, monkeypatch):
    """Its key is caught after the norm, and again where the rotated block has been put back."""
    import torch
    import transformers

    from rope_ports.adapters.transformers import modeling_module, rotary_class

    config = transformers.CONFIG_MAPPING[model_type](hidden_size=32, q_lora_rank=16, index_topk=4)
    model = load_model(config.to_dict(), part="indexer")
    (spec,) = model.specs
    if model.writes_halves:
        spec = spec.replace(output_pairing="half")
    modeling = modeling_module(config)
    (name,) = (name for name in vars(modeling) if name.endswith("Indexer"))
    indexer, keys = getattr(modeling, name)(config, 0), []
    assert model.q_heads == config.index_n_heads
    indexer.k_norm.register_forward_hook(lambda _, __, key: keys.append(key))
    join = torch.cat

    def watched(*args, **kwargs):
        joined = join(*args, **kwargs)
        if joined.numel() == keys[0].numel():
            keys.append(joined)
            raise StopIteration
        return joined

    tokens = 5
    hidden, positions = torch.randn(1, tokens, 32), torch.arange(tokens)[None]
    tables = rotary_class(modeling, config)(config)(hidden, positions)
    monkeypatch.setattr(torch, "cat", watched)
    with torch.no_grad(), pytest.raises(StopIteration):
        indexer(hidden, torch.randn(1, tokens, 16), tables, None, positions)
    before, after = (key.reshape(tokens, 1, -1).numpy() for key in keys)
    np.testing.assert_allclose(after, exact_rotation(spec, before, np.arange(tokens)), atol=1e-5)


def test_ministrals_query_scale_is_that_of_its_module():
    import torch
    from transformers.models.ministral3.modeling_ministral3 import get_llama_4_attn_scale

    positions = np.array([0, 16383, 16384, 262143])
    theirs = get_llama_4_attn_scale(torch.tensor(positions)[None], 0.1, 16384).ravel()
    ours = query_factors(load_model("ministral-3-3b").query_scale, positions)
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)
