import numpy as np
import pytest

from rope_ports import port
from ropecheck import InputError, RopeSpec, assert_port_holds, assert_rope_close

SPEC = RopeSpec(head_dim=8, rotary_dim=8)
POSITIONS = np.array([0, 1, 70])
Q, K = np.random.default_rng(0).standard_normal((2, 3, 2, 8), np.float32)


def test_a_port_that_holds_gives_its_run(project):
    assert len(assert_port_holds(port, "cases", contract="ulp:0").cases) == 3


def test_a_port_that_does_not_raises_with_the_worst_element(project):
    with pytest.raises(AssertionError, match=r"(?s)^FAIL ulp:4 on 3 cases.*width-2.*worst: +q,"):
        assert_port_holds("ports.py:narrowest_broken", "cases")
    with pytest.raises(AssertionError, match=r"(?s)nothing was checked.*not today"):
        assert_port_holds("ports.py:declines", "cases")


def test_four_ulp_is_close_and_five_is_not():
    out_q, out_k = port(Q, K, POSITIONS, SPEC)
    out_k.view(np.int32)[2, 1, 3] += 4
    assert_rope_close(out_q, out_k, Q, K, [0, 1, 70], SPEC)
    out_k.view(np.int32)[2, 1, 3] += 1
    with pytest.raises(AssertionError, match=r"k, token 2 \(position 70\), head 1, channel 3") as e:
        assert_rope_close(out_q, out_k, Q, K, POSITIONS.astype(np.int32), SPEC)
    assert "rerun" not in str(e.value)
    assert_rope_close(out_q, out_k, Q, K, POSITIONS, SPEC, contract="ulp:5")


def test_an_output_is_never_cast_or_broadcast():
    out_q, out_k = port(Q, K, POSITIONS, SPEC)
    with pytest.raises(AssertionError, match="came back as float64"):
        assert_rope_close(out_q.astype(float), out_k, Q, K, POSITIONS, SPEC)
    with pytest.raises(AssertionError, match="came back with shape"):
        assert_rope_close(out_q[:1], out_k, Q, K, POSITIONS, SPEC)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((Q, K.copy(), Q, K, POSITIONS), "shares memory"),
        ((-Q, -K, Q, K, POSITIONS / 2), "expected integers"),
        ((-Q, -K, Q[None], K, POSITIONS), "q: the shape"),
        ((None, -K, Q, K, POSITIONS), "out_q is a NoneType"),
    ],
)
def test_inputs_that_cannot_be_judged_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        assert_rope_close(*arguments, SPEC)


@pytest.mark.integration
def test_torch_tensors_are_taken_as_they_are():
    import torch

    arrays = [torch.from_numpy(a) for a in (*port(Q, K, POSITIONS, SPEC), Q, K, POSITIONS)]
    assert_rope_close(*arrays, SPEC)
    with pytest.raises(AssertionError, match="there is a fault"):
        assert_rope_close(-arrays[0], *arrays[1:], SPEC)
