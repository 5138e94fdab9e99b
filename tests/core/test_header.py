"""ropecheck.h: released fields stay where they were, and later ones reach only who reads them."""

import numpy as np
import pytest
from scored import PLAIN, POSITIONS, WEIGHTS, call_of

from ropecheck import compare, reference
from ropecheck._port_abi import ffi
from ropecheck.core import abi
from ropecheck.core.spec import Norm, QueryScale
from ropecheck.reference.building import build_library

RELEASED_FLAGS = 15
LATER = {
    "EXPONENTS": call_of(PLAIN.replace(exponents=tuple(np.arange(64) % 32 / 32))),
    "FRACTIONAL_POSITIONS": call_of(PLAIN)._replace(positions=np.float32(POSITIONS / 7)),
    "OP": call_of(PLAIN.replace(op="backward")),
    "NORM": call_of(PLAIN.replace(norm=Norm("after", 1e-6, *WEIGHTS))),
    "QUERY_SCALE": call_of(PLAIN.replace(query_scale=QueryScale(0.1, 16))),
}


def test_the_last_released_fields_have_not_moved():
    assert ffi.offsetof("ropecheck_spec", "fraction") == 168
    assert ffi.offsetof("ropecheck_call", "message") == 136


@pytest.mark.parametrize("field", LATER)
def test_a_released_library_is_not_handed_a_later_field(field):
    call = LATER[field]
    assert f"ROPECHECK_READS_{field}" in abi.unseen(RELEASED_FLAGS, call.spec, call.positions)
    assert abi.unseen(RELEASED_FLAGS, PLAIN.replace(part="indexer"), POSITIONS) is None


def test_the_reference_as_a_library_reads_every_later_field(tmp_path):
    library = ffi.dlopen(str(build_library(tmp_path / "built.so", "cc", "-ffp-contract=off")))
    for q, k, positions, spec in LATER.values():
        assert abi.unseen(library.ropecheck_port_flags(), spec, positions) is None
        struct, _alive = abi.c_spec(ffi, spec)
        outputs = np.empty_like(q), np.empty_like(k)
        fields = {"spec": struct, "tokens": len(q), **abi.position_fields(ffi, positions)}
        for name, x, out in zip("qk", (q, k), outputs, strict=True):
            fields[name] = {"in": ffi.from_buffer(x), "out": ffi.from_buffer(out), "heads": 2}
        assert library.ropecheck_port(ffi.new("ropecheck_call *", fields)) == 0
        for got, expected in zip(outputs, reference.rotate(q, k, positions, spec), strict=True):
            assert compare(got, expected).max == 0
