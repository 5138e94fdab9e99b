"""From values that were quantised and read back, the range that each one came from.

Engines do not hand over their scales, so these are inferred: a scale is accepted only if every
value under it is that scale times one of the format's codes.
"""

from typing import NamedTuple

import numpy as np

from ropecheck.core.arrays import FORMATS, Array, Floats
from ropecheck.core.storage import BLOCK_STEPS, Codes, block_peaks, codes_of

# The runs of channels that engines give a scale of their own, besides a token and a head.
_BLOCKS = (128, 64, 32, 16)
# A calibrated scale is inferred from no fewer distinct sizes, and tested first on no more.
_FEWEST_SIZES, _TRIAL_SIZES = 8, 256
_TRIAL_RUNS = 4
# Keys that are all read back as zero show no scale. This is what e4m3 loses with a scale of 1.
_LOST_AS_ZERO = 2.0**-10
_HALF = FORMATS["float16"]


class StoredRange(NamedTuple):
    """`low` and `high` are float64, in the shape of the values. A code that saturates is open.

    Attributes:
        overflow: the size from which a cast may give NaN or infinity, where the scale is 1.
    """

    low: Floats
    high: Floats
    overflow: float = np.inf


def stored_range(values: Array, stored_format: str) -> StoredRange | None:
    """None if no scale puts `values`, `[tokens, heads, head_dim]`, on the format's grid."""
    codes, slack = codes_of(stored_format), _slack(values)
    with np.errstate(all="ignore"):
        signed = values.astype(np.float64)
        sizes = np.where(np.isfinite(signed), np.abs(signed), 0)
        if stored_format in BLOCK_STEPS:
            found = [_ggml_range(signed, sizes, codes, slack)]
        else:
            found = [_unscaled_range(sizes, codes, slack), _scaled_range(sizes, codes, slack)]
    ranges = [each for each in found if each is not None]
    if not ranges:
        return None
    low = np.min([each.low for each in ranges], axis=0)
    high = np.max([each.high for each in ranges], axis=0)
    low, high = np.where(signed < 0, -high, low), np.where(signed < 0, -low, high)
    return StoredRange(low, high, ranges[0].overflow)


def may_be_stored(values: Array, stored_format: str) -> bool:
    """A quick test that most plain values fail: the last few shortest runs each have a scale."""
    runs = np.abs(values[-_TRIAL_RUNS:, -1, : min(_BLOCKS)].astype(np.float64))[:, None]
    codes = _with_negative_end(codes_of(stored_format))
    with np.errstate(all="ignore"):
        scales = runs.max(axis=2, keepdims=True) / codes.sizes[1:, None]
        fits = np.asarray(_nearest(runs, scales, codes, _slack(values))[1].all(axis=2))
        return bool(fits.any(axis=1).all())


def _with_negative_end(codes: Codes) -> Codes:
    """int8's −128 has no positive twin."""
    return codes._replace(sizes=np.append(codes.sizes, 128)) if codes.largest == 127 else codes


class _Slack(NamedTuple):
    """How far a value may be from its code times its scale: a `share` of it, and `outright`."""

    share: float
    outright: float

    def of(self, sizes: Floats) -> Floats:
        return self.share * sizes + self.outright


def _slack(values: Array) -> _Slack:
    """A value and its scale are each rounded when they are read back."""
    form = FORMATS[values.dtype.name]
    return _Slack(2 * form.roundoff + 2 * FORMATS["float32"].roundoff, form.smallest)


def _nearest(sizes: Floats, scale: Floats, codes: Codes, slack: _Slack) -> tuple[Array, Array]:
    """The index of each value's nearest code, and whether the value is that code."""
    index = np.searchsorted(codes.edges[1:-1], np.where(sizes == 0, 0, sizes / scale))
    return index, np.abs(codes.sizes[index] * scale - sizes) <= slack.of(sizes)


