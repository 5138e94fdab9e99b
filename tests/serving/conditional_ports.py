"""Ports that are wrong only in certain calls. Rerun commands load them from this file."""

import numpy as np

import ropecheck
from rope_ports import port as right


def wrong_when(condition):
    """A port that leaves k unrotated, and a little too long, in the calls that meet `condition`."""

    def port(q, k, positions, spec):
        out_q, out_k = right(q, k, positions, spec)
        return out_q, k * 1.5 if condition(q, k, positions, spec) else out_k

    return port


def full_tile(q, k, positions, spec):
    return wrong_when(lambda *_: len(q) % 256 == 0)(q, k, positions, spec)


def crashes_on_tile(q, k, positions, spec):
    if len(q) == 96:
        import os

        os._exit(3)
    return right(q, k, positions, spec)


_captured = []


def captured_decode(q, k, positions, spec):
    if len(q) > 1:
        _captured.clear()
        return right(q, k, positions, spec)
    _captured.append(positions.copy())
    return right(q, k, _captured[0], spec)


def divides_by_length(q, k, positions, spec):
    """It rotates in polar form, which fails for a pair of zeros."""
    out_q, out_k = right(q, k, positions, spec)
    length = np.abs(k[..., : spec.pairs]) + np.abs(k[..., spec.pairs :])
    with np.errstate(invalid="ignore"):
        return out_q, out_k * np.tile(length / length, 2)


def masks_by_multiplying(q, k, positions, spec):
    out_q, out_k = right(q, k, positions, spec)
    return out_q, out_k + 0 * np.roll(k, -1, axis=0) * (np.arange(len(k)) < len(k) - 1)[
        :, None, None
    ]


@ropecheck.port(batch=True)
def two_rows_only(q, k, positions, spec):
    rows = [right(q[row], k[row], positions[min(row, 1)], spec) for row in range(len(q))]
    return tuple(np.stack(tensors) for tensors in zip(*rows, strict=True))
