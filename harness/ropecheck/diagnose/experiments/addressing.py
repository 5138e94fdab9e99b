"""Checks for ports that read or write a head's channels at the wrong addresses."""

from contextlib import suppress

import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import Array, same_bits
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import Unsupported
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.experiments.dependence import compare_heads
from ropecheck.diagnose.experiments.probed_port import ProbedPort
from ropecheck.diagnose.experiments.prober import Prober
from ropecheck.diagnose.findings.tensors import VIEW_AS_DENSE
from ropecheck.diagnose.findings.width import WIDTH_PADDED
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.prediction import SAMPLE_ELEMENTS, predicts
from ropecheck.diagnose.measure.wiring import at_width
from ropecheck.results import Finding

# The whole call is copied several times over.
_MAX_ELEMENTS = 16 * SAMPLE_ELEMENTS


def lanes(spec: RopeSpec) -> int:
    """rotary_dim, padded to a power of two."""
    return 1 << (spec.rotary_dim - 1).bit_length()


def padding(spec: RopeSpec, where: str) -> Finding:
    return WIDTH_PADDED.finding(
        f"writes past the {spec.rotary_dim} rotated channels, {where}, as if the width "
        f"were padded to {lanes(spec)}"
    )


def padded_width(port: ProbedPort, case: Case) -> Finding | None:
    """Check whether stray writes stop when rotary_dim is a power of two."""
    spec = case.spec
    if lanes(spec) == spec.rotary_dim or not port.can_probe or spec.is_fused:
        return None
    prober = Prober.like(port, case)
    with suppress(Unsupported, PortFailure, ValueError):
        prober.spec = at_width(spec, lanes(spec), max(spec.head_dim, lanes(spec)))
        if not list(compare_heads(prober, case, np.arange(1, 5))):
            return padding(spec, "into the next head")
    return None


def block_as_dense(seen: Observation) -> Finding | None:
    """Check whether the port steps from head to head by rotary_dim, and not by head_dim."""
    spec, size = seen.spec, max(x.size for x in seen.before.values())
    if spec.rotary_dim == spec.head_dim or spec.is_fused or size > _MAX_ELEMENTS:
        return None
    case = seen.case
    block = slice(spec.rotary_offset, spec.rotary_offset + spec.rotary_dim)

    def misread(x: Array, rows: int) -> Array:
        """Replace each rotated block of `x` by the values that such a port would read for it."""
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
            if predicts(Behaviour.correct(spec), Observation.of(read, (q, k))):
                return VIEW_AS_DENSE.finding(
                    f"reads the rotated blocks as if they were dense: it steps by "
                    f"{spec.rotary_dim} channels from head to head, not by {spec.head_dim}",
                    "Step by the strides of the view, or copy it into a dense array first.",
                )
    return None
