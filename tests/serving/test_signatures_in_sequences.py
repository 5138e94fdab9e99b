"""A right kernel passes a model's sequences, whatever its signature and layout."""

import numpy as np
import pytest

import rope_ports
import ropecheck
from rope_ports.numpy_port import apply_tables
from rope_ports.production import KERNELS


def turn(x, positions, spec):
    """`x` is `[…, heads, head_dim]`, and `positions` has the shape of its leading axes."""
    flat = x.reshape(-1, *x.shape[-2:])
    at = np.broadcast_to(positions, x.shape[:-2]).reshape(-1)
    return rope_ports.port(flat, flat[:, :1], at, spec)[0].reshape(x.shape)


def packed(x, ends, offsets, spec):
    runs = [start + np.arange(length) for start, length in zip(offsets, np.diff(ends), strict=True)]
    return turn(x, np.concatenate(runs), spec)


def from_zero(x, spec):
    return turn(x.swapaxes(1, 2), np.arange(x.shape[2]), spec).swapaxes(1, 2)


SIGNATURES = {
    "x,positions,spec": ("bthd", turn),
    "x,shared_positions,spec": ("bthd", turn),
    "x,offset,spec": ("bthd", lambda x, at, spec: turn(x, at + np.arange(x.shape[1]), spec)),
    "x,offsets,spec": (
        "bthd",
        lambda x, at, spec: turn(x, at[:, None] + np.arange(x.shape[1]), spec),
    ),
    "x,cu_seqlens,offsets,spec": ("thd", packed),
    "x,pos,spec": ("thd", turn),
    "x,spec": ("bhtd", from_zero),
    "x,cos,sin,spec": ("bthd", apply_tables),
}


@pytest.mark.parametrize("args", SIGNATURES)
def test_a_right_kernel_passes(model, args):
    layout, kernel = SIGNATURES[args]
    rows = set()

    def port(x, *rest):
        rows.add(len(x))
        return kernel(x, *rest)

    select = ("batches", "drafts", "nan-padding", "layers")
    run = ropecheck.check(port, model=model, args=args, layout=layout, select=select)
    assert run.outcome == "PASS"
    assert layout == "thd" or rows >= {3, 4, 5, 9}


@pytest.mark.integration
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_no_production_kernel_is_blamed(model, dtype):
    options = {"model": model, "dtype": dtype, "contract": "rounding"}
    options["select"] = ("decode-high", "mixed", "zeros", "nan-padding")
    runs = {name: ropecheck.check(port, **options) for name, port in KERNELS.items()}
    assert [name for name, run in runs.items() if run.outcome != "PASS"] == []
