"""Faults in the position that a token is given, and in the precision of what follows from it."""

import numpy as np

from rope_ports.core import F32, TAU
from rope_ports.faulty.stages import Pair, Stages, narrowed
from ropecheck.core.arrays import Array
from ropecheck.core.spec import RopeSpec, section_axes


def token_index(stages: Stages) -> None:
    stages.positions.insert(0, lambda at: np.broadcast_to(np.arange(at.shape[-1]), at.shape))


def off_by_one(stages: Stages, shift: int = 1) -> None:
    stages.positions.append(lambda at: at + shift)


def positions_as_int32(stages: Stages) -> None:
    def misread(at: Array) -> Array:
        return np.ascontiguousarray(at).view(np.int32)[..., : at.shape[-1]].astype(np.int64)

    stages.positions.insert(0, misread)


def table_clamped(stages: Stages, rows: int = 4096) -> None:
    stages.positions.append(lambda at: np.minimum(at, rows - 1))


def table_wrapped(stages: Stages, rows: int = 4096) -> None:
    stages.positions.append(lambda at: np.where(at < 0, at, at % rows))


def table_unrotated(stages: Stages, rows: int = 4096) -> None:
    def spoil(tables: Pair, at: Array) -> Pair:
        return np.where(at < rows, tables[0], F32(1)), np.where(at < rows, tables[1], F32(0))

    stages.tables.append(spoil)


def positions_narrow(stages: Stages, kind: str = "bfloat16") -> None:
    stages.positions.append(lambda at: narrowed(at, kind))


def frequencies_narrow(stages: Stages, kind: str = "float16") -> None:
    stages.frequencies.append(lambda frequencies, _: narrowed(frequencies, kind))


def tables_narrow(stages: Stages, kind: str = "float16") -> None:
    stages.tables.append(lambda tables, _: (narrowed(tables[0], kind), narrowed(tables[1], kind)))


def reduction_float32(stages: Stages) -> None:
    """No fault: this is how a fast sine rounds. It can be built in beside one."""
    stages.angles = lambda angles: angles - np.rint(angles / TAU) * TAU


def first_axis_only(stages: Stages) -> None:
    stages.positions.append(lambda at: at if at.ndim == 1 else np.broadcast_to(at[0], at.shape))


def axes_in_sections(stages: Stages) -> None:
    def misread(spec: RopeSpec) -> RopeSpec:
        if spec.axes is None:
            return spec
        sizes = [spec.axes.count(axis) for axis in range(spec.axis_count)]
        return spec.replace(axes=section_axes(sizes, interleaved=False))

    stages.spec.append(misread)


def cos_sin_swapped(stages: Stages) -> None:
    stages.tables.append(lambda tables, _: (tables[1], tables[0]))
