"""Faults in a backward kernel, a shift, a fused norm and a query scale.

Each port declares its operation, so it needs no flag.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from rope_ports.faulty.stages import Stages
from ropecheck.core.spec import Norm, RopeSpec


def backward_turns_forwards(stages: Stages) -> None:
    stages.spec.append(lambda spec: spec.replace(direction=-spec.direction))
    stages.traits["op"] = "backward"


def shift_applies_m(stages: Stages) -> None:
    """It moves keys with the forward kernel."""
    stages.spec.append(lambda spec: spec.replace(op="forward", pairing=spec.output_pairing))
    stages.traits["op"] = "shift"


def _misread_norm(stages: Stages, changes: Callable[[Norm], dict[str, Any]]) -> None:
    def misread(spec: RopeSpec) -> RopeSpec:
        norm = spec.norm
        return spec.replace(norm=norm and msgspec.structs.replace(norm, **changes(norm)))

    stages.spec.append(misread)
    stages.traits["norm"] = "before"


def norm_missing(stages: Stages) -> None:
    stages.spec.append(lambda spec: spec.replace(norm=None))
    stages.traits["norm"] = "before"


def norm_after(stages: Stages) -> None:
    _misread_norm(stages, lambda _: {"order": "after"})


def norm_without_weight(stages: Stages) -> None:
    def changes(norm: Norm) -> dict[str, Any]:
        return dict.fromkeys(("q_weight", "k_weight"), (1.0,) * len(norm.q_weight))

    _misread_norm(stages, changes)


def norm_eps_off(stages: Stages, times: float = 3) -> None:
    _misread_norm(stages, lambda norm: {"eps": norm.eps * times})


def query_scale_missing(stages: Stages) -> None:
    stages.spec.append(lambda spec: spec.replace(query_scale=None))
    stages.traits["query_scale"] = True


def query_scale_off(stages: Stages, times: float = 2.5) -> None:
    def misread(spec: RopeSpec) -> RopeSpec:
        scale = spec.query_scale
        return spec.replace(
            query_scale=scale and msgspec.structs.replace(scale, beta=scale.beta * times)
        )

    stages.spec.append(misread)
    stages.traits["query_scale"] = True
