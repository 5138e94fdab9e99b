"""The spec's own rules: what it refuses, what an id holds, and what files spell out."""

import msgspec
import pytest

from ropecheck.core.errors import InputError
from ropecheck.core.scalings import DynamicNTK, Yarn
from ropecheck.core.spec import Norm, QueryScale, RopeSpec

PLAIN = RopeSpec(head_dim=4, rotary_dim=4)
NORM = Norm("before", 1e-6, (1, 2, 3, 4), (4, 3, 2, 1))
FIRST_RELEASE_KEYS = {
    *("head_dim", "rotary_dim", "rotary_offset", "pairing", "output_pairing", "direction"),
    *("theta", "scaling", "seq_len", "max_position", "axes", "layer_type"),
}
LATER = [
    {"op": "backward"},
    {"op": "shift"},
    {"norm": NORM},
    {"query_scale": QueryScale(0.1, 8192)},
    {"exponents": (0.0, 0.25)},
    {"part": "vision"},
]


def test_a_spec_of_the_first_release_keeps_its_identity_and_its_keys():
    spec = PLAIN.replace(layer_index=3, config="{}")
    assert spec.identity() == {"head_dim": 4, "rotary_dim": 4}
    assert set(spec.spelled_out()) == FIRST_RELEASE_KEYS


@pytest.mark.parametrize("change", LATER)
def test_a_later_field_is_in_the_identity_and_survives_a_file(change):
    spec = PLAIN.replace(**change)
    assert set(spec.spelled_out()) == FIRST_RELEASE_KEYS | set(change)
    for fields in (spec.identity(), spec.spelled_out()):
        assert msgspec.json.decode(msgspec.json.encode(fields), type=RopeSpec) == spec


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"theta": 1e20, "scaling": DynamicNTK(1e4, 2), "seq_len": 2**21}, "overflows float32"),
        ({"op": "sideways"}, "forward, backward or shift"),
        ({"op": "backward", "norm": NORM}, "forward only"),
        ({"head_dim": 6, "norm": NORM}, "4 entries; head_dim is 6"),
        ({"op": "shift", "query_scale": QueryScale(0.1, 8)}, "no query scale"),
        ({"axes": (0, 1), "query_scale": QueryScale(0.1, 8)}, "not axes"),
        ({"exponents": (0.0,)}, "needs 2"),
        ({"exponents": (0.0, float("nan"))}, "an exponent"),
        ({"exponents": (0.0, 6.0)}, "an exponent"),
        ({"exponents": (0.0, 0.5), "scaling": Yarn(4, 64)}, "not defined with exponents"),
    ],
)
def test_a_spec_that_means_nothing_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        PLAIN.replace(**change)


def test_only_a_length_that_matters_has_an_anchor():
    assert PLAIN.replace(seq_len=100).anchor is None
    assert PLAIN.replace(seq_len=100, scaling=DynamicNTK(2, 64)).anchor == 99
