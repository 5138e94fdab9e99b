"""The effects of Ollama's faults.

A canary found them, and they were then read in its source, at the places that faults.toml gives.
This only works out how far the parameters that it uses are from the model's.
"""

from effect import due, report

FAULTS: list[tuple[str, str, int, int, dict[str, object]]] = [
    ("betas", "kimi-k2", 64, 131072, {"beta_fast": 32.0}),
]
for fault, model, rotary_dim, length, as_it_runs in FAULTS:
    got = due(model, rotary_dim, length, **as_it_runs)
    report(fault, model, got, due(model, rotary_dim, length), length - 1)
