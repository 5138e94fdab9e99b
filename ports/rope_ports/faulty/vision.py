"""Faults in the rotation of an image or a video, where each axis has its own frequencies."""

import numpy as np

from rope_ports.faulty.stages import Stages
from ropecheck.core.spec import RopeSpec, section_axes


def axes_swapped(stages: Stages) -> None:
    """Height and width, which are the last two."""

    def swap(at: np.ndarray) -> np.ndarray:
        return at if at.ndim == 1 else np.concatenate((at[:-2], at[:-3:-1]))

    stages.positions.append(swap)


def bands_miscut(stages: Stages, moved: int = 2) -> None:
    """The first axis takes this many pairs from the last."""

    def misread(spec: RopeSpec) -> RopeSpec:
        if spec.axes is None or spec.exponents is None:
            return spec
        sizes = [spec.axes.count(axis) for axis in range(spec.axis_count)]
        sizes[0] += moved
        sizes[-1] -= moved
        exponents = tuple(step / size for size in sizes for step in range(size))
        return spec.replace(axes=section_axes(sizes, interleaved=False), exponents=exponents)

    stages.spec.append(misread)


def one_ladder(stages: Stages) -> None:
    stages.spec.append(lambda spec: spec.replace(exponents=None))


def positions_truncated(stages: Stages) -> None:
    stages.positions.append(lambda at: at.astype(np.int64))
