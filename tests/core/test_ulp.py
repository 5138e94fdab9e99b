import numpy as np
import pytest

from ropecheck import InputError, compare, ulp_distance
from ropecheck.core.arrays import FORMATS, bits, numpy_dtype
from ropecheck.judge.ulp import UNBOUNDED_ULP


@pytest.mark.parametrize("dtype", FORMATS)
def test_distances_at_the_edges(dtype):
    form = FORMATS[dtype]
    tiny, normal, step = form.smallest, 2.0**form.min_exponent, 2 * form.roundoff
    rows = [
        (1, 1 + 3 * step, 3),
        (1 - step / 2, 1 + step, 2),
        (0.0, -0.0, 0),
        (tiny, -0.0, 1),
        (2 * tiny, -3 * tiny, 5),
        (normal, normal - tiny, 1),
        (1, 2, 2 ** (form.precision - 1)),
        (np.inf, np.inf, 0),
        (np.nan, -np.nan, 0),
        (np.inf, -np.inf, UNBOUNDED_ULP),
        (np.inf, form.largest, UNBOUNDED_ULP),
        (np.nan, np.inf, UNBOUNDED_ULP),
        (np.nan, 0, UNBOUNDED_ULP),
    ]
    a, b = np.array(rows).T[:2].astype(numpy_dtype(dtype))
    expected = [row[2] for row in rows]
    assert ulp_distance(a, b).tolist() == ulp_distance(b, a).tolist() == expected


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_distance_counts_the_values_between(dtype):
    every = np.arange(2**16, dtype=np.uint16).view(numpy_dtype(dtype))
    with np.errstate(invalid="ignore"):
        wide = every.astype(np.float64)
    rising = np.unique(wide[np.isfinite(wide)]).astype(every.dtype)
    distances = ulp_distance(rising, np.full_like(rising, rising[0]))
    assert distances.tolist() == list(range(len(rising)))


def test_the_two_ends_of_float32_do_not_wrap():
    largest = np.finfo(np.float32).max.reshape(1)
    assert compare(largest, -largest).max == 2 * 0x7F7FFFFF


def test_a_summary_has_the_maximum_its_place_the_count_and_the_histogram():
    a = np.ones(5000, np.float32)
    b = a.copy()
    bits(b)[[3, 1500, 2100, 4999]] += np.array([4, 300, 300, 5], np.uint32)
    assert compare(a, b) == (300, 1500, 3, (4996, 0, 0, 0, 1, 1, 0, 2, 0, 0, 0))


@pytest.mark.parametrize("other", [np.ones(4), np.ones(1, np.float32), np.ones(4, ">f4")])
def test_nothing_is_cast_or_broadcast(other):
    with pytest.raises(InputError, match="cannot compare"):
        compare(np.ones(4, np.float32), other)
