"""Telling what a file or a folder holds."""

import json
import struct

import numpy as np
import pytest
from gguf_bytes import ARRAY, STRING, UINT32, gguf
from safetensors.numpy import save

from ropecheck import InputError
from ropecheck.models import load_model
from ropecheck.models.diff import diff_models
from ropecheck.models.files import is_model
from ropecheck.models.gguf import header

CONFIG = {"model_type": "llama", "hidden_size": 64, "num_attention_heads": 4, "rope_theta": 777}
PARAMS = {"dim": 64, "n_heads": 4, "n_layers": 2, "multiple_of": 8, "rope_theta": 777}
GGUF = gguf({"rope.freq_base": 777.0})


@pytest.fixture
def folder(tmp_path):
    def folder(files, name="model"):
        for file, content in files.items():
            path = tmp_path / name / file
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(
                content if isinstance(content, bytes) else json.dumps(content).encode()
            )
        return tmp_path / name

    return folder


@pytest.mark.parametrize("name", ["model.bin", "sha256-0123abcd", "model.GGUF"])
def test_a_gguf_is_known_by_its_magic(name, folder):
    path = folder({name: GGUF, "mmproj.gguf": b"GGUF", "imatrix.gguf": b"GGUF", "README.md": b"#"})
    for source in (path, path / name):
        assert is_model(source)
        assert load_model(source).specs[0].theta == 777


def test_a_placeholder_config_gives_way_to_the_gguf_beside_it(folder):
    path = folder({"config.json": {"model_type": "llama"}, "model.gguf": GGUF})
    assert load_model(path).specs[0].theta == 777


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"params.json": PARAMS, "tokenizer.json": {}}, True),
        ({"mlc-chat-config.json": {}}, True),
        ({"model_index.json": {}, "transformer/config.json": {}}, True),
        ({"a.gguf": GGUF, "tokenizer.json": {}}, True),
        ({"a-00001-of-00002.gguf": GGUF, "a-00002-of-00002.gguf": GGUF}, True),
        ({"a.gguf": GGUF, "b.gguf": GGUF}, False),
        ({"a.gguf": GGUF, "b.json": CONFIG}, False),
        ({"a.gguf": GGUF, "b/params.json": PARAMS}, False),
        ({"a.json": CONFIG}, False),
        ({"notes.txt": b"notes"}, False),
    ],
)
def test_a_directory_is_one_model_or_not(files, expected, folder):
    assert is_model(folder(files)) == expected


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"openvino_model.xml": b"<net/>", "openvino_model.bin": b"0"}, "exported for OpenVINO"),
        (
            {"model.bin": b"0", "vocabulary.json": [], "config.json": {"bos_token": "<s>"}},
            "model.bin is a model exported for CTranslate2",
        ),
        ({"model.onnx": b"0", "genai_config.json": {}}, "exported for ONNX"),
        ({"adapter_config.json": {}}, "give its base model"),
        ({"model_index.json": {}, "unet/config.json": {}}, "no transformer/config.json"),
    ],
)
def test_a_folder_that_has_no_config_says_what_it_holds(files, words, folder):
    with pytest.raises(InputError, match=words):
        load_model(folder(files))


@pytest.mark.parametrize(
    "file", ["model.onnx", "onnx/model.onnx", "openvino_model.xml", "model.pte", "model.gguf"]
)
def test_an_export_beside_a_config_leaves_a_diff_incomplete(file, folder):
    path = folder({"config.json": CONFIG, file: GGUF if file.endswith("gguf") else b"graph"})
    assert load_model(path).specs[0].theta == 777
    found = diff_models(CONFIG, path)
    assert (found.outcome, found.same) == ("INCOMPLETE", False)
    assert file in found.unchecked[0]
    assert diff_models(CONFIG, path / "config.json").outcome == "PASS"
    assert diff_models(CONFIG, path, complete=False).outcome == "PASS"
    assert diff_models(CONFIG | {"rope_theta": 5}, path).outcome == "FAIL"


def test_an_export_beside_a_checkpoint_is_out_of_scope_and_the_last_line_says_so(folder):
    path = folder({"config.json": CONFIG, "model.safetensors": save({}), "onnx/model.onnx": b"0"})
    found = diff_models(CONFIG, path)
    assert (found.outcome, found.scope[-1]) == ("PASS", "without B's onnx/model.onnx")


def test_a_config_may_be_compared_with_the_gguf_beside_it(folder):
    path = folder({"config.json": CONFIG, "model.gguf": GGUF})
    assert diff_models(path, path / "model.gguf").outcome == "PASS"


@pytest.mark.parametrize("name", ["pytorch_model.bin", "model.safetensors"])
def test_weights_that_cannot_be_read_leave_a_diff_incomplete(name, folder):
    path = folder({"config.json": CONFIG, name: b"not readable"})
    assert diff_models(path, path).outcome == "INCOMPLETE"
    found = diff_models(path, CONFIG)
    assert (found.outcome, found.scope) == ("PASS", ("configs only, no weights",))


def test_a_missing_shard_leaves_a_diff_incomplete(folder):
    rows = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    shard = save({f"model.layers.0.self_attn.{name}_proj.weight": rows for name in "qk"})
    for layers, outcome in ((1, "PASS"), (2, "INCOMPLETE")):
        config = CONFIG | {"num_hidden_layers": layers}
        path = folder({"config.json": config, "model-00001-of-00002.safetensors": shard})
        assert diff_models(path, path).outcome == outcome


def array_of_arrays(count, inner):
    return struct.pack("<IIQ", ARRAY, ARRAY, count) + inner * count


@pytest.mark.parametrize(
    "value",
    [
        struct.pack("<IIQ", ARRAY, ARRAY, 5_000_000),
        array_of_arrays(2, struct.pack("<IQ", ARRAY, 200_000)),
        struct.pack("<IIQ", ARRAY, STRING, 1 << 24),
    ],
    ids=["nested", "twice nested", "strings"],
)
def test_a_gguf_with_millions_of_entries_is_refused_before_they_are_read(value, folder):
    """The entries themselves are absent, so a reader that went on would call the file damaged."""
    with pytest.raises(InputError, match="the limit is"):
        load_model(folder({"model.gguf": gguf({"junk": value})}))


def test_many_short_arrays_count_towards_one_limit(folder, monkeypatch):
    short = struct.pack("<IQ", UINT32, 10) + bytes(40)
    path = folder({"model.gguf": gguf({"junk": array_of_arrays(10, short)})})
    assert load_model(path).specs
    monkeypatch.setattr(header, "MAX_DECODED", 100)
    with pytest.raises(InputError, match="the limit is 100"):
        load_model(path)
