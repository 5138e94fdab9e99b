"""`ropecheck diff` on a checkpoint and its GGUF, both with weights."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import save_file

from ropecheck.cli import commands
from ropecheck.models.diff import diff_models
from ropecheck.models.weights.checkpoint import Key, open_checkpoint

pytestmark = pytest.mark.integration

LAYERS, HEADS, HEAD_DIM, WIDTH = 2, 4, 16, 64
CONFIG = {"model_type": "llama", "hidden_size": WIDTH, "num_attention_heads": HEADS}
CONFIG |= {"num_hidden_layers": LAYERS, "max_position_embeddings": 512}


def random_weights(seed):
    rng = np.random.default_rng(seed)
    shape = (HEADS * HEAD_DIM, WIDTH)
    keys = [(layer, name) for layer in range(LAYERS) for name in "qk"]
    return {key: rng.standard_normal(shape, np.float32) for key in keys}


def interleaved(rows):
    """In each head, the rows i and i + head_dim/2 become the rows 2i and 2i + 1."""
    return rows.reshape(HEADS, 2, HEAD_DIM // 2, WIDTH).swapaxes(1, 2).reshape(rows.shape)


@pytest.fixture
def checkpoint(tmp_path):
    directory = tmp_path / "checkpoint"
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps(CONFIG))
    tensors = {
        f"model.layers.{layer}.self_attn.{name}_proj.weight": rows
        for (layer, name), rows in random_weights(0).items()
    }
    save_file(tensors, directory / "model.safetensors")
    return directory


@pytest.fixture
def convert(tmp_path):
    import gguf

    def convert(kind="F16", unpermuted=(), seed=0, heads=range(HEADS)):
        file = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
        file.add_block_count(LAYERS)
        file.add_embedding_length(WIDTH)
        file.add_head_count(HEADS)
        file.add_context_length(512)
        stored = gguf.GGMLQuantizationType[kind]
        for (layer, name), rows in random_weights(seed).items():
            ordered = interleaved(rows)
            if (layer, name) in unpermuted:
                chosen = np.isin(np.arange(len(rows)) // HEAD_DIM, heads)
                ordered[chosen] = rows[chosen]
            data = gguf.quantize(ordered, stored)
            file.add_tensor(f"blk.{layer}.attn_{name}.weight", data, raw_dtype=stored)
        file.write_header_to_file()
        file.write_kv_data_to_file()
        file.write_tensors_to_file()
        file.close()
        return tmp_path / "model.gguf"

    return convert


def last_line(*paths):
    result = CliRunner().invoke(commands, ["diff", *map(str, paths)], catch_exceptions=False)
    return result.exit_code, result.stdout.splitlines()[-1]


@pytest.mark.parametrize("kind", ["F16", "Q8_0", "Q4_0"])
def test_a_right_conversion_agrees_and_one_unpermuted_matrix_differs(kind, checkpoint, convert):
    found = diff_models(checkpoint, convert(kind))
    assert (found.same, found.weights.status, len(found.notes)) == (True, "pass", 1)
    path = convert(kind, unpermuted=[(1, "k")])
    found = diff_models(checkpoint, path)
    assert (found.same, found.layers, found.weights.status) == (False, (), "fail")
    assert found.notes == ()
    assert last_line(path, checkpoint) == (1, "FAIL  the models differ in the order of Q and K")


def test_other_weights_leave_the_order_unchecked_and_say_so(checkpoint, convert):
    status, line = last_line(checkpoint, convert(seed=1))
    assert (status, line.split()[0]) == (2, "INCOMPLETE")


@pytest.mark.parametrize("head", range(HEADS))
def test_one_unpermuted_head_differs(head, checkpoint, convert):
    found = diff_models(checkpoint, convert(unpermuted=[(0, "q")], heads=[head]))
    assert found.weights.status == "fail"
    assert "1 of 4 matrices, from layer 0 q" in found.weights.message


@pytest.mark.parametrize("name", ["checkpoint/model.bin", "sha256-0123abcd"])
def test_a_gguf_is_known_by_its_magic(name, checkpoint, convert, tmp_path):
    for unpermuted, status in (((), "pass"), ([(1, "k")], "fail")):
        path = convert(unpermuted=unpermuted).replace(tmp_path / name)
        assert diff_models(checkpoint, path).weights.status == status


@pytest.mark.parametrize(
    ("mode", "bits", "group_size"),
    [
        *(("affine", bits, 32) for bits in (2, 3, 4, 5, 6, 8)),
        *(("mxfp4", 4, 32), ("mxfp8", 8, 32), ("nvfp4", 4, 16)),
    ],
)
def test_rows_that_mlx_quantised_are_those_that_mlx_reads(mode, bits, group_size, tmp_path):
    import mlx.core as mx

    module, settings = "model.layers.0.self_attn.k_proj", {"bits": bits, "group_size": group_size}
    parts = mx.quantize(mx.array(random_weights(0)[0, "k"]), mode=mode, **settings)
    names = (f"{module}.{name}" for name in ("weight", "scales", "biases"))
    mx.save_safetensors(str(tmp_path / "model.safetensors"), dict(zip(names, parts, strict=False)))
    # A model with mixed precision states each module's own settings.
    quantization = {"bits": 4, "group_size": 64, module: settings | {"mode": mode}}
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"quantization": quantization}))
    due = np.array(mx.dequantize(*parts, mode=mode, **settings).astype(mx.float32))
    matrix = open_checkpoint(tmp_path).matrices[Key(0, "k")]
    np.testing.assert_allclose(matrix.read(0, matrix.rows), due, atol=1e-6)
    np.testing.assert_allclose(matrix.read(3, 9, 40), due[3:9, :40], atol=1e-6)
