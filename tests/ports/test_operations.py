"""Backward, shift and norm kernels, and the two named interfaces, called by their words."""

import numpy as np
import pytest
from sample_kernels import by_tables, from_cache, from_frequencies, turn

import ropecheck
from rope_ports import apply_rotary_emb, apply_rotary_emb_yarn
from rope_ports.frequencies import mscale as magnitude_of
from rope_ports.fusions import rms_norm

FIRST_ARGS = "pos,q,k,q_heads,kv_heads,head_dim,rotary_dim,theta"
YARN_ARGS = "pos,x,rotary_dim,inv_freq,mscale"
NORM_ARGS = "q,k,positions,cos_sin_cache,q_weight,k_weight,eps"


@pytest.fixture
def findings(check_model):
    def findings(port, model, **settings):
        (case,) = check_model(port, model, select="first-257", diagnose=True, **settings).cases
        assert case.verdict == "fault"
        return [finding.id for finding in case.findings]

    return findings


@pytest.mark.parametrize(
    ("port", "args", "model"),
    [
        (apply_rotary_emb, FIRST_ARGS, "qwen3-8b"),
        (apply_rotary_emb, FIRST_ARGS, "phi-2"),
        (apply_rotary_emb_yarn, YARN_ARGS, "gpt-oss-20b"),
    ],
)
def test_a_named_interface_holds_4_ulp_with_no_wrapper(check_model, port, args, model):
    assert set(check_model(port, model, args=args, layout="flat").counts) == {"pass"}


def test_the_first_interface_cannot_be_told_a_scaling_and_is_called_all_the_same(findings):
    found = findings(apply_rotary_emb, "llama-3.1-8b", args=FIRST_ARGS, layout="flat")
    assert found == ["scaling-dropped"]


# Backward


def backward(gradient, cos, sin):
    return by_tables(gradient, cos, -sin)


@pytest.mark.parametrize(
    "settings", [{"args": "x,cos,sin", "op": "backward"}, {"args": "grad,cos,sin"}]
)
def test_a_backward_kernel_gets_the_forward_tables(check_model, findings, settings):
    assert set(check_model(backward, "gpt-oss-20b", **settings).counts) == {"pass"}
    assert findings(by_tables, "gpt-oss-20b", **settings) == ["direction"]


# Shift


def test_a_shift_gets_no_magnitude_and_one_that_applies_it_again_is_named(check_model, findings):
    def again(x, positions, inv_freq, spec, is_neox):
        magnitude = magnitude_of(spec.replace(op="forward"))
        return from_frequencies(x, positions, inv_freq, magnitude, is_neox)

    args = "x,positions,inv_freq,mscale,is_neox"
    run = check_model(from_frequencies, "gpt-oss-20b", op="shift", args=args)
    assert set(run.counts) == {"pass"}
    found = findings(again, "gpt-oss-20b", op="shift", args=args.replace("mscale", "spec"))
    assert found == ["magnitude-twice"]


# Norm


def fused(order, weight=lambda given: given, eps=lambda given: given):
    def one(x, positions, cache, given_weight, given_eps):
        def norm(y):
            return rms_norm(y, weight(given_weight), eps(given_eps))

        if order == "before":
            return from_cache(norm(x), positions, cache, is_neox=True)
        return norm(from_cache(x, positions, cache, is_neox=True))

    def kernel(q, k, positions, cache, q_weight, k_weight, eps):
        return one(q, positions, cache, q_weight, eps), one(k, positions, cache, k_weight, eps)

    return kernel


@pytest.mark.parametrize("order", ["before", "after"])
def test_a_fused_norm_gets_its_weights_and_eps(check_model, order):
    run = check_model(fused(order), "qwen3-8b", norm=order, args=NORM_ARGS, select="edges")
    assert set(run.counts) == {"pass"}


@pytest.mark.parametrize(
    ("kernel", "finding"),
    [
        (fused("after"), "norm-order"),
        (fused("before", weight=np.ones_like), "norm-weight"),
        (fused("before", eps=lambda eps: 10 * eps), "norm-eps"),
    ],
)
def test_a_faulty_norm_is_named(findings, kernel, finding):
    assert findings(kernel, "qwen3-8b", norm="before", args=NORM_ARGS) == [finding]


def test_with_one_tensor_a_call_the_weight_is_that_tensors(check):
    @ropecheck.port(args="x,positions,q_weight,eps,spec", norm="before")
    def port(x, positions, weight, eps, spec):
        return turn(rms_norm(x, weight, eps), positions, spec.replace(norm=None))

    assert ropecheck.check(port, model="qwen3-8b", select="first-8").counts == {"pass": 1}


def test_a_kernel_that_takes_weights_is_not_passed_on_cases_without_a_norm(check):
    run = check(fused("before"), args=NORM_ARGS)
    assert run.exit_status == 2
    assert "add --norm" in run.cases[0].reason
