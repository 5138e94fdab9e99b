"""Models that are already loaded in onnxruntime and in MLX."""

import numpy as np
import pytest
from simulated import CONFIG, findings, outcomes
from tiny import tiny_model

from ropecheck.audit.driver import audit_model
from ropecheck.core.errors import InputError

pytestmark = pytest.mark.integration

ONE_LAYER = CONFIG | {"num_hidden_layers": 1}
GRAPH = """
<ir_version: 10, opset_import: ["" : 23]>
layer (int64[batch, tokens] input_ids, int64[batch, tokens] position_ids)
    => (float[batch, 2, tokens, 64] "{output}")
{{
    gathered = Gather(keys, input_ids)
    by_head = Transpose<perm = [0, 2, 1, 3]>(gathered)
    "{output}" = RotaryEmbedding(by_head, cos, sin, position_ids)
}}
"""


def session(theta=500000.0, context=8192, output="present.0.key"):
    """A graph that is given its positions, as those of torch's exporter are."""
    import onnx.parser
    import onnxruntime

    model = onnx.parser.parse_model(GRAPH.format(output=output))
    angles = np.arange(context)[:, None] * theta ** (-np.arange(32) / 32)
    keys = np.random.default_rng(0).standard_normal((32, 2, 64))
    for name, values in {"keys": keys, "cos": np.cos(angles), "sin": np.sin(angles)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    return onnxruntime.InferenceSession(model.SerializeToString())


def test_a_graph_that_takes_positions_is_audited():
    assert outcomes(audit_model(session(), model=ONE_LAYER)) == {"layer 0": "pass"}
    lost = audit_model(session(theta=10000.0), model=ONE_LAYER)
    assert findings(lost) == {"layer 0": ["theta-default"]}
    short = audit_model(session(context=2048), model=ONE_LAYER)
    assert findings(short) == {"positions from 2048": ["table-short"]}


def test_a_graph_without_a_cache_is_bad_input():
    with pytest.raises(InputError, match="it has no key cache"):
        audit_model(session(output="logits"), model=ONE_LAYER)


def test_a_quantised_mlx_model_is_audited_and_left_as_it_was(tmp_path):
    import mlx.core as mx
    import mlx.nn
    from mlx_lm.utils import load_model

    theta = {"rope_type": "default", "rope_theta": 10000.0}
    tiny_model("llama", rope_parameters=theta).save_pretrained(tmp_path)
    model, _ = load_model(tmp_path)
    mlx.nn.quantize(model, bits=8)
    before = model(mx.array([[1, 2, 3]])).tolist()
    assert set(outcomes(audit_model(model, model=tmp_path)).values()) == {"pass"}
    assert model(mx.array([[1, 2, 3]])).tolist() == before
    model.layers[4].self_attn.rope.traditional = True
    assert findings(audit_model(model)) == {"layer 4": ["pairing"]}
