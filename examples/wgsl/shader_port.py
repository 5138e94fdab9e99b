"""A WGSL shader, run through wgpu. With Mesa's Vulkan drivers it needs no GPU:

ropecheck run --model qwen3-8b --port examples/wgsl/shader_port.py --contract budget
"""

import math
import struct
from pathlib import Path

import numpy as np
import wgpu
from numpy.typing import NDArray

import ropecheck

GROUP_SIZE = 64  # as in the shader
MAX_GROUPS = 65_535  # along one dimension of a dispatch
PARAMETERS = struct.Struct("<iIIIIf")

device = wgpu.gpu.request_adapter_sync().request_device_sync()
shader = device.create_shader_module(code=Path(__file__).with_name("rope.wgsl").read_text("utf-8"))
pipeline = device.create_compute_pipeline(layout="auto", compute={"module": shader})


@ropecheck.port(args="x,offset,rotary_dim,is_neox,theta")
def port(
    x: NDArray[np.float32], offset: int, rotary_dim: int, is_neox: bool, theta: float
) -> NDArray[np.float32]:
    if x.dtype != np.float32:
        raise ropecheck.Unsupported("only float32")
    tokens, heads, head_dim = x.shape
    pairs = rotary_dim // 2
    parameters = PARAMETERS.pack(offset, heads, head_dim, pairs, is_neox, theta)
    usage = wgpu.BufferUsage
    buffers = [
        device.create_buffer_with_data(data=x, usage=usage.STORAGE | usage.COPY_SRC),
        device.create_buffer_with_data(data=parameters, usage=usage.UNIFORM),
    ]
    entries = [
        {"binding": index, "resource": {"buffer": buffer}} for index, buffer in enumerate(buffers)
    ]
    bindings = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    groups = math.ceil(tokens * heads * pairs / GROUP_SIZE)
    encoder = device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline)
    compute.set_bind_group(0, bindings)
    compute.dispatch_workgroups(min(groups, MAX_GROUPS), math.ceil(groups / MAX_GROUPS))
    compute.end()
    device.queue.submit([encoder.finish()])
    return np.frombuffer(device.queue.read_buffer(buffers[0]), np.float32).reshape(x.shape)
