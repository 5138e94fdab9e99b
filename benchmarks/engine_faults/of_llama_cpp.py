"""The effects of llama.cpp's faults.

The faults were read in its source, at the places that faults.toml gives. This only works out how
far the parameters that it uses are from the model's.
"""

from effect import due, published, report
from transformers import Phi3Config

# The converter looks for this key in what transformers makes of the config.
assert "rope_scaling" not in Phi3Config(**published("phi-3-mini-128k")).to_dict()

FAULTS: list[tuple[str, str, int, int, dict[str, object]]] = [
    ("betas", "kimi-k2", 64, 131072, {"beta_fast": 32.0}),
    ("truncate", "gpt-oss-20b", 64, 131072, {"truncate": True}),
    ("attention-factor", "qwen3-8b-yarn-af", 128, 131072, {"attention_factor": None}),
    ("dynamic", "internvl3-2b", 128, 65536, {"rope_type": "default"}),
    ("longrope", "phi-3-mini-128k", 96, 131072, {"rope_type": "default"}),
]
for fault, model, rotary_dim, length, as_it_runs in FAULTS:
    got = due(model, rotary_dim, length, **as_it_runs)
    report(fault, model, got, due(model, rotary_dim, length), length - 1)

wanted = due("qwen3-vl-30b", 128, 262144)
got = wanted.copy()
got[[61, 62]] = 1
report("fourth-row", "qwen3-vl-30b", got, wanted, 262143)
