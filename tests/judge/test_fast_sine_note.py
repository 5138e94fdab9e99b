"""The note on a fast sine says what that costs, and is given for no other arithmetic."""

from dataclasses import replace

import numpy as np
import pytest
from outputs import FAR, PLAIN, emulating, exact, observe

from rope_ports import production
from rope_ports.production import KERNELS
from ropecheck import RopeSpec
from ropecheck.judge.fast_sine import fast_sine_note


def test_it_gives_the_cost_at_the_end_of_the_context():
    observations = [observe(production.ggml_cpu), observe(production.ggml_cuda, positions=FAR // 2)]
    note = fast_sine_note(observations)
    assert "32,767, the end of the context" in note
    assert f"{32767 * 3 * 2.0**-24:.2g} radians. [argument-reduction]" in note


def test_without_a_context_it_gives_the_cost_at_the_farthest_position():
    spec, positions = PLAIN.replace(max_position=None), np.append(-FAR, np.zeros(300, int))
    note = fast_sine_note([observe(production.ggml_cuda, spec, positions, heads=1)])
    assert "At position 32,767, it costs" in note


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_it_names_no_other_arithmetic(dtype):
    others = ("ggml_cpu", "ggml_vulkan", "exp_log", "mlx_lm", "shifted_everywhere")
    assert not fast_sine_note(observe(KERNELS[name], dtype=dtype) for name in others)
    port, spec = (
        emulating(frequency="iterated", step_ulps=1),
        RopeSpec(head_dim=256, rotary_dim=256),
    )
    assert not fast_sine_note([observe(port, spec, dtype=dtype, heads=1)])


def test_one_tensor_can_show_it():
    fast = observe(production.ggml_cuda)
    x, after = fast.before["k"], {"q": observe(exact).after["k"], "k": fast.after["k"]}
    assert fast_sine_note([replace(fast, before={"q": x, "k": x}, after=after)])


def test_a_port_that_was_given_tables_takes_no_sine():
    fast = observe(production.ggml_cuda)
    tables = np.ones((len(FAR), 32), np.float32), np.zeros((len(FAR), 32), np.float32)
    assert not fast_sine_note([replace(fast, tables=tables)])
