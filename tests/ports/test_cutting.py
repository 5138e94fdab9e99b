"""However a case is cut, filled and laid out, each token comes back as one whole call gives it."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_kernels import TWINS

import ropecheck
from rope_ports import port as right
from ropecheck.cases.case import Case
from ropecheck.core.arrays import same_bits
from ropecheck.core.profile import ROUNDED
from ropecheck.core.scalings import DynamicNTK
from ropecheck.ports.factory import open_runner
from ropecheck.ports.observe import observe

RUNS = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 9)), min_size=1, max_size=5)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    way=st.sampled_from(sorted(TWINS)),
    runs=RUNS,
    heads=st.tuples(st.integers(1, 5), st.integers(1, 3)),
    dynamic=st.booleans(),
    strided=st.booleans(),
)
def test_a_correct_kernel_gives_the_same_bits_in_every_way(way, runs, heads, dynamic, strided):
    positions = np.concatenate([np.arange(start, start + length) for start, length in runs])
    spec = ropecheck.RopeSpec(
        head_dim=8,
        rotary_dim=6,
        scaling=DynamicNTK(2, 16) if dynamic else None,
        seq_len=int(positions.max()) + 1,
    )
    values = np.random.default_rng(0)
    q, k = (values.standard_normal((len(positions), count, 8), np.float32) for count in heads)
    twins = TWINS[way]
    declare = ropecheck.port(args=twins.args, layout=twins.layout, strided=strided)
    runner = open_runner(ropecheck.Settings(port=declare(lambda *given: twins.correct(*given))))
    seen = observe(runner, Case("drawn", spec, q, k, positions), ROUNDED, thorough=True)
    assert (seen.failure, seen.other_ways) == (None, {})
    assert all(map(same_bits, seen.got, right(q, k, positions, spec)))
