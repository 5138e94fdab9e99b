"""onnxruntime as a port: the RotaryEmbedding operator of opset 23, on the CPU.

    ropecheck run --model llama-3.1-8b --port onnxruntime

The operator takes its cos and sin tables as inputs, so this checks the rotation and no frequency.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import onnxruntime

import ropecheck
from rope_ports.adapters.common import Array, require_rotation_alone
from ropecheck import RopeSpec, Unsupported

_OPSET = onnx.helper.make_opsetid("", 23)
_TYPES = {"float32": onnx.TensorProto.FLOAT, "float16": onnx.TensorProto.FLOAT16}


@ropecheck.port(tables=True, batch=True)
def port(q: Array, k: Array, cos: Array, sin: Array, spec: RopeSpec) -> tuple[Array, Array]:
    """q and k are `[batch, tokens, heads, head_dim]`; the tables are `[batch, tokens, pairs]`."""
    require_rotation_alone(spec, ("forward", "shift"))
    if q.dtype.name not in _TYPES:
        raise Unsupported(f"onnxruntime has no {q.dtype.name} RotaryEmbedding on the CPU")
    if spec.output_pairing != spec.pairing:
        raise Unsupported("RotaryEmbedding writes each pair where it read it")
    batch, tokens = q.shape[:2]
    # The operator wants tables of the data's type, and positions that index their rows.
    feeds = {
        "cos": cos.reshape(-1, spec.pairs).astype(q.dtype),
        "sin": sin.reshape(-1, spec.pairs).astype(q.dtype),
        "rows": np.arange(batch * tokens, dtype=np.int64).reshape(batch, tokens),
    }

    def rotate(x: Array) -> Array:
        # It rotates the start of a head, so a graph cuts off what comes before the block.
        before, rest = np.split(x, [spec.rotary_offset], axis=-1)
        session = _session(x.dtype.name, x.shape[2], spec.rotary_dim, spec.pairing)
        (result,) = session.run(None, feeds | {"x": rest.reshape(batch, tokens, -1)})
        return np.concatenate((before, result.reshape(rest.shape)), axis=-1)

    return rotate(q), rotate(k)


@lru_cache(maxsize=64)
def _session(dtype: str, heads: int, rotary_dim: int, pairing: str) -> Any:
    """A graph of the one operator, for `[batch, tokens, heads · head_dim]` input of any size."""
    helper, data = onnx.helper, _TYPES[dtype]
    types = {"x": data, "cos": data, "sin": data, "rows": onnx.TensorProto.INT64}
    node = helper.make_node(
        "RotaryEmbedding",
        list(types),
        ["y"],
        num_heads=heads,
        rotary_embedding_dim=rotary_dim,
        interleaved=int(pairing == "interleaved"),
    )
    inputs = [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()]
    output = helper.make_tensor_value_info("y", data, None)
    graph = helper.make_graph([node], "rope", inputs, [output])
    model = helper.make_model_gen_version(graph, opset_imports=[_OPSET])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # each session would keep a pool of spinning threads
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
