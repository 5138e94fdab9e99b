"""Hugging Face ids, through the real client and a mock hub."""

import struct

import numpy as np
import pytest
from gguf_bytes import ARRAY, UINT32, gguf
from safetensors.numpy import save

from ropecheck import InputError
from ropecheck.models import load_model
from ropecheck.models.diff import diff_models
from ropecheck.models.hub import HubRepository

pytestmark = pytest.mark.integration

CONFIG = {"model_type": "llama", "hidden_size": 64, "num_attention_heads": 4, "rope_theta": 777}
CONFIG |= {"num_hidden_layers": 2}
SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]


def theta(source):
    return load_model(source).specs[0].theta


def with_theta(value):
    return gguf({"rope.freq_base": float(value)})


def sharded():
    rng = np.random.default_rng(0)
    files = {"config.json": CONFIG}
    for layer, shard in enumerate(SHARDS):
        names = (f"model.layers.{layer}.self_attn.{name}_proj.weight" for name in "qk")
        files[shard] = save({name: rng.standard_normal((64, 64), np.float32) for name in names})
    return files


def go_offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def test_only_the_config_of_a_checkpoint_is_fetched(hub):
    hub.add("maker/model", sharded() | {"model.gguf": with_theta(5)}, revision="v2")
    assert theta("maker/model@v2") == 777
    assert list(hub.sent) == ["config.json"]
    with pytest.raises(InputError, match=r"no such file.*404"):
        load_model("maker/modle")


def test_a_diffusers_or_params_json_repository(hub):
    flux = {"_class_name": "Flux2Transformer2DModel", "rope_theta": 321}
    hub.add("maker/flux", {"model_index.json": {}, "transformer/config.json": flux})
    params = {"dim": 64, "n_heads": 2, "n_layers": 4, "hidden_dim": 8, "rope_theta": 123}
    hub.add("maker/native", {"params.json": params, "consolidated.safetensors": b"0"})
    assert (theta("maker/flux"), theta("maker/native")) == (321, 123)


def test_a_gguf_repository_means_its_gguf_and_not_a_config_beside_it(hub):
    files = {"m-Q8_0.gguf": with_theta(8), "m-Q4_K_M.gguf": with_theta(4)}
    files |= {"F16/m-F16.gguf": with_theta(16), "mmproj-F16.gguf": b"GGUF", "config.json": CONFIG}
    hub.add("maker/gguf", files)
    assert load_model("maker/gguf").warnings == ("the repository's m-Q4_K_M.gguf is read",)
    ids = ("maker/gguf", "maker/gguf:q8_0", "maker/gguf:F16@main", "maker/gguf:m-Q8_0.gguf")
    assert list(map(theta, ids)) == [4, 8, 16, 8]
    with pytest.raises(InputError, match=r"3 GGUF files, as maker/gguf:F16/m-F16\.gguf"):
        load_model("maker/gguf:Q2_K")


def test_only_a_remote_ggufs_header_and_rope_tensor_are_fetched(hub):
    count = 1_200_000  # A header longer than the first request.
    long_array = struct.pack("<IIQ", ARRAY, UINT32, count) + bytes(4 * count)
    tensors = {"token_embd.weight": np.zeros(6_000_000), "rope_freqs.weight": np.arange(1, 9)}
    hub.add("maker/gguf", {"m.gguf": gguf({"scores": long_array}, tensors)})
    assert load_model("maker/gguf").specs[0].scaling.long_factor == tuple(range(1, 9))
    assert hub.sent["m.gguf"] < 17_000_000


def test_a_remote_split_gguf_has_its_scaling_in_any_part(hub):
    first = gguf(top_level={"split.count": 2})
    second = gguf(tensors={"rope_freqs.weight": np.arange(1, 9)})
    hub.add("maker/split", {"m-00001-of-00002.gguf": first, "m-00002-of-00002.gguf": second})
    assert load_model("maker/split").specs[0].scaling.long_factor == tuple(range(1, 9))


def test_a_cached_placeholder_config_is_not_read_offline(hub, monkeypatch):
    hub.add("maker/gguf", {"config.json": {"model_type": "llama"}, "m.gguf": with_theta(5)})
    HubRepository("maker/gguf").download("config.json")
    go_offline(monkeypatch)
    with pytest.raises(InputError, match="placeholder"):
        load_model("maker/gguf")


def test_a_repository_with_no_config_says_what_it_holds(hub):
    hub.add("maker/ov", {"openvino_model.xml": b"<net/>", "openvino_model.bin": b"0"})
    with pytest.raises(InputError, match="exported for OpenVINO"):
        load_model("maker/ov")


@pytest.mark.parametrize("name", ["config.json", "m.gguf"])
def test_a_dropped_connection_is_an_input_error(name, hub):
    hub.add("maker/model", {name: CONFIG if name == "config.json" else gguf()})
    hub.dropping.add(name)
    with pytest.raises(InputError, match=f"maker/model: Hugging Face did not send {name}"):
        load_model("maker/model")


def test_a_connection_that_drops_in_the_weights_leaves_a_diff_incomplete(hub):
    hub.add("maker/model", sharded())
    assert diff_models("maker/model", "maker/model").weights.status == "pass"
    hub.dropping.add(SHARDS[1])
    assert diff_models("maker/model", "maker/model").outcome == "INCOMPLETE"


def test_a_cached_sharded_model_is_found_offline(hub, monkeypatch):
    hub.add("maker/model", sharded())
    HubRepository("maker/model").download("config.json")
    with monkeypatch.context() as patch:
        go_offline(patch)
        assert theta("maker/model") == 777
        assert diff_models("maker/model", "maker/model").outcome == "INCOMPLETE"
    for shard in SHARDS:
        HubRepository("maker/model").download(shard)
    go_offline(monkeypatch)
    found = diff_models("maker/model", "maker/model")
    assert (found.outcome, found.weights.status) == ("PASS", "pass")
    with pytest.raises(InputError, match="offline"):
        load_model("maker/other")


def test_the_last_line_says_that_one_head_of_each_remote_layer_was_compared(hub):
    rows = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    names = (f"model.layers.{i}.self_attn.{name}_proj.weight" for i in range(5) for name in "qk")
    weights = save(dict.fromkeys(names, rows))
    hub.add(
        "maker/model",
        {"config.json": CONFIG | {"num_hidden_layers": 5}, "model.safetensors": weights},
    )
    found = diff_models("maker/model", "maker/model")
    assert (found.outcome, found.scope) == ("PASS", ("the weights of one head in each layer",))
    hub.add(
        "maker/short",
        {"config.json": CONFIG | {"num_hidden_layers": 7}, "model.safetensors": weights},
    )
    assert diff_models("maker/short", "maker/short").outcome == "INCOMPLETE"
