"""Which engine a file or a folder goes to."""

import json

import pytest

from ropecheck.audit.targets import as_engine_takes_it, usual_engine
from ropecheck.core.errors import InputError


def folder(tmp_path, *names, config=None):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "config.json").write_text(json.dumps(config or {}))
    return tmp_path


@pytest.mark.parametrize(
    ("names", "config", "engine"),
    [
        (["model.safetensors"], {}, "transformers"),
        (["model.safetensors", "onnx/model.onnx", "model.gguf"], {}, "transformers"),
        (["model.safetensors"], {"quantization_config": {"bits": 4}}, "transformers"),
        (["model.safetensors"], {"quantization": {"bits": 4, "group_size": 64}}, "mlx"),
        (["onnx/model.onnx"], {}, "onnxruntime"),
        (["model.gguf", "mmproj-model.gguf"], {}, "llama.cpp"),
    ],
)
def test_a_folders_files_decide(tmp_path, names, config, engine):
    assert usual_engine(folder(tmp_path, *names, config=config)) == engine


@pytest.mark.parametrize("name", ["model.bin", "sha256-0123abcd"])
def test_a_gguf_is_known_by_its_first_bytes(tmp_path, name):
    (tmp_path / name).write_bytes(b"GGUF\x03\0\0\0")
    assert usual_engine(tmp_path / name) == usual_engine(tmp_path) == "llama.cpp"
    assert as_engine_takes_it(tmp_path, "llama.cpp") == tmp_path / name


@pytest.mark.parametrize(
    ("names", "engine"),
    [
        (["openvino_model.xml", "openvino_model.bin"], "OpenVINO"),
        (["model.bin", "vocabulary.json"], "CTranslate2"),
    ],
)
def test_an_export_that_an_audit_cannot_run_is_refused_by_name(tmp_path, names, engine):
    folder(tmp_path, *names)
    for target in (tmp_path, tmp_path / names[0]):
        with pytest.raises(InputError, match=f"a model for {engine}"):
            usual_engine(target)