def _range(
    sizes: Floats, scale: Floats, codes: Codes, slack: _Slack, saturation: Floats | float = np.inf
) -> StoredRange | None:
    """The range of each size, or None unless all are on the grid. One token is tried first."""
    scale = np.broadcast_to(scale, sizes.shape)
    if not _nearest(sizes[-1], scale[-1], codes, slack)[1].all():
        return None
    index, fits = _nearest(sizes, scale, codes, slack)
    if not fits.all():
        return None
    low, high = codes.edges[index] * scale, codes.edges[index + 1] * scale
    margin = 2 * slack.of(high)
    if codes.is_float:
        # Scales that are a power of two apart have one grid, but for its subnormal numbers.
        margin += sizes.max(axis=(1, 2), keepdims=True) / codes.largest * codes.sizes[1]
    return StoredRange(low - margin, np.where(sizes >= saturation, np.inf, high + margin))


def _unscaled_range(sizes: Floats, codes: Codes, slack: _Slack) -> StoredRange | None:
    """A plain cast to 8-bit floats."""
    found = _range(sizes, np.ones(()), codes, slack, codes.largest) if codes.is_float else None
    return found and found._replace(overflow=codes.largest)


def _scaled_range(sizes: Floats, codes: Codes, slack: _Slack) -> StoredRange | None:
    """With one scale for the tensor or for each head, or else one from each group's peak."""
    if not sizes.any():
        return StoredRange(sizes - _LOST_AS_ZERO, sizes + _LOST_AS_ZERO)
    codes = _with_negative_end(codes)
    for groups in ([sizes], np.moveaxis(sizes, 1, 0)):
        fitted = [_calibrated_scale(group, codes, slack) for group in groups]
        if all(fitted):
            scale, top = np.array(fitted).T[..., None]
            if found := _range(sizes, scale, codes, slack, top):
                return found
    _, heads, head_dim = sizes.shape
    for block in dict.fromkeys((heads * head_dim, head_dim, *_BLOCKS)):
        if found := _range(sizes, _scale_from_peaks(sizes, block, codes, slack), codes, slack):
            return found
    return None


def _calibrated_scale(sizes: Floats, codes: Codes, slack: _Slack) -> tuple[float, float] | None:
    """The coarsest scale that fits, and the size at which values saturate, if they may have."""
    distinct = np.unique(sizes)
    are_few = len(distinct) < _FEWEST_SIZES
    # Keys that are nearly all lost as zero have only a few codes, under any usual scale.
    if are_few and not 0 < distinct[-1] <= 2 * _FEWEST_SIZES * _LOST_AS_ZERO:
        return None
    # Small values tell the scales apart best, once reading back has rounded the large ones.
    trial = distinct[np.unique(np.geomspace(1, len(distinct), _TRIAL_SIZES).astype(int) - 1)]
    scales = distinct[-1] / codes.sizes[1:]
    fits = np.asarray(_nearest(trial, scales[:, None], codes, slack)[1].all(axis=1))
    if not fits.any():
        return None
    may_saturate = not are_few and fits[-1 if codes.is_float else -2 :].any()
    top = distinct[-1] * (1 if codes.is_float else 127 / 128) - slack.of(distinct[-1])
    return float(scales[fits][0]), float(top) if may_saturate else np.inf


def _scale_from_peaks(sizes: Floats, block: int, codes: Codes, slack: _Slack) -> Floats:
    """Each block's peak is the largest code, or else −128, or its scale is a power of two."""
    peaks = block_peaks(sizes, block)
    scale = peaks / (codes.largest if codes.is_float else 127)
    other = np.exp2(np.ceil(np.log2(scale))) if codes.is_float else peaks / 128
    misfits = block_peaks(~_nearest(sizes, scale, codes, slack)[1], block)
    return np.where(misfits, other, scale)


def _ggml_range(signed: Floats, sizes: Floats, codes: Codes, slack: _Slack) -> StoredRange | None:
    """ggml chooses the codes with a float32 scale, and then stores that scale as float16."""
    peaks = block_peaks(sizes)
    scale = peaks / codes.largest
    found = _range(sizes, scale, codes, slack)
    if found is None:
        return None
    margin = _HALF.roundoff * found.high + (codes.largest + 1) * _HALF.smallest / 2
    high = found.high + margin
    if codes.largest < 127:
        # In q4_0 the peak is code −8, and the other side ends at +7, which takes all up to +8.
        peak_is_positive = block_peaks(np.where(signed > 0, sizes, 0)) == peaks
        is_clamped = ((signed > 0) != peak_is_positive) & (sizes > (codes.largest - 1.5) * scale)
        high += is_clamped * scale / 2
    return StoredRange(found.low - margin, high)
