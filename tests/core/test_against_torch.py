"""The operations against torch's autograd, and the fusions against transformers' own modules."""

import numpy as np
import pytest
from scored import PLAIN, POSITIONS, WEIGHTS, YARN, call_of, score

from ropecheck import oracle, reference
from ropecheck.core.profile import Profile
from ropecheck.core.spec import Norm, QueryScale
from ropecheck.reference import Plan

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("pairing", ["half", "interleaved"])
@pytest.mark.parametrize("output_pairing", ["half", "interleaved"])
def test_backward_is_the_gradient(pairing, output_pairing):
    import torch

    forward = YARN.replace(
        head_dim=133,
        rotary_offset=2,
        pairing=pairing,
        output_pairing=output_pairing,
        query_scale=QueryScale(0.1, 16),
    )
    call = call_of(forward.replace(op="backward"))
    cos, sin = (torch.tensor(table)[:, None] for table in oracle.exact_tables(forward, POSITIONS))
    x = torch.ones(call.q.shape, dtype=torch.float64, requires_grad=True)
    x0, x1 = (x[..., channels] for channels in forward.channels())
    y, (first, second) = x.clone(), forward.channels(output=True)
    y[..., first], y[..., second] = x0 * cos - x1 * sin, x0 * sin + x1 * cos
    y = y * torch.tensor(1 + 0.1 * np.log1p(POSITIONS // 16))[:, None, None]
    y.backward(torch.tensor(call.q, dtype=torch.float64))
    assert (
        np.abs(oracle.exact_output(call.spec, "q", call.q, POSITIONS) - x.grad.numpy()).max()
        < 1e-13
    )
    assert score(call, reference.rotate(*call)) <= 1


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("order", ["before", "after"])
def test_the_modules_of_transformers_hold_the_budget(order, dtype):
    import torch
    from transformers.models.ministral3 import modeling_ministral3 as theirs

    scale = QueryScale(0.1, 8192)
    call = call_of(PLAIN.replace(norm=Norm(order, 1e-6, *WEIGHTS), query_scale=scale), dtype)
    kind = getattr(torch, dtype)

    def normed(x, weight):
        norm = theirs.Ministral3RMSNorm(len(weight), 1e-6)
        norm.weight.data = torch.tensor(weight, dtype=kind)
        return norm(x).detach()

    # transformers has [batch, heads, tokens, head_dim].
    q, k = (torch.tensor(x.astype(np.float32), dtype=kind).transpose(0, 1)[None] for x in call[:2])
    tables = [
        torch.tensor(np.tile(each, 2), dtype=kind)[None] for each in Plan(PLAIN).tables(POSITIONS)
    ]
    if order == "before":
        q, k = map(normed, (q, k), WEIGHTS)
    q, k = theirs.apply_rotary_pos_emb(q, k, *tables)
    if order == "after":
        q, k = map(normed, (q, k), WEIGHTS)
    factors = theirs.get_llama_4_attn_scale(torch.tensor(POSITIONS)[None], scale.beta, scale.length)
    outputs = [x[0].transpose(0, 1).float().numpy() for x in (q * factors.to(kind), k)]

    narrow = Profile.parse("narrow")
    assert score(call, outputs, narrow) <= 1
    if dtype != "float32":
        emulated = reference.rotate(*call, narrow)[0].astype(np.float32)
        # The two add the squares in different orders, which now and then tips a rounding.
        assert np.mean(emulated == outputs[0]) > 0.99
