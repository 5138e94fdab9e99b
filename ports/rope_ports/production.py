"""Correct ports with the arithmetic of production kernels, emulated in numpy.

Try one: `ropecheck run --port rope_ports.production:flashinfer`. Each is a choice of angles, sine
and 16-bit steps. A name says whose habits it has; none of them runs that engine, or a GPU.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rope_ports.core import F32, TAU, cos_sin, log, power
from rope_ports.frequencies import effective_base, inv_freq, mscale, pair_exponents
from rope_ports.numpy_port import signed_positions
from ropecheck.core.arrays import FORMATS, Array, Positions, bits
from ropecheck.core.errors import Unsupported
from ropecheck.core.spec import RopeSpec

# Angles: float32 positions `[tokens, pairs or 1]` and a spec give float32 `[tokens, pairs]`.


def _scaled(plain: Array, spec: RopeSpec) -> Array:
    """Unscaled frequencies or angles, divided for each pair as the spec's scaling asks."""
    unscaled = 1 / power(effective_base(spec), pair_exponents(spec))
    scaled: Array = plain / (unscaled / inv_freq(spec))
    return scaled


def _ratio(spec: RopeSpec) -> Array:
    return power(effective_base(spec), F32(-2) / F32(spec.rotary_dim))


def _by_inv_freq(at: Array, spec: RopeSpec) -> Array:
    return np.asarray(at * inv_freq(spec))


def _by_period(at: Array, spec: RopeSpec) -> Array:
    return _scaled(at / effective_base(spec) ** pair_exponents(spec), spec)


def _by_negative_power(at: Array, spec: RopeSpec) -> Array:
    return _scaled(at * effective_base(spec) ** -pair_exponents(spec), spec)


def _by_exp(at: Array, spec: RopeSpec) -> Array:
    return np.asarray(at * _scaled(np.exp(-pair_exponents(spec) * log(effective_base(spec))), spec))


def _by_exp2(at: Array, spec: RopeSpec) -> Array:
    exponents = pair_exponents(spec) * np.log2(1 / effective_base(spec))
    return np.asarray(at * _scaled(np.exp2(exponents), spec))


def _by_ratio_power(at: Array, spec: RopeSpec) -> Array:
    return _scaled(at * power(_ratio(spec), np.arange(spec.pairs)), spec)


def _by_repetition(at: Array, spec: RopeSpec) -> Array:
    angles = np.broadcast_to(at, (len(at), spec.pairs)).copy()
    for pair in range(1, spec.pairs):
        angles[:, pair:] *= _ratio(spec)
    return _scaled(angles, spec)


def _in_float64(at: Array, spec: RopeSpec) -> Array:
    return np.asarray(at.astype(np.float64) * inv_freq(spec))


# Sines: angles give float32 cos and sin.


def _float32_sine(angles: Array) -> tuple[Array, Array]:
    return np.cos(angles), np.sin(angles)


def _fast_sine(angles: Array) -> tuple[Array, Array]:
    """To turns in float32, and then a sine that is good to 2⁻²² and no better."""
    turns = (angles * F32(1 / math.tau)).astype(np.float64)
    cos, sin = cos_sin((turns - np.rint(turns)) * math.tau)
    step = F32(2.0**-22)
    return np.trunc(cos / step) * step, np.trunc(sin / step) * step


def _sine_after_fmod(angles: Array) -> tuple[Array, Array]:
    return _float32_sine(np.fmod(angles, TAU))


