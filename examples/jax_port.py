"""A port in jax, compiled by XLA: unscaled, linear and llama3 frequencies, M-RoPE, any dtype.

    ropecheck run --model llama-3.1-8b --port examples/jax_port.py --contract budget

XLA flushes subnormals to zero on the CPU, so the bundled cases also need `--reference ftz`.
"""

import jax
import jax.numpy as jnp

import ropecheck
from ropecheck import RopeSpec, Unsupported
from ropecheck.scaling import Linear, Llama3

Pair = tuple[jax.Array, jax.Array]


def frequencies(spec: RopeSpec) -> jax.Array:
    """Radians per position for each pair."""
    plain = spec.theta ** -(jnp.arange(spec.pairs, dtype=jnp.float32) / spec.pairs)
    match scaling := spec.scaling:
        case None:
            return plain
        case Linear():
            return plain / scaling.factor
        case Llama3():
            turns = plain * (scaling.original_max_position / (2 * jnp.pi))
            low, high = scaling.low_freq_factor, scaling.high_freq_factor
            kept = jnp.clip((turns - low) / (high - low), 0, 1) if high > low else turns > low
            return plain * kept + plain / scaling.factor * (1 - kept)
    raise Unsupported("only linear and llama3 scaling")


def rotate(x: jax.Array, positions: jax.Array, spec: RopeSpec) -> jax.Array:
    """x is `[tokens, heads, head_dim]`; positions is `[tokens]` or `[axes, tokens]`."""
    of_pairs = jnp.atleast_2d(positions)[jnp.array(spec.axes or [0])].T.astype(jnp.float32)
    angles = (spec.direction * of_pairs * frequencies(spec))[:, None, :]
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    x0, x1 = (x[..., channels].astype(jnp.float32) for channels in spec.channels())
    first, second = spec.channels(output=True)
    x = x.at[..., first].set((x0 * cos - x1 * sin).astype(x.dtype))
    return x.at[..., second].set((x0 * sin + x1 * cos).astype(x.dtype))


# A spec is frozen and hashable, so it can be a static argument.
compiled = jax.jit(rotate, static_argnames="spec")


@ropecheck.port(framework="jax")
def port(q: jax.Array, k: jax.Array, positions: jax.Array, spec: RopeSpec) -> Pair:
    return compiled(q, positions, spec), compiled(k, positions, spec)
