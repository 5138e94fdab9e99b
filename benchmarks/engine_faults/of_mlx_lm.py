"""mlx-lm's faults, from the function that builds its models' rotary modules."""

import mlx.core as mx
from effect import Step, due, published, report, step_of, unit
from mlx_lm.models.rope_utils import initialize_rope


def step(model: str, rotary_dim: int) -> Step:
    config = published(model)
    scaling = config["rope_scaling"]
    if "original_max_position_embeddings" in config:
        scaling["original_max_position_embeddings"] = config["original_max_position_embeddings"]
    context = config["max_position_embeddings"]
    rope = initialize_rope(rotary_dim, config["rope_theta"], False, scaling, context)
    return step_of(rope(mx.array(unit(rotary_dim)).reshape(1, 1, 1, -1), offset=1))


for fault, model, rotary_dim, length in [
    ("truncate", "gpt-oss-20b", 64, 131072),
    ("long-table", "phi-3-mini-128k", 96, 4096),
    ("attention-factor", "qwen3-8b-yarn-af", 128, 131072),
]:
    report(fault, model, step(model, rotary_dim), due(model, rotary_dim, length), length - 1)
