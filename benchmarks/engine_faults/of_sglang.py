"""SGLang's faults, from the function that builds its models' rotary modules."""

import os
from typing import Any

os.environ["CUDA_VISIBLE_DEVICES"] = ""

import numpy as np
import torch
from effect import due, published, report, report_angles, step_of, unit
from sglang.srt import runtime_context
from sglang.srt.layers.rotary_embedding import get_rope
from sglang.srt.server_args import ServerArgs

LENGTH, SWITCH = 131072, 4096


def rope(model: str, dim: int, **more: int) -> Any:
    config = published(model)
    scaling = config["rope_scaling"] | more
    return get_rope(dim, dim, LENGTH, config["rope_theta"], rope_scaling=scaling)


arguments = ServerArgs(model_path="dummy", device="cpu")
runtime_context.publish(arguments, role="scheduler", ranks=runtime_context.SpawnRanks(0, 0))

model = "qwen3-8b-yarn-af"
got = step_of(rope(model, 128).cos_sin_cache[1])
report("attention-factor", model, got, due(model, 128, LENGTH), LENGTH - 1)

model = "phi-3-mini-128k"
x = torch.tensor(unit(96))[None]
q, _ = rope(model, 96, original_max_position_embeddings=SWITCH)(torch.tensor([SWITCH]), x, x)
assert not np.angle(step_of(q)).any(), "the token has turned"
report_angles("switch", model, SWITCH * np.angle(due(model, 96, SWITCH + 1)), SWITCH)
