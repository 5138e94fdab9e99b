"""Faults in theta, in a scaling, and in the magnitude."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import numpy as np

from rope_ports.core import F32, periods, power
from rope_ports.faulty.stages import Stages
from rope_ports.yarn import yarn_find_correction_range, yarn_linear_ramp_mask
from ropecheck.core.arrays import Array
from ropecheck.core.scalings import DynamicNTK, Linear, Llama3, LongRope, Yarn
from ropecheck.core.spec import RopeSpec

Kind = TypeVar("Kind", bound=msgspec.Struct)


def _misread(
    stages: Stages, kind: type[Kind], changes: Callable[[Kind, RopeSpec], dict[str, Any]]
) -> None:
    """Change the fields of a scaling of this kind."""

    def misread(spec: RopeSpec) -> RopeSpec:
        scaling = spec.scaling
        if scaling is None or not isinstance(scaling, kind):
            return spec
        return spec.replace(scaling=msgspec.structs.replace(scaling, **changes(scaling, spec)))

    stages.spec.append(misread)


def _text_config(spec: RopeSpec) -> Any:
    config = spec.to_config()
    return config.get("text_config", config)


def theta_default(stages: Stages) -> None:
    stages.spec.append(lambda spec: spec.replace(theta=10000.0))


def theta_off(stages: Stages, by: float = 1e-4) -> None:
    stages.spec.append(lambda spec: spec.replace(theta=spec.theta * (1 + by)))


def theta_of_other_layer(stages: Stages) -> None:
    """Every layer gets the config's main theta, the sliding ones too."""

    def misread(spec: RopeSpec) -> RopeSpec:
        return spec.replace(theta=_text_config(spec).get("rope_theta", spec.theta))

    stages.spec.append(misread)


def frequencies_zero(stages: Stages) -> None:
    stages.frequencies.append(lambda frequencies, _: frequencies * 0)


def scaling_dropped(stages: Stages) -> None:
    stages.spec.append(lambda spec: spec.replace(scaling=None))


def wrong_factor(stages: Stages, times: float = 0.25) -> None:
    def changes(scaling: Any, _: RopeSpec) -> dict[str, Any]:
        return {"factor": scaling.factor * times}

    for kind in (Linear, Llama3, Yarn):
        _misread(stages, kind, changes)


def dynamic_below_trained(stages: Stages) -> None:
    def bend(frequencies: Array, spec: RopeSpec) -> Array:
        scaling, dim = spec.scaling, spec.rotary_dim
        if not isinstance(scaling, DynamicNTK) or dim == 2:
            return frequencies
        share = (spec.seq_len or 0) / scaling.original_max_position
        if share >= 1:
            return frequencies
        stretch = scaling.factor * share - (scaling.factor - 1)
        return 1 / periods(F32(spec.theta * power(stretch, dim / (dim - 2))), dim)

    stages.frequencies.append(bend)


def _longrope_length(stages: Stages, length: Callable[[int, int], int]) -> None:
    def misread(spec: RopeSpec) -> RopeSpec:
        if not isinstance(spec.scaling, LongRope):
            return spec
        return spec.replace(seq_len=length(spec.seq_len or 0, spec.scaling.original_max_position))

    stages.spec.append(misread)


def longrope_early(stages: Stages) -> None:
    _longrope_length(stages, lambda length, _: length + 1)


def longrope_one_table(stages: Stages, long: bool = True) -> None:
    _longrope_length(stages, lambda _, original: original + int(long))


def longrope_swapped(stages: Stages) -> None:
    def changes(longrope: LongRope, _: RopeSpec) -> dict[str, Any]:
        return {"short_factor": longrope.long_factor, "long_factor": longrope.short_factor}

    _misread(stages, LongRope, changes)


def longrope_loses_m(stages: Stages) -> None:
    without = {"attention_factor": 1.0, "short_mscale": None, "long_mscale": None}
    _misread(stages, LongRope, lambda *_: without)


def m_missing(stages: Stages) -> None:
    stages.magnitude = lambda _: 1


def m_twice(stages: Stages) -> None:
    stages.magnitude = lambda m: m * m


def yarn_scaled_base(stages: Stages) -> None:
    _misread(stages, Yarn, lambda *_: {"formula": "scaled-base"})


def attention_factor_ignored(stages: Stages) -> None:
    _misread(stages, Yarn, lambda *_: {"attention_factor": None})


def mscale_ignored(stages: Stages) -> None:
    _misread(stages, Yarn, lambda *_: {"mscale": None, "mscale_all_dim": None})


def truncate_ignored(stages: Stages) -> None:
    _misread(stages, Yarn, lambda *_: {"truncate": True})


def betas_swapped(stages: Stages) -> None:
    _misread(
        stages, Yarn, lambda yarn, _: {"beta_fast": yarn.beta_slow, "beta_slow": yarn.beta_fast}
    )


def _extended(yarn: Yarn, spec: RopeSpec) -> int:
    return int(_text_config(spec).get("max_position_embeddings", yarn.original_max_position))


def ramp_from_extended(stages: Stages) -> None:
    _misread(stages, Yarn, lambda yarn, spec: {"original_max_position": _extended(yarn, spec)})


def factor_from_lengths(stages: Stages) -> None:
    def ratio(yarn: Yarn, spec: RopeSpec) -> dict[str, Any]:
        return {"factor": _extended(yarn, spec) / yarn.original_max_position}

    _misread(stages, Yarn, ratio)


def _with_ramp(stages: Stages, ramp: Callable[[np.float32, np.float32, int], Array]) -> None:
    def bend(frequencies: Array, spec: RopeSpec) -> Array:
        yarn = spec.scaling
        if not isinstance(yarn, Yarn):
            return frequencies
        ends = yarn_find_correction_range(
            *(yarn.beta_fast, yarn.beta_slow, spec.rotary_dim, spec.theta),
            yarn.original_max_position,
            truncate=yarn.truncate,
        )
        weight, plain = ramp(*ends, spec.pairs), 1 / periods(spec.theta, spec.rotary_dim)
        inside = 1 / periods(F32(spec.theta) * F32(yarn.factor), spec.rotary_dim)
        slow = plain / F32(yarn.factor) if yarn.formula == "published" else inside
        return np.asarray(slow * weight + plain * (1 - weight))

    stages.frequencies.insert(0, bend)


def ramp_clamped(stages: Stages) -> None:
    _with_ramp(stages, lambda low, high, n: yarn_linear_ramp_mask(low, min(high, F32(n - 1)), n))


def ramp_reversed(stages: Stages) -> None:
    _with_ramp(stages, lambda low, high, pairs: 1 - yarn_linear_ramp_mask(low, high, pairs))
