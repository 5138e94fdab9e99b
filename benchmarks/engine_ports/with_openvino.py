"""OpenVINO on the CPU, running ONNX's com.microsoft.RotaryEmbedding. It is given its tables."""

from functools import lru_cache
from typing import Any

import numpy as np
import openvino
from onnx import TensorProto, helper

import ropecheck
from ropecheck import RopeSpec, Unsupported

_OPSETS = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]


@ropecheck.port(args="x,cos,sin,spec", layout="bthd")
def port(x: Any, cos: Any, sin: Any, spec: RopeSpec) -> Any:
    if x.dtype != np.float32:
        raise Unsupported("this port builds a float32 graph")
    # The operator rotates the start of a head, so a graph cuts off what comes before the block.
    before, rest = np.split(x, [spec.rotary_offset], axis=-1)
    batch, tokens, heads, width = rest.shape
    model = _compiled(heads, width, spec.rotary_dim, spec.pairing == "interleaved")
    rows = np.arange(batch * tokens, dtype=np.int64).reshape(batch, tokens)
    tables = [table.reshape(rows.size, spec.pairs) for table in (cos, sin)]
    (result,) = model([rest.reshape(batch, tokens, heads * width), rows, *tables]).values()
    return np.concatenate((before, result.reshape(rest.shape)), axis=-1)


@lru_cache(maxsize=16)
def _compiled(heads: int, width: int, rotary_dim: int, interleaved: bool) -> Any:
    inputs = [
        helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", "tokens", heads * width]),
        helper.make_tensor_value_info("rows", TensorProto.INT64, ["batch", "tokens"]),
        helper.make_tensor_value_info("cos", TensorProto.FLOAT, ["rows", rotary_dim // 2]),
        helper.make_tensor_value_info("sin", TensorProto.FLOAT, ["rows", rotary_dim // 2]),
    ]
    node = helper.make_node(
        "RotaryEmbedding",
        [each.name for each in inputs],
        ["y"],
        domain="com.microsoft",
        num_heads=heads,
        rotary_embedding_dim=rotary_dim,
        interleaved=int(interleaved),
    )
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([node], "rope", inputs, [output])
    core = openvino.Core()
    model = core.read_model(helper.make_model(graph, opset_imports=_OPSETS).SerializeToString())
    # On a CPU with bfloat16 instructions, its default is to use them.
    return core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
