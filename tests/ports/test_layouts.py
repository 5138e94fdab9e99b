"""Moving arrays between `thd` and the other layouts."""

import numpy as np
import pytest

from ropecheck import InputError
from ropecheck.core.layouts import from_layout, to_layout

X = np.arange(5 * 3 * 4).reshape(5, 3, 4)


@pytest.mark.parametrize(
    ("layout", "shape", "index"),
    [
        ("thd", (5, 3, 4), (4, 1, 2)),
        ("bthd", (1, 5, 3, 4), (0, 4, 1, 2)),
        ("bhtd", (1, 3, 5, 4), (0, 1, 4, 2)),
        ("flat", (5, 12), (4, 6)),
    ],
)
def test_each_element_goes_to_its_place_and_back(layout, shape, index):
    moved = to_layout(X, layout)
    assert (moved.shape, moved[index]) == (shape, X[4, 1, 2])
    assert np.array_equal(from_layout(moved, layout, 4), X)


@pytest.mark.parametrize("layout", ["bthd", "bhtd", "flat"])
def test_the_rows_of_a_batch_follow_one_another(layout):
    moved = to_layout(np.stack([X, -X]), layout)
    assert np.array_equal(from_layout(moved, layout, 4), np.concatenate([X, -X]))


@pytest.mark.parametrize(("layout", "head_dim"), [("bhtd", 4), ("thd", 3), ("flat", 8)])
def test_a_shape_that_is_not_the_layouts_is_refused(layout, head_dim):
    with pytest.raises(InputError, match=rf"\[5, 3, 4\] is not {layout}"):
        from_layout(X, layout, head_dim)
