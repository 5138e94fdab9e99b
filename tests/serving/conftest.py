import json

import pytest

from ropecheck.cases import selection


@pytest.fixture
def with_sequences(sequence_sources, monkeypatch):
    monkeypatch.setattr(selection, "sequence_sources", sequence_sources)


@pytest.fixture
def model(tmp_path, with_sequences):
    """A Llama with narrow heads, so that all of its sequences take a fraction of a second."""
    config = {
        "model_type": "llama",
        "hidden_size": 64,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "num_hidden_layers": 6,
        "max_position_embeddings": 1200,
        "rope_theta": 10000.0,
    }
    path = tmp_path / "config.json"
    path.write_text(json.dumps(config))
    return str(path)
