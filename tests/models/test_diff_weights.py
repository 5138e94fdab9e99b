"""`ropecheck diff` on a checkpoint and its GGUF, both with weights."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import save_file

from ropecheck.cli import commands
from ropecheck.models.diff import diff_models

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

    def convert(kind="F16", unpermuted=(), seed=0):
        file = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
        file.add_block_count(LAYERS)
        file.add_embedding_length(WIDTH)
        file.add_head_count(HEADS)
        file.add_context_length(512)
        stored = gguf.GGMLQuantizationType[kind]
        for (layer, name), rows in random_weights(seed).items():
            ordered = rows if (layer, name) in unpermuted else interleaved(rows)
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
    assert last_line(path, checkpoint) == (1, "DIFFERENT  the order of Q and K")


def test_other_weights_leave_the_order_unchecked_and_say_so(checkpoint, convert):
    status, line = last_line(checkpoint, convert(seed=1))
    assert (status, line) == (0, "SAME  the rotations agree; the order of Q and K is unchecked")
