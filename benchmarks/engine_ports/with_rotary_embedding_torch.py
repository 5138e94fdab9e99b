"""rotary-embedding-torch: `rotate_queries_or_keys`, as its README uses it."""

from typing import Any

import torch
from rotary_embedding_torch import RotaryEmbedding
from wrapping import in_pairing

import ropecheck
from ropecheck import RopeSpec, Unsupported
from ropecheck.core.scalings import Linear


@ropecheck.port(args="x,offset,spec", layout="bhtd", framework="torch")
def port(x: Any, offset: int, spec: RopeSpec) -> Any:
    if spec.axes is not None or not isinstance(spec.scaling, Linear | None):
        raise Unsupported("it has one axis here, and no scaling but the linear one")
    factor = spec.scaling.factor if spec.scaling else 1
    rope = RotaryEmbedding(spec.rotary_dim, theta=spec.theta, interpolate_factor=factor)

    def rotate(x: Any) -> Any:
        before, rest = x[..., : spec.rotary_offset], x[..., spec.rotary_offset :]
        return torch.cat((before, rope.rotate_queries_or_keys(rest, offset=offset)), dim=-1)

    with torch.no_grad():
        return in_pairing("interleaved", rotate, x, spec)
