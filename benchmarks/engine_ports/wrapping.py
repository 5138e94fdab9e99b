"""What the ports of benchmarks/engines.py share."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

import numpy as np

from rope_ports.adapters.common import reordered
from ropecheck import RopeSpec, Unsupported, load_model
from ropecheck.core.spec import Pairing

Value = TypeVar("Value")


def own_entry(spec: RopeSpec, by_preset: Mapping[str, Value], engine: str) -> Value:
    """For an engine that reads no config.json, and has a list of models of its own."""
    for preset, value in by_preset.items():
        if _config_of(preset) == spec.config:
            return value
    raise Unsupported(f"{engine} does not list this model")


@cache
def _config_of(preset: str) -> str | None:
    return load_model(preset).specs[0].config


def in_pairing(pairing: Pairing, rotate: Callable[[Any], Any], x: Any, spec: RopeSpec) -> Any:
    """For a function with one pairing, whose users permute the weights to suit it."""
    channels = np.arange(spec.head_dim)
    there = reordered(channels, spec, spec.pairing, pairing)
    back = reordered(channels, spec, pairing, spec.pairing)
    return rotate(x[..., there.tolist()])[..., back.tolist()]
