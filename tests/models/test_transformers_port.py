"""The transformers adapter, held to the exact rotation."""

import numpy as np
import pytest

from ropecheck import RopeSpec, Unsupported
from ropecheck.core.arrays import FORMATS, numpy_dtype
from ropecheck.core.scalings import DynamicNTK, Linear, Llama3, LongRope, Proportional, Yarn
from ropecheck.core.spec import section_axes
from ropecheck.models import load_model, preset_names
from ropecheck.oracle import exact_rotation

pytestmark = pytest.mark.integration


def error(spec, dtype="float32", positions=(0, 1, 7, 30), due=None):
    """The largest error of the adapter's q and k, on the first three tokens."""
    from rope_ports.adapters.transformers import port

    rng = np.random.default_rng(0)
    q, k = (rng.standard_normal((4, n, spec.head_dim)).astype(numpy_dtype(dtype)) for n in (3, 1))
    positions = np.array([*positions[:3], spec.seq_len - 1] if spec.seq_len else positions)
    if spec.axes:
        positions = np.stack([positions + 3 * axis for axis in range(spec.axis_count)])
    errors = []
    for x, output in zip((q, k), port(q.copy(), k.copy(), positions, spec), strict=True):
        assert (output.shape, output.dtype) == (x.shape, x.dtype)
        errors.append(output.astype(np.float64) - exact_rotation(due or spec, x, positions))
    return max(np.abs(part[:3]).max() for part in errors)


# Kimi K2 brings its own code.
PRESETS = [name for name in preset_names() if name != "kimi-k2"]
# transformers has a theta of its own for these, in some layers or in all.
OWN_THETA = ("gpt-j-6b", "olmo-3.1-32b")


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_runs_in_every_dtype(name):
    for spec in load_model(name).specs:
        for dtype, number_format in FORMATS.items():
            assert error(spec, dtype) < max(1e-5, 16 * number_format.roundoff)


@pytest.mark.parametrize("overrides", [[], ["output_pairing=half"]])
def test_deepseeks_results_come_in_the_order_that_is_due(overrides):
    assert error(load_model("deepseek-v3", overrides=overrides).specs[0]) < 1e-5


def test_a_config_that_transformers_loads_and_cannot_run_is_not_supported():
    """GLM-4.1V was first published flat, and transformers then loses its partial rotation."""
    nested = load_model("glm-4.1v-9b").specs[0].to_config()
    flat = nested.pop("text_config") | nested
    with pytest.raises(Unsupported, match="transformers cannot load this model"):
        error(load_model(flat).specs[0])


@pytest.mark.parametrize("name", ["phi-3-mini-128k", "internvl3-2b"])
def test_a_long_call_leaves_nothing_behind(name):
    for seq_len in (60_000, 40_000, None):
        assert error(load_model(name, seq_len=seq_len).specs[0]) < 1e-5


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        *((name, ["rope_theta=777"]) for name in PRESETS if name not in OWN_THETA),
        ("gpt-oss-20b", ["rope_scaling=null"]),
        ("gpt-oss-20b", ["truncate=true"]),
        ("qwen3-8b", ["rope_type=yarn", "factor=4", "original_max_position_embeddings=512"]),
        ("gemma-3-27b", ["factor=3"]),
        ("gemma-4-31b", ["factor=3"]),
        ("phi-2", ["partial_rotary_factor=0.5"]),
    ],
)
def test_transformers_reads_an_overridden_config_as_we_do(name, overrides):
    for spec in load_model(name, overrides=overrides).specs:
        assert error(spec) < 1e-5


def test_transformers_drops_olmo_3s_theta_in_the_sliding_layers():
    sliding, full = load_model("olmo-3.1-32b", overrides=["rope_theta=777"]).specs
    assert error(full) < 1e-5
    assert error(sliding, due=sliding.replace(theta=500_000)) < 1e-5


def test_the_adapter_follows_the_config_and_not_the_spec():
    (spec,) = load_model("llama-2-7b").specs
    assert error(spec.replace(theta=500), due=spec) < 1e-5


SHORT, LONG = (1.0, 1.5, 2.0, 2.5), (2.0, 3.0, 4.0, 5.0)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"head_dim": 80, "rotary_dim": 6},
        {"head_dim": 80, "rotary_dim": 6, "pairing": "interleaved", "scaling": Linear(3)},
        {"pairing": "interleaved", "scaling": Yarn(4, 64, truncate=False)},
        {"pairing": "interleaved", "output_pairing": "half"},
        {"head_dim": 24, "rotary_offset": 16},
        {"head_dim": 24, "rotary_offset": 16, "pairing": "interleaved", "scaling": Yarn(4, 64)},
        {"direction": -1},
        {"scaling": Llama3(8, 64)},
        {"scaling": Proportional(0.5)},
        {"scaling": DynamicNTK(2, 64), "seq_len": 100},
        {"scaling": LongRope(SHORT, LONG, 64, 4), "seq_len": 65},
        {"scaling": LongRope(SHORT, LONG, 64, short_mscale=1.5, long_mscale=2), "seq_len": 64},
        {"axes": section_axes([2, 1, 1], interleaved=False)},
        {"axes": section_axes([2, 1, 1], interleaved=False), "head_dim": 16},
        {"axes": section_axes([2, 1, 1], interleaved=False), "pairing": "interleaved"},
        {"axes": section_axes([2, 1, 1], interleaved=True)},
    ],
)
def test_a_bare_spec_runs_on_an_architecture_that_fits(fields):
    assert error(RopeSpec(**{"head_dim": 8, "rotary_dim": 8} | fields)) < 1e-5


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"scaling": Yarn(4, 64, formula="scaled-base")}, "published YaRN"),
        ({"output_pairing": "interleaved"}, "no architecture"),
        ({"head_dim": 16, "rotary_offset": 4}, "no architecture"),
        ({"axes": (1, 0, 0, 1)}, "no architecture"),
        ({"config": '{"model_type": "mystery"}'}, "no model_type mystery"),
        ({"config": '{"model_type": "llama", "hidden_size": "wide"}'}, "cannot load this model"),
    ],
)
def test_what_transformers_cannot_do_is_declined_with_a_reason(fields, reason):
    with pytest.raises(Unsupported, match=reason):
        error(RopeSpec(**{"head_dim": 8, "rotary_dim": 8} | fields))


@pytest.mark.parametrize("position", [-1, 2048])
def test_gpt_js_table_has_ends(position):
    with pytest.raises(Unsupported, match="0 to 2047"):
        error(load_model("gpt-j-6b").specs[0], positions=(0, 1, 2, position))