@dataclass(frozen=True)
class Kernel:
    """A port, by its arithmetic.

    Attributes:
        magnitude: what is multiplied by it. `stored-tables` are rounded to 16 bits before that as
            well as after, and the `input` is multiplied by a 16-bit magnitude.
        narrow: the steps that are stored in the data's type. `fused` rounds one product only.
        truncates: the stores that cut towards zero.
        flushes: subnormal values of the data's type become zero at every store.
    """

    angles: Callable[[Array, RopeSpec], Array] = _by_inv_freq
    sine: Callable[[Array], tuple[Array, Array]] = _float32_sine
    magnitude: Literal["tables", "stored-tables", "input", "output"] = "tables"
    narrow: Literal["result", "tables", "products", "fused"] = "result"
    truncates: Literal["none", "result", "all"] = "none"
    flushes: bool = False

    def __call__(
        self, q: Array, k: Array, positions: Positions, spec: RopeSpec
    ) -> tuple[Array, Array]:
        if spec.op != "forward" or spec.is_fused or spec.exponents is not None:
            raise Unsupported("it is a plain forward rotation with one ladder of frequencies")
        with np.errstate(all="ignore"):
            angles = self.angles(signed_positions(positions, spec).astype(F32), spec)
            cos, sin = (self._table(part, spec, q.dtype)[:, None] for part in self.sine(angles))
            return self._rotate(q, cos, sin, spec), self._rotate(k, cos, sin, spec)

    def _stored(self, values: Array, dtype: np.dtype, *, is_result: bool = False) -> Array:
        """As `dtype` holds them, but still float32."""
        values = np.asarray(values, F32)
        held = values.astype(dtype)
        if self.truncates == "all" or (self.truncates == "result" and is_result):
            held = np.where(np.abs(held.astype(F32)) > np.abs(values), bits(held) - 1, bits(held))
        result = held.view(dtype).astype(F32)
        if self.flushes:
            return np.where(
                np.abs(result) < FORMATS[dtype.name].smallest_normal, 0 * result, result
            )
        return result

    def _table(self, table: Array, spec: RopeSpec, dtype: np.dtype) -> Array:
        table = table.astype(F32)
        if self.magnitude == "stored-tables":
            table = self._stored(table, dtype)
        if self.magnitude in ("tables", "stored-tables"):
            table = table * mscale(spec)
        return table if self.narrow == "result" else self._stored(table, dtype)

    def _rotate(self, x: Array, cos: Array, sin: Array, spec: RopeSpec) -> Array:
        def product(a: Array, b: Array) -> Array:
            is_narrow = self.narrow in ("products", "fused")
            return self._stored(a * b, x.dtype) if is_narrow else np.asarray(a * b)

        x0, x1 = (x[..., channels].astype(F32) for channels in spec.channels())
        if self.magnitude == "input":
            m = self._stored(np.full(1, mscale(spec)), x.dtype)
            x0, x1 = self._stored(x0 * m, x.dtype), self._stored(x1 * m, x.dtype)
        if self.narrow == "fused":
            wide = cos.astype(np.float64)
            results = x0 * wide - product(x1, sin), x1 * wide + product(x0, sin)
        else:
            results = product(x0, cos) - product(x1, sin), product(x1, cos) + product(x0, sin)
        out = x.copy()
        for channels, y in zip(spec.channels(output=True), results, strict=True):
            if self.magnitude == "output":
                y = self._stored(y, x.dtype) * mscale(spec)
            out[..., channels] = self._stored(y, x.dtype, is_result=True)
        return out


transformers = Kernel(narrow="products")
complex_product = Kernel(sine=cos_sin)
flash_attention = Kernel(narrow="tables")
float64_cache = Kernel(_in_float64, cos_sin, narrow="tables")
half2_fma = Kernel(narrow="fused")
scaled_cache = Kernel(magnitude="stored-tables", narrow="tables")
scaled_output = Kernel(magnitude="output")
divided_position = Kernel(_by_period)
exp_log = Kernel(_by_exp)
flashinfer = Kernel(_by_exp2, _fast_sine)
triton_fast_math = Kernel(_by_exp, _fast_sine, flushes=True)
mlx = Kernel(_by_exp2, _fast_sine, magnitude="input")
mlx_lm = Kernel(_by_period, magnitude="input", narrow="products")
ggml_cpu = Kernel(_by_repetition)
ggml_cuda = Kernel(_by_ratio_power, _fast_sine, flushes=True)
ggml_metal = Kernel(_by_negative_power, _fast_sine)
ggml_vulkan = Kernel(_by_ratio_power)
shader_fmod = Kernel(_by_negative_power, _sine_after_fmod)
mobile_half = Kernel(sine=_fast_sine, narrow="products", flushes=True)
shifted_store = Kernel(truncates="result")
shifted_store_of_cache = Kernel(narrow="tables", truncates="result")
shifted_everywhere = Kernel(narrow="products", truncates="all")

KERNELS = {name: kernel for name, kernel in dict(globals()).items() if isinstance(kernel, Kernel)}
