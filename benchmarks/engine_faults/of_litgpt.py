"""litgpt's faults, from the tables of its own models."""

from typing import Any

import torch
from effect import Step, due, report, step_of
from litgpt.config import Config
from litgpt.model import GPT

LENGTH = 131072


def step(name: str, **changes: Any) -> Step:
    with torch.device("meta"):
        model = GPT(Config.from_name(name, **changes))
    cos, sin = (table[1].chunk(2)[0] for table in model.rope_cache(torch.device("cpu")))
    return step_of(torch.cat((cos, sin)))


model = "phi-3-mini-128k"
report("longrope", model, step("Phi-3-mini-128k-instruct"), due(model, 96, LENGTH), LENGTH - 1)

yarn = {"factor": 4.0, "original_max_seq_len": 32768, "beta_fast": 32, "beta_slow": 1, "mscale": 1}
model = "qwen3-8b-yarn"
report("ramp", model, step("Qwen3-8B", rope_adjustments=yarn), due(model, 128, LENGTH), LENGTH - 1)
