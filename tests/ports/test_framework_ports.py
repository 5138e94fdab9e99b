"""Python ports that take or return torch and jax arrays."""

import numpy as np
import pytest

import ropecheck
from rope_ports import port as right

pytestmark = pytest.mark.integration


def reasons(run):
    assert {case.status for case in run.cases} <= {"fail", "error"}
    return [case.reason for case in run.cases]


def in_torch(q, k, positions, spec):
    import torch

    arrays = (x.numpy().copy() for x in (q, k, positions))
    return tuple(map(torch.from_numpy, right(*arrays, spec)))


def in_jax(q, k, positions, spec):
    import jax

    assert all(isinstance(x, jax.Array) for x in (q, k, positions))
    results = right(np.array(q), np.array(k), np.array(positions, np.int64), spec)
    return tuple(map(jax.numpy.asarray, results))


@pytest.mark.parametrize(("framework", "port"), [("torch", in_torch), ("jax", in_jax)])
def test_flags_choose_the_arrays_and_the_device(check, framework, port):
    assert check(port, framework=framework, device="cpu", contract="ulp:0").passed
    assert not check(port).passed
    with pytest.raises(ropecheck.InputError, match=f"cannot use {framework} on abacus"):
        check(port, framework=framework, device="abacus")


def test_a_torch_port_may_work_in_place_on_strided_views(check):
    @ropecheck.port(framework="torch", strided=True)
    def port(q, k, positions, spec):
        for x, result in zip((q, k), in_torch(q, k, positions, spec), strict=True):
            x.copy_(result)
        dense.add(q.is_contiguous())

    dense = set()
    assert check(port, contract="ulp:0").passed
    assert dense == {True, False}


def test_a_torch_port_may_return_tensors_that_need_gradients(check):
    def port(*arguments):
        return [x.requires_grad_() for x in in_torch(*arguments)]

    assert check(port, framework="torch").passed


def test_guard_bytes_surround_torch_tensors_too(check):
    def port(q, k, positions, spec):
        q.as_strided([1], [1], q.storage_offset() + q.numel()).zero_()
        return in_torch(q, k, positions, spec)

    assert reasons(check(port, framework="torch")) == ["the port wrote past the end of q"] * 3


def test_a_torch_port_that_returns_new_tensors_must_leave_its_input_alone(check):
    def port(q, k, positions, spec):
        results = in_torch(q, k, positions, spec)
        k.zero_()
        return results

    assert all("changed its input k" in text for text in reasons(check(port, framework="torch")))


def test_a_torch_result_is_never_cast(check):
    def port(*arguments):
        return [x.double() for x in in_torch(*arguments)]

    assert all("float64" in text for text in reasons(check(port, framework="torch")))
