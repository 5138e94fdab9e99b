"""Observations of chosen arithmetic, for the tests of the judge."""

from dataclasses import replace

import numpy as np

from rope_ports.frequencies import inv_freq
from rope_ports.production import Kernel
from ropecheck import RopeSpec, oracle, reference
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import numpy_dtype
from ropecheck.core.profile import Profile
from ropecheck.core.scalings import Yarn

PLAIN = RopeSpec(head_dim=64, rotary_dim=64, theta=1e6, max_position=32768)
# Its magnitude is 1.34657, which bfloat16 rounds down by 0.21% and float16 up by 0.008%.
YARN = PLAIN.replace(theta=15e4, scaling=Yarn(32, 4096), max_position=131072)
FAR = np.arange(32768 - 48, 32768)


def normal(tokens, heads, spec, dtype="float32", seed=0):
    values = np.random.default_rng(seed).standard_normal((tokens, heads, spec.head_dim))
    return values.astype(np.float32).astype(numpy_dtype(dtype))


def observe(port, spec=PLAIN, positions=FAR, dtype="float32", heads=2, x=None, told=None):
    """k alone, through `port`. `told` is the spec that the port gets, if it is another."""
    positions = np.asarray(positions)
    x = normal(positions.shape[-1], heads, spec, dtype) if x is None else x
    got = port(x[:, :0], x, positions, told or spec)[1]
    return Observation(spec=spec, positions=positions, before={"k": x}, after={"k": got})


def exact(q, k, positions, spec):
    """The port with the least error: the exact result, rounded."""
    return [
        oracle.exact_rotation(spec, x, positions).astype(np.float32).astype(x.dtype) for x in (q, k)
    ]


def emulating(**choices):
    return lambda *arguments: reference.rotate(*arguments, Profile(**choices))


def changed(observation, index, change):
    """With `change` applied to these elements of the output."""
    got = observation.after["k"].copy()
    got[index] = change(got[index])
    return replace(observation, after={"k": got})


def with_gain(gain, **arithmetic):
    def sine(angles):
        return np.cos(angles) * np.float32(gain), np.sin(angles) * np.float32(gain)

    return Kernel(sine=sine, **arithmetic)


def with_drift(pair, factor, **arithmetic):
    def angles(at, spec):
        frequencies = inv_freq(spec)
        frequencies[pair] *= factor
        return at * frequencies

    return Kernel(angles, **arithmetic)
