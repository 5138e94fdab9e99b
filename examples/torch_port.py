"""A port in torch: unscaled, linear and YaRN frequencies, any dtype, with a batch axis.

    ropecheck run --model gpt-oss-20b --port examples/torch_port.py --contract budget

Add `--device cuda` to run it on a GPU.
"""

import math

import torch

import ropecheck
from ropecheck import RopeSpec, Unsupported
from ropecheck.scaling import Linear, Yarn

Pair = tuple[torch.Tensor, torch.Tensor]


@ropecheck.port(framework="torch", batch=True, strided=True)
def port(q: torch.Tensor, k: torch.Tensor, positions: torch.Tensor, spec: RopeSpec) -> Pair:
    """q and k are `[batch, tokens, heads, head_dim]`; positions is `[batch, tokens]`."""
    if spec.axes is not None:
        raise Unsupported("only one position axis")
    inv_freq, magnitude = frequencies(spec, q.device)
    angles = (spec.direction * positions).float()[..., None, None] * inv_freq
    cos, sin = angles.cos() * magnitude, angles.sin() * magnitude

    def rotate(x: torch.Tensor) -> torch.Tensor:
        x0, x1 = (x[..., channels].float() for channels in spec.channels())
        first, second = spec.channels(output=True)
        y = x.clone()
        y[..., first] = x0 * cos - x1 * sin
        y[..., second] = x0 * sin + x1 * cos
        return y

    return rotate(q), rotate(k)


def frequencies(spec: RopeSpec, device: torch.device) -> tuple[torch.Tensor, float]:
    """Radians per position for each pair, and the magnitude."""
    pairs = torch.arange(spec.pairs, dtype=torch.float32, device=device)
    plain = 1 / spec.theta ** (pairs / spec.pairs)
    match scaling := spec.scaling:
        case None:
            return plain, 1.0
        case Linear():
            return plain / scaling.factor, 1.0
        case Yarn(formula="published"):
            start, end = ramp_ends(spec, scaling)
            ramp = ((pairs - start) / (end - start or 0.001)).clamp(0, 1)
            return torch.lerp(plain, plain / scaling.factor, ramp), yarn_magnitude(scaling)
    raise Unsupported("only linear scaling and the published YaRN")


def ramp_ends(spec: RopeSpec, yarn: Yarn) -> list[float]:
    ends = []
    for turns, truncate in ((yarn.beta_fast, math.floor), (yarn.beta_slow, math.ceil)):
        pair = spec.pairs * math.log(yarn.original_max_position / (math.tau * turns), spec.theta)
        ends.append(min(max(truncate(pair) if yarn.truncate else pair, 0), spec.rotary_dim - 1))
    return ends


def yarn_magnitude(yarn: Yarn) -> float:
    if yarn.attention_factor:
        return yarn.attention_factor
    growth = math.log(max(yarn.factor, 1)) / 10
    if yarn.mscale and yarn.mscale_all_dim:
        return (1 + yarn.mscale * growth) / (1 + yarn.mscale_all_dim * growth)
    return 1 + growth
