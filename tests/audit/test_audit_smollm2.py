"""The real SmolLM2 in four real engines, as real converters leave it, and then with faults."""

import json
import shutil
from pathlib import Path

import pytest
from converters import fetch_checkpoint, fetch_converter, quantised, to_gguf, to_onnx
from simulated import findings, outcomes

from ropecheck.audit.driver import audit_model
from ropecheck.core.errors import InputError

pytestmark = pytest.mark.integration

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ALL = "layers 0-29"
# Long enough for every way of feeding. benchmarks/audit.py runs the whole audit.
SHORT = {"max_tokens": 100, "max_position": 2048}
FAULTY_CONFIGS = {
    "theta-default": {"rope_theta": None},
    "scaling-factor": {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("smollm2")
    yield made
    shutil.rmtree(made)


@pytest.fixture(scope="module")
def checkpoint():
    return fetch_checkpoint(MODEL)


@pytest.fixture(scope="module")
def converter(folder):
    return fetch_converter(folder)


@pytest.fixture(scope="module")
def gguf(converter, checkpoint, folder):
    return to_gguf(converter, checkpoint, folder / "f16.gguf")


@pytest.fixture(scope="module")
def small_gguf(gguf):
    return quantised(gguf, gguf.with_stem("Q4_K_M"), "Q4_K_M")


def with_config(checkpoint, directory, changes):
    """A copy that shares the weights. None removes a key."""
    directory.mkdir()
    for file in checkpoint.iterdir():
        if file.is_file() and file.name != "config.json":
            (directory / file.name).symlink_to(file)
    config = json.loads((checkpoint / "config.json").read_text()) | changes
    kept = {key: value for key, value in config.items() if value is not None}
    (directory / "config.json").write_text(json.dumps(kept))
    return directory


def load(checkpoint):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(checkpoint, dtype="float32")


def assert_passes(run, *ways):
    assert run.outcome == "PASS"
    ways = ("prefill", "decoding", "cache after decoding", "chunked prefill", *ways)
    names = [ALL, "magnitude", "order of Q and K", *(f"{way}: {ALL}" for way in ways)]
    assert outcomes(run) == dict.fromkeys(names, "pass")


def test_it_passes_in_transformers(checkpoint):
    run = audit_model(MODEL, model=MODEL, **SHORT)
    assert_passes(run, "left-padded batch", "packed sequences", "prefix reuse", "softmax scale")


def test_it_passes_in_mlx(checkpoint):
    # MLX has no fast bfloat16 product on a CPU.
    run = audit_model(checkpoint, engine="mlx", model=checkpoint, dtype="float32", **SHORT)
    assert_passes(run, "left-padded batch", "prefix reuse")


def test_it_passes_in_onnxruntime(checkpoint, folder):
    graph = to_onnx(checkpoint, folder / "onnx")
    assert_passes(audit_model(graph, model=checkpoint, **SHORT))
    other_theta = audit_model(graph, model=checkpoint, overrides="rope_theta=130000", **SHORT)
    assert findings(other_theta) == {ALL: ["theta"]}
    with pytest.raises(InputError, match="give --model"):
        audit_model(graph)


def test_it_passes_in_llama_cpp(checkpoint, gguf):
    run = audit_model(gguf, model=checkpoint, **SHORT)
    assert_passes(run, "packed sequences", "prefix reuse", "context shift")


@pytest.mark.parametrize("cache", ["q8_0", "q4_0"])
def test_it_passes_with_quantised_weights_and_cache(checkpoint, small_gguf, cache):
    flags = f"-ctk {cache} -ctv {cache} -fa on"
    run = audit_model(small_gguf, model=checkpoint, engine_args=flags, **SHORT)
    assert (run.outcome, findings(run)) == ("PASS", {})
    statuses = {case.name: case.status for case in run.cases}
    names = ("layer 29", "context shift: layer 0", "magnitude", "order of Q and K")
    assert {statuses[name] for name in names} == {"pass"}


@pytest.mark.parametrize("cache", ["f16", "q8_0", "q4_0"])
def test_a_wrong_theta_in_a_flag_is_named_with_any_cache(checkpoint, small_gguf, cache):
    flags = f"-ctk {cache} --rope-freq-base 130000"
    run = audit_model(small_gguf, model=checkpoint, engine_args=flags, **SHORT)
    assert findings(run) == {ALL: ["theta"]}
    assert "--rope-freq-base 100000" in run.cases[0].findings[0].fix


def test_llama_cpp_applies_yarns_magnitude_again_at_a_context_shift(checkpoint, small_gguf):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}
    run = audit_model(
        small_gguf,
        model=checkpoint,
        overrides=f"rope_scaling={json.dumps(yarn)}",
        engine_args="--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 8192",
        **SHORT,
    )
    assert findings(run) == {f"context shift: {ALL}": ["magnitude-reapplied"]}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_cast_of_the_whole_model_is_named(checkpoint, dtype):
    import torch

    run = audit_model(load(checkpoint).to(getattr(torch, dtype)))
    assert findings(run) == {ALL: ["frequencies-narrow"]}
    assert dtype in run.cases[0].findings[0].message


def test_one_wrong_layer_is_named(checkpoint):
    model = load(checkpoint)
    model.config.rope_parameters["rope_theta"] = 10000.0
    other = type(model.model.rotary_emb)(model.config)

    def with_other_theta(module, arguments, named):
        tables = other(named["hidden_states"], named["position_ids"])
        return arguments, named | {"position_embeddings": tables}

    model.model.layers[17].self_attn.register_forward_pre_hook(with_other_theta, with_kwargs=True)
    assert findings(audit_model(model, model=checkpoint, max_tokens=10)) == {
        "layer 17": ["theta-default"]
    }


@pytest.mark.parametrize("finding", FAULTY_CONFIGS)
def test_a_value_that_a_conversion_lost_or_added_is_named(checkpoint, converter, folder, finding):
    faulty = with_config(checkpoint, folder / finding, FAULTY_CONFIGS[finding])
    assert findings(audit_model(load(faulty), model=checkpoint)) == {ALL: [finding]}
    converted = to_gguf(converter, faulty, folder / "faulty.gguf")
    assert findings(audit_model(converted, model=checkpoint, **SHORT)) == {ALL: [finding]}


def test_a_missing_permutation_is_named(checkpoint, gguf, folder):
    from gguf import GGUFReader

    unpermuted = Path(shutil.copy(gguf, folder / "unpermuted.gguf"))
    for tensor in GGUFReader(unpermuted, "r+").tensors:
        if tensor.name.endswith(("attn_q.weight", "attn_k.weight")):
            by_pair = tensor.data.reshape(-1, 32, 2, tensor.data.shape[-1])
            tensor.data[:] = by_pair.swapaxes(1, 2).reshape(tensor.data.shape)
    for target in (unpermuted, quantised(unpermuted, folder / "unpermuted-q4.gguf", "Q4_0")):
        run = audit_model(target, model=checkpoint, max_tokens=2, max_position=16)
        assert findings(run) == {"order of Q and K": ["weight-order"]}
        assert "the permutation is missing" in run.cases[-1].findings[0].message


def test_a_file_that_is_cut_short_is_bad_input(checkpoint, gguf, folder):
    from ropecheck.models.diff import diff_models

    cut = folder / "cut.gguf"
    with gguf.open("rb") as whole:
        cut.write_bytes(whole.read(30_000_000))
    with pytest.raises(InputError, match=r"llama\.cpp refuses it"):
        audit_model(cut, model=checkpoint)
    assert "ends before its weights do" in diff_models(checkpoint, cut).weights.message
