"""An audit has a result for each layer. Reports show like layers as one row."""

import pytest

from ropecheck.core.layer_ranges import layers_text


@pytest.mark.parametrize(
    ("layers", "text"),
    [
        ([3], "layer 3"),
        ([6, 0, 1, 2], "layers 0-2, 6"),
        (range(5, 48, 6), "layers 5, 11, 17, 23, 29, 35, 41, 47"),
    ],
)
def test_no_layer_is_left_out_of_a_name(layers, text):
    assert layers_text(layers) == text
