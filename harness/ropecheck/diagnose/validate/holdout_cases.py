"""Held-out calls, which no cause was fitted to and which a true cause must predict too."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.inputs import Stream
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import context, first_axis
from ropecheck.core.arrays import numpy_dtype
from ropecheck.core.errors import InputError
from ropecheck.core.scalings import LongRope
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.experiments.probed_port import ProbedPort
from ropecheck.diagnose.measure.wiring import at_width
from ropecheck.diagnose.validate.extent import without_length

_TOKENS, _Q_HEADS = 24, 2
# Half the tokens lie below this, where even a fast pair's angle is known well.
_NEAR = 256
_WIDER = 32


def holdout_case(port: ProbedPort, own: Observation) -> Case:
    """A case of the same spec, with other values and positions."""
    return _case(own, own.spec, int(own.positions.max()), port)


def holdout_cases(
    port: ProbedPort, own: Observation, observations: Sequence[Observation]
) -> Iterator[Case]:
    """Cases with other values and positions and, where the length matters, other lengths."""
    spec = without_length(own.spec)
    family = [own, *(seen for seen in observations if without_length(seen.spec) == spec)]
    reach = max(int(seen.positions.max()) for seen in family)
    yield _case(own, own.spec, reach, port)
    # Calls that stop short of their anchor are those of an engine that fixes its length.
    if not spec.depends_on_length or any(s.positions.max() != s.spec.anchor for s in family):
        return
    original = spec.original_length or 0
    longest = port.limit_position(max(context(own.spec) - 1, reach)) + 1
    for length in (original // 2 + 3, original, original + 1, (original + longest) // 2 + 3):
        if length <= longest and length != own.spec.seq_len:
            with suppress(InputError):
                yield _case(own, spec.replace(seq_len=length), reach, port)


def wider_case(port: ProbedPort, own: Observation) -> Case | None:
    """A case with more pairs, on which a wrong exponent no longer looks like the same theta."""
    spec = own.spec
    if spec.axes or spec.exponents or isinstance(spec.scaling, LongRope):
        return None
    with suppress(InputError):
        wider = at_width(spec, spec.rotary_dim + _WIDER, spec.head_dim + _WIDER)
        return _case(own, wider, int(own.positions.max()), port)
    return None


def _case(like: Observation, spec: RopeSpec, reach: int, port: ProbedPort) -> Case:
    stream, tokens = Stream(f"fresh {spec.seq_len}"), min(like.tokens, _TOKENS)
    stop = max(reach if spec.anchor is None else spec.anchor, 0) + 1
    positions = stream.integers(0, stop, (*like.positions.shape[:-1], tokens))
    positions[..., 1::2] %= _NEAR
    if port.is_text_only:
        positions[...] = first_axis(positions)
    if spec.anchor is not None:
        positions[..., -1] = spec.anchor
    q, k = (
        stream.normal((tokens, heads, spec.head_dim)).astype(numpy_dtype(like.dtype))
        for heads in (_Q_HEADS, 1)
    )
    name = "a probe" if spec.anchor is None else f"a probe of length {spec.seq_len}"
    return Case(name, spec, q, k, np.asarray(positions, like.positions.dtype))
