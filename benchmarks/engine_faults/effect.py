"""How far an engine's rotation is from transformers'. Nothing in this directory uses ropecheck."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

# For each pair, where the point (1, 0) is after one step: the magnitude times exp(i · frequency).
Step = NDArray[np.complex128]

_PRESETS = Path(__file__).resolve().parents[2] / "harness/ropecheck/models/presets"
# Far above float32's rounding, and far below any of the faults.
_TOLERANCE = 1e-4


def published(model: str) -> dict[str, Any]:
    config: dict[str, Any] = json.loads((_PRESETS / f"{model}.json").read_text("utf-8"))
    return config


def due(model: str, rotary_dim: int, length: int, **changes: Any) -> Step:
    """In a sequence of this length. `changes` replace keys of the config's `rope_scaling`."""
    whole = published(model)
    text = whole.get("text_config", whole)
    rope = {"rope_theta": text["rope_theta"], **(text.get("rope_scaling") or {}), **changes}
    if "original_max_position_embeddings" in text:
        rope["original_max_position_embeddings"] = text["original_max_position_embeddings"]
    config = LlamaConfig(
        head_dim=rotary_dim,
        max_position_embeddings=text["max_position_embeddings"],
        rope_parameters=rope,
    )
    cos, sin = LlamaRotaryEmbedding(config)(torch.zeros(1), torch.tensor([[1, length - 1]]))
    return step_of(torch.cat((cos[0, 0, : rotary_dim // 2], sin[0, 0, : rotary_dim // 2])))


def unit(rotary_dim: int) -> NDArray[np.float32]:
    """A head in which each pair, as halves, is (1, 0)."""
    return np.repeat(np.array([1, 0], np.float32), rotary_dim // 2)


def step_of(head: Any) -> Step:
    """From `unit`, as an engine rotates it at position 1."""
    cos, sin = np.split(np.array(head.tolist(), np.float64).ravel(), 2)
    return np.asarray(cos + 1j * sin, np.complex128)


def report(fault: str, model: str, got: Step, wanted: Step, position: int) -> None:
    """Wrong frequencies, as the angles that they give at this position, and a wrong magnitude."""
    errors = np.abs(np.angle(got) - np.angle(wanted))
    errors[errors <= _TOLERANCE * np.angle(wanted)] = 0
    gain = float(np.mean(np.abs(got) / np.abs(wanted)))
    report_angles(fault, model, errors * position, position, gain)


def report_angles(fault: str, model: str, errors: Any, position: int, gain: float = 1) -> None:
    """`errors` has each pair's, in radians."""
    print_effect(
        fault=fault,
        model=model,
        position=position,
        wrong_pairs=int(np.count_nonzero(errors)),
        pairs=len(errors),
        radians=float(max(errors)),
        gain=round(gain, 3),
    )


def print_effect(**fields: str | float) -> None:
    print(json.dumps(fields))
