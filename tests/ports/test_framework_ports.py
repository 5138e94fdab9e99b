"""Python ports that take or return torch, jax and MLX arrays, and their gradients."""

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


def test_a_bfloat16_result_is_read_through_dlpack(check):
    import torch

    class OfAnotherLibrary:
        def __init__(self, x):
            self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__

    def port(*arguments):
        tensors = (torch.from_numpy(x.view(np.int16)) for x in right(*arguments))
        return [OfAnotherLibrary(x.view(torch.bfloat16)) for x in tensors]

    cases = "[[case]]\nname = 'a'\nhead_dim = 16\npositions = [0, 9]\ndtype = 'bfloat16'"
    assert check(port, cases, contract="ulp:0").passed


# Engines' own functions, with no wrapper

TRANSFORMERS = {"framework": "torch", "layout": "bhtd", "args": "q,k,cos_full,sin_full"}


@pytest.mark.parametrize("op", ["forward", "backward", "shift"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_transformers_own_function_holds_rounding(check_model, dtype, op):
    from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

    settings = TRANSFORMERS | {"contract": "rounding", "dtype": dtype, "op": op}
    assert set(check_model(apply_rotary_pos_emb, "qwen3-8b", **settings).counts) == {"pass"}


def test_its_twin_for_the_other_pairing_is_named(check_model):
    from transformers.models.cohere.modeling_cohere import apply_rotary_pos_emb

    settings = TRANSFORMERS | {"select": "first-257", "diagnose": True}
    (case,) = check_model(apply_rotary_pos_emb, "qwen3-8b", **settings).cases
    assert case.verdict == "fault"
    assert {finding.id for finding in case.findings} <= {"pairing", "table-layout"}
    assert case.findings


def test_an_error_is_placed_in_the_engines_own_file_and_not_in_a_wrapper(check_model):
    from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

    settings = TRANSFORMERS | {"args": "q,k,cos,sin", "select": "first-8"}
    (case,) = check_model(apply_rotary_pos_emb, "qwen3-8b", **settings).cases
    assert "(at modeling_llama.py:" in case.reason


def test_diffusers_own_function_holds_rounding(check_model):
    from diffusers.models.embeddings import apply_rotary_emb

    settings = TRANSFORMERS | {"args": "x,shared_cos_full+shared_sin_full", "contract": "rounding"}
    run = check_model(apply_rotary_emb, "qwen3-8b", pairing="interleaved", **settings)
    assert set(run.counts) == {"pass"}
    assert {
        case.verdict for case in check_model(apply_rotary_emb, "qwen3-8b", **settings).cases
    } == {"fault"}


@pytest.mark.parametrize(("offset", "dtype"), [("offset", "float32"), ("offsets", "bfloat16")])
def test_mlxs_own_function_holds_rounding(check_model, offset, dtype):
    def run(traditional):
        args = f"x,rotary_dim,traditional={traditional},base=theta,scale=1.0,offset={offset}"
        settings = {"framework": "mlx", "layout": "bhtd", "args": args, "in_process": True}
        return check_model(
            "mlx.core:fast.rope", "phi-2", contract="rounding", dtype=dtype, **settings
        )

    assert set(run("interleaved").counts) == {"pass"}
    assert {case.verdict for case in run("True").cases} == {"fault"}


# Autograd


def torch_forward(x, cos, sin, spec):
    first, second = spec.channels()
    x0, x1, y = x[..., first].float(), x[..., second].float(), x.clone()
    y[..., first] = (x0 * cos[:, None] - x1 * sin[:, None]).to(x.dtype)
    y[..., second] = (x0 * sin[:, None] + x1 * cos[:, None]).to(x.dtype)
    return y


def torch_in_place(x, cos, sin, spec):
    x.copy_(torch_forward(x.clone(), cos, sin, spec))


def jax_forward(x, cos, sin, spec):
    first, second = spec.channels()
    x0, x1 = x[..., first].astype("float32"), x[..., second].astype("float32")
    y = x.at[..., first].set((x0 * cos[:, None] - x1 * sin[:, None]).astype(x.dtype))
    return y.at[..., second].set((x0 * sin[:, None] + x1 * cos[:, None]).astype(x.dtype))


@pytest.fixture
def check_gradient(check):
    def check_gradient(port, framework, inputs="'normal'", **settings):
        cases = f"""
            [[case]]
            name = "gradient"
            op = "backward"
            head_dim = 24
            rotary_dim = 16
            positions = [{{ stop = 24 }}, 4000]
            inputs = {inputs}
        """
        settings = {"args": "x,cos,sin,spec", "contract": "rounding", "tables": True} | settings
        return check(port, cases, framework=framework, **settings)

    return check_gradient


@pytest.mark.parametrize(
    ("framework", "port"),
    [("torch", torch_forward), ("torch", torch_in_place), ("jax", jax_forward)],
)
def test_the_gradient_of_a_forward_function_is_found_by_autograd(check_gradient, framework, port):
    run = check_gradient(port, framework, "['normal', 'subnormal', 'nonfinite']", op="backward")
    assert run.counts == {"pass": 3}
    assert any("autograd" in note for note in run.notes)


def test_a_custom_backward_that_turns_forward_is_named(check_gradient):
    import torch

    class Rope(torch.autograd.Function):
        @staticmethod
        def forward(context, x, *rest):
            context.rest = rest
            return torch_forward(x, *rest)

        @staticmethod
        def backward(context, gradient):
            return torch_forward(gradient, *context.rest), None, None, None

    (case,) = check_gradient(Rope.apply, "torch", diagnose=True).cases
    assert [finding.id for finding in case.findings] == ["direction"]


def stopped(x, *rest):
    import jax

    return jax_forward(jax.lax.stop_gradient(x), *rest)


def called_back(x, *rest):
    import jax

    return jax.pure_callback(np.asarray, x, jax_forward(x, *rest))


@pytest.mark.parametrize(
    ("framework", "port"),
    [
        ("torch", lambda x, *rest: torch_forward(x.detach(), *rest)),
        ("torch", lambda x, *rest: torch_forward(x.detach(), *rest).requires_grad_()),
        ("jax", stopped),
        ("jax", called_back),
    ],
)
def test_no_gradient_at_all_is_a_finding(check_gradient, framework, port):
    (case,) = check_gradient(port, framework, diagnose=True).cases
    assert (case.failure, case.verdict) == ("no-gradient", "fault")
    assert [finding.id for finding in case.findings] == ["no-gradient"]


def test_a_backward_kernel_in_torch_says_so_and_is_called_as_it_is(check_gradient):
    def kernel(gradient, cos, sin, spec):
        return torch_forward(gradient.detach(), cos, -sin, spec)

    assert check_gradient(kernel, "torch", args="grad,cos,sin,spec").passed
    assert not check_gradient(torch_forward, "torch", args="grad,cos,sin,spec").passed
    assert check_gradient(ropecheck.port(op="backward")(kernel), "torch").passed
