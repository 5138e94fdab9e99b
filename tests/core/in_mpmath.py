"""The formulas in mpmath, written apart from the reference, the port and the oracle."""

import mpmath

mp = mpmath.mp.clone()
mp.dps = 60


def single(value):
    """Round to float32's 24 bits."""
    with mp.workprec(24):
        return +mp.mpf(value)


def _clamp(value, low, high):
    return min(max(value, low), high)


def _is_long(spec):
    return spec.seq_len > spec.scaling.original_max_position


def frequency(spec, pair):
    d, theta, scaling = spec.rotary_dim, mp.mpf(spec.theta), spec.scaling
    exponent = mp.mpf(spec.exponents[pair]) if spec.exponents else mp.mpf(2 * pair) / d
    plain = theta**-exponent
    if scaling is None:
        return plain
    factor = mp.mpf(scaling.factor)
    if scaling.kind == "linear":
        return plain / factor
    if scaling.kind == "proportional":
        return plain / factor if pair + 1 <= scaling.fraction * d / 2 else mp.zero
    original = scaling.original_max_position
    if scaling.kind == "dynamic":
        if d == 2 or not _is_long(spec):
            return plain
        stretch = factor * spec.seq_len / original - (factor - 1)
        return (theta * stretch ** (mp.mpf(d) / (d - 2))) ** -exponent
    if scaling.kind == "longrope":
        return plain / (scaling.long_factor if _is_long(spec) else scaling.short_factor)[pair]
    if scaling.kind == "llama3":
        low, high = scaling.low_freq_factor, scaling.high_freq_factor
        wavelength = 2 * mp.pi / plain
        if wavelength < mp.mpf(original) / high:
            return plain
        if wavelength > mp.mpf(original) / low:
            return plain / factor
        smooth = (original / wavelength - low) / (high - low)
        return (1 - smooth) * plain / factor + smooth * plain
    low, high = (
        d * mp.log(original / (2 * mp.pi * beta)) / (2 * mp.log(theta))
        for beta in (scaling.beta_fast, scaling.beta_slow)
    )
    if scaling.truncate:
        low, high = mp.floor(low), mp.ceil(high)
    low, high = (mp.mpf(_clamp(end, 0, d - 1)) for end in (low, high))
    ramp = _clamp((pair - low) / (high - low or mp.mpf("0.001")), 0, 1)
    slow = plain / factor if scaling.formula == "published" else (factor * theta) ** -exponent
    return slow * ramp + plain * (1 - ramp)


def magnitude(spec):
    scaling = spec.scaling
    if scaling is None or scaling.kind not in ("yarn", "longrope") or spec.op == "shift":
        return mp.one
    if scaling.kind == "longrope":
        of_table = scaling.long_mscale if _is_long(spec) else scaling.short_mscale
        if of_table:
            return mp.mpf(of_table)
    if scaling.attention_factor:
        return mp.mpf(scaling.attention_factor)
    log = mp.log(max(scaling.factor, 1))
    if scaling.kind == "longrope":
        return mp.sqrt(1 + log / mp.log(scaling.original_max_position))
    if scaling.mscale and scaling.mscale_all_dim:
        return (scaling.mscale * log + 10) / (scaling.mscale_all_dim * log + 10)
    return log / 10 + 1


def rotated(spec, pair, position, x0, x1):
    """The exact (y0, y1)."""
    turn = mp.expj(spec.direction * position * frequency(spec, pair))
    result = mp.mpc(x0, x1) * turn * magnitude(spec)
    return result.real, result.imag


def _normalised(head, eps, weight):
    root = mp.sqrt(mp.fsum(x * x for x in head) / len(head) + eps)
    return [x / root * w for x, w in zip(head, weight, strict=True)]


def _members(spec, pairing, pair):
    in_block = (pair, pair + spec.pairs) if pairing == "half" else (2 * pair, 2 * pair + 1)
    return [spec.rotary_offset + channel for channel in in_block]


def operated(spec, name, head, position):
    """One head's exact output. `position` has an entry for each axis."""
    head, norm, scale = [mp.mpf(x) for x in head], spec.norm, spec.query_scale
    weight = norm and (norm.q_weight if name == "q" else norm.k_weight)
    if norm and norm.order == "before":
        head = _normalised(head, norm.eps, weight)
    read, written = {
        "forward": (spec.pairing, spec.output_pairing),
        "backward": (spec.output_pairing, spec.pairing),
        "shift": (spec.output_pairing, spec.output_pairing),
    }[spec.op]
    out = list(head)
    for pair in range(spec.pairs):
        p = mp.mpf(position[spec.axes[pair] if spec.axes else 0])
        x0, x1 = (head[channel] for channel in _members(spec, read, pair))
        first, second = _members(spec, written, pair)
        out[first], out[second] = rotated(spec, pair, -p if spec.op == "backward" else p, x0, x1)
    if norm and norm.order == "after":
        out = _normalised(out, norm.eps, weight)
    if scale and name == "q":
        lengths = mp.floor(max(mp.mpf(position[0]) + scale.offset, mp.zero) / scale.length)
        out = [y * (1 + scale.beta * mp.log(1 + lengths)) for y in out]
    return [float(y) for y in out]


def rotated_step_by_step(spec, pair, position, x0, x1):
    """An unscaled spec's (y0, y1), with each step of the definition rounded to float32."""
    exponent = single(mp.mpf(2 * pair) / spec.rotary_dim)
    inv_freq = single(1 / single(single(spec.theta) ** exponent))
    angle = single(single(position) * inv_freq)
    c, s = single(mp.cos(angle)), single(mp.sin(angle))
    return single(single(x0 * c) - single(x1 * s)), single(single(x0 * s) + single(x1 * c))
