"""Ports that find a head's channels at the wrong addresses."""

from contextlib import suppress

import numpy as np

from ropecheck.arrays import Array, same_bits
from ropecheck.calls import PortFailure
from ropecheck.cases.case import Case
from ropecheck.diagnose.behaviour import Behaviour
from ropecheck.diagnose.dependence import of_head
from ropecheck.diagnose.evidence import SAMPLE_ELEMENTS, Port, unpredicted
from ropecheck.diagnose.meter import meter_for
from ropecheck.diagnose.wiring import resized
from ropecheck.errors import Unsupported
from ropecheck.observation import Observation
from ropecheck.results import Finding
from ropecheck.spec import RopeSpec


def lanes(spec: RopeSpec) -> int:
    """rotary_dim, padded to a power of two."""
    return 1 << (spec.rotary_dim - 1).bit_length()


def padding(spec: RopeSpec, where: str) -> Finding:
    return Finding(
        id="width-padded",
        message=f"writes past the {spec.rotary_dim} rotated channels, {where}, as if the width "
        f"were padded to {lanes(spec)}",
        fix="Mask the loads and stores of the lanes past rotary_dim.",
    )


def padded_width(port: Port, case: Case) -> Finding | None:
    """For a port that disturbs other heads or memory: whether a power of two cures it."""
    spec = case.spec
    if lanes(spec) == spec.rotary_dim or not port.can_probe:
        return None
    meter = meter_for(port, case)
    with suppress(Unsupported, PortFailure, ValueError):
        wider = Behaviour(spec=spec).on(head_dim=max(spec.head_dim, lanes(spec)), config=None)
        meter.spec = resized(wider, lanes(spec)).spec
        if not list(of_head(meter, case, np.arange(1, 5))):
            return padding(spec, "into the next head")
    return None


def block_as_dense(seen: Observation) -> Finding | None:
    """Whether the port takes the rotated blocks of the heads to follow each other with no gap."""
    case, spec = seen.case, seen.case.spec
    if spec.rotary_dim == spec.head_dim or case.q.size > 16 * SAMPLE_ELEMENTS:
        return None
    block = slice(spec.rotary_offset, spec.rotary_offset + spec.rotary_dim)

    def misread(x: Array, rows: int) -> Array:
        """`x` with each block replaced by what a dense reading of `rows` runs finds for it."""
        flat, moved = x.reshape(rows, -1), x.copy()
        size = x[..., block].size // rows
        moved[..., block] = flat[:, block.start : block.start + size].reshape(x[..., block].shape)
        return moved

    for rows in (1, case.tokens):
        read = Case(case.name, spec, misread(case.q, rows), misread(case.k, rows), case.positions)
        telling = np.isfinite(read.q[..., block]) & (read.q[..., block] != 0)
        if same_bits(read.q, case.q) or not telling.all():
            continue
        in_place = [given.copy() for given in (case.q, case.k)]
        for result, got in zip(in_place, seen.got, strict=True):
            result[..., block] = misread(got, rows)[..., block]
        for q, k in (seen.got, in_place):
            if not unpredicted(Behaviour(spec=spec), Observation.of(read, (q, k))).size:
                return Finding(
                    id="view-as-dense",
                    message=f"reads the rotated blocks as if they were dense: it steps by "
                    f"{spec.rotary_dim} channels from head to head, not by {spec.head_dim}",
                    fix="Step by the strides of the view, or copy it into a dense array first.",
                )
    return None
