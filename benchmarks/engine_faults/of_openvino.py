"""OpenVINO's fault: in a head of 80 channels of which 32 rotate, the next 32 turn as well."""

import numpy as np
import openvino
from effect import due, report, step_of, unit
from onnx import parser

GRAPH = """
<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
rope (float[1, 1, 160] x, int64[1, 1] row, float[1, 16] cos, float[1, 16] sin)
    => (float[1, 1, 160] y) {
    y = com.microsoft.RotaryEmbedding
        <num_heads = 2, rotary_embedding_dim = 32, interleaved = 0> (x, row, cos, sin)
}
"""

core = openvino.Core()
graph = core.read_model(parser.parse_model(GRAPH).SerializeToString())
rope = core.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

x = np.zeros((1, 1, 160), np.float32)
x[..., 32:64] = unit(32)
step = due("phi-2", 32, 2048).astype(np.complex64)[None]
(y,) = rope([x, np.zeros((1, 1), np.int64), step.real.copy(), step.imag.copy()]).values()
report("partial", "phi-2", step_of(y[..., 32:64]), step_of(x[..., 32:64]), 2047)
