"""What the source's weights show: the magnitude, and the order of Q and K."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from simulated import CONFIG, findings, outcomes, rotated

from ropecheck import oracle
from ropecheck.audit import driver
from ropecheck.audit.engine import Attended, Loaded
from ropecheck.core.errors import Unsupported
from ropecheck.models import load_model
from ropecheck.models.weights.row_order import check_order

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}
MODEL = CONFIG | {"num_hidden_layers": 1, "rope_scaling": YARN}
SPEC = load_model(MODEL).specs[0]
TOKEN = 7
INTERLEAVED = np.arange(128).reshape(2, 2, 32).swapaxes(1, 2).ravel()


def weights(seed=0, rows=slice(None)):
    draw = np.random.default_rng(seed).standard_normal
    return {
        "model.embed_tokens.weight": draw((16, 128), np.float32),
        "model.layers.0.input_layernorm.weight": 1 + draw(128, np.float32) / 4,
        "model.layers.0.self_attn.q_proj.weight": draw((128, 128), np.float32)[rows].copy(),
        "model.layers.0.self_attn.k_proj.weight": draw((128, 128), np.float32)[rows].copy(),
    }


def saved(directory, tensors):
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps(MODEL))
    save_file(tensors, directory / "model.safetensors")
    return directory


class FirstLayer:
    """An engine of one layer, whose keys are `gain` times what they should be."""

    loaded = Loaded("first layer", TOKEN)

    def __init__(self, tensors, gain=1.0):
        embedding, norm, _, projection = tensors.values()
        hidden = embedding[TOKEN] / np.sqrt(np.mean(embedding[TOKEN] ** 2)) * norm
        self.key = (np.float32(gain) * projection @ hidden).reshape(1, 2, 64)

    def alone(self, positions, length):
        return {0: Attended(rotated(self.key.repeat(len(positions), axis=0), positions, SPEC))}

    def sequence(self, schedule, length):
        raise Unsupported("it has none")

    def close(self):
        pass


@pytest.fixture
def audit(tmp_path, monkeypatch):
    source = saved(tmp_path / "source", weights())

    def run(engine):
        monkeypatch.setattr(driver, "open_engine", lambda *_, **__: engine)
        return driver.audit_model(engine=print, model=source)

    return run


def test_the_key_that_the_weights_give_passes(audit):
    names = ("layer 0", "magnitude", "order of Q and K")
    assert outcomes(audit(FirstLayer(weights()))) == dict.fromkeys(names, "pass")


@pytest.mark.parametrize(
    ("power", "finding"), [(-1, "magnitude-missing"), (1, "magnitude-twice"), (4, "magnitude")]
)
def test_a_wrong_magnitude_is_named(audit, power, finding):
    run = audit(FirstLayer(weights(), oracle.magnitude(SPEC) ** power))
    assert findings(run) == {"magnitude": [finding]}


def test_weights_that_were_permuted_for_another_pairing_are_named(audit):
    run = audit(FirstLayer(weights(rows=INTERLEAVED)))
    assert findings(run) == {"order of Q and K": ["weight-order"]}


def test_another_models_weights_check_nothing_and_blame_nobody(audit):
    run = audit(FirstLayer(weights(seed=1)))
    assert outcomes(run) == {"layer 0": "pass", "magnitude": "skip", "order of Q and K": "skip"}


@pytest.mark.parametrize(
    ("tensors", "pairing", "status", "words"),
    [
        (weights(), "half", "pass", "in 2 matrices"),
        (weights(rows=INTERLEAVED), "interleaved", "pass", "in 2 matrices"),
        (weights(), "interleaved", "fail", "the permutation is missing"),
        (weights(rows=INTERLEAVED), "half", "fail", "were permuted"),
        (weights(seed=1), "half", "skip", "no rows of the one"),
    ],
)
def test_two_copies_are_compared_row_by_row(tmp_path, tensors, pairing, status, words):
    first, second = saved(tmp_path / "a", weights()), saved(tmp_path / "b", tensors)
    check = check_order(first, second, load_model(first), load_model(second, pairing=pairing))
    assert check.status == status
    assert words in check.message
