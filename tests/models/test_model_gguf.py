"""GGUF files, written by llama.cpp's own `gguf` package."""

import math

import numpy as np
import pytest

from ropecheck import InputError
from ropecheck.models import load_model
from ropecheck.oracle import frequencies, magnitude
from ropecheck.scaling import Linear, Yarn

pytestmark = pytest.mark.integration

SIZES = {"embedding_length": 4096, "head_count": 32, "head_count_kv": 8, "context_length": 131072}


@pytest.fixture
def write(tmp_path):
    """Each keyword is one of the writer's add_ methods."""
    import gguf

    def write(family, tensors=None, raw=None, writer=None, **keys):
        file = gguf.GGUFWriter(tmp_path / "model.gguf", family, **writer or {})
        file.add_token_list([f"token {index}" for index in range(5000)])
        file.add_token_scores([0.0] * 5000)
        for name, value in (SIZES | keys).items():
            getattr(file, f"add_{name}")(
                gguf.RopeScalingType(value) if name == "rope_scaling_type" else value
            )
        for name, value in (raw or {}).items():
            file.add_float32(name, value)
        for name, values in ({"token_embd": np.ones(7)} | (tensors or {})).items():
            file.add_tensor(f"{name}.weight", np.array(values, np.float32))
        file.write_header_to_file()
        file.write_kv_data_to_file()
        file.write_tensors_to_file()
        file.close()
        return min(tmp_path.glob("*.gguf"))

    return write


def llama3_divisors():
    """As llama.cpp's converter works them out for Llama 3.1."""
    turns = 8192 * 5e5 ** -np.linspace(0, 1, 64, endpoint=False) / math.tau
    smooth = np.clip((turns - 1) / 3, 0, 1)
    return 1 / ((1 - smooth) / 8 + smooth)


def same_rotation(spec, other):
    assert (spec.head_dim, spec.rotary_offset) == (other.head_dim, other.rotary_offset)
    assert spec.axes == other.axes
    np.testing.assert_allclose(frequencies(spec), frequencies(other), rtol=1e-6)
    assert magnitude(spec) == pytest.approx(magnitude(other))


def test_llama_is_interleaved_in_its_gguf_and_its_scaling_is_in_a_tensor(write):
    path = write("llama", {"rope_freqs": llama3_divisors()}, rope_freq_base=5e5)
    model, (published,) = load_model(path.parent), load_model("llama-3.1-8b").specs
    (spec,) = model.specs
    assert (spec.pairing, published.pairing) == ("interleaved", "half")
    assert spec.scaling == published.scaling
    assert (model.q_heads, model.kv_heads, model.warnings) == (32, 8, ())
    origins = {source.field: source.origin for source in model.layer_types[0].sources}
    assert (origins["theta"], origins["scaling"]) == ("llama.rope.freq_base", "tensor rope_freqs")


def test_divisors_that_fit_no_formula_are_kept_as_they_are(write):
    divisors = np.linspace(1, 9, 64)
    (spec,) = load_model(write("llama", {"rope_freqs": divisors})).specs
    np.testing.assert_allclose(
        frequencies(spec.replace(scaling=None)) / frequencies(spec), divisors
    )
    assert magnitude(spec) == 1


def test_longrope_has_both_tables_and_its_scale(write):
    (published,) = load_model("phi-3-mini-128k", seq_len=5000).specs
    path = write(
        "phi3",
        {
            "rope_factors_long": published.scaling.long_factor,
            "rope_factors_short": published.scaling.short_factor,
        },
        embedding_length=3072,
        rope_scaling_orig_ctx_len=4096,
        rope_scaling_attn_factors=math.sqrt(17 / 12),
    )
    same_rotation(load_model(path, seq_len=5000).specs[0], published)
    same_rotation(load_model(path).specs[0], published.replace(seq_len=4096))


YARN = {"rope_scaling_type": "yarn", "rope_scaling_orig_ctx_len": 4096}


@pytest.mark.parametrize(
    ("preset", "family", "keys"),
    [
        ("qwen3-8b", "qwen3", {"rope_freq_base": 1e6, "rope_scaling_type": "none"}),
        ("phi-2", "phi2", {"embedding_length": 2560, "rope_dimension_count": 32}),
        (
            "deepseek-v3",
            "deepseek2",
            YARN
            | {"key_length": 576, "key_length_mla": 192, "rope_dimension_count": 64}
            | {"rope_scaling_factor": 40, "rope_scaling_yarn_log_mul": 0.1},
        ),
        (
            "gpt-oss-20b",
            "gpt-oss",
            YARN | {"key_length": 64, "rope_freq_base": 15e4, "rope_scaling_factor": 32},
        ),
        (
            "gemma-3-27b",
            "gemma3",
            {"rope_freq_base": 1e6, "rope_scaling_type": "linear", "rope_scaling_factor": 8},
        ),
        (
            "gemma-4-31b",
            "gemma4",
            {"key_length": 512, "key_length_swa": 256, "head_count_kv": [16, 4]}
            | {"rope_dimension_count": 512, "rope_dimension_count_swa": 256}
            | {"rope_freq_base": 1e6, "rope_freq_base_swa": 1e4}
            | {"tensors": {"rope_freqs": [1] * 64 + [1e30] * 192}},
        ),
        (
            "qwen2.5-vl-7b",
            "qwen2vl",
            {"rope_freq_base": 1e6, "rope_dimension_sections": [16, 24, 24, 0]},
        ),
        (
            "qwen3-vl-30b",
            "qwen3vlmoe",
            {"rope_freq_base": 5e6, "rope_dimension_sections": [24, 20, 20, 0]},
        ),
    ],
)
def test_a_gguf_rotates_as_its_checkpoint_does(preset, family, keys, write):
    specs = load_model(write(family, **keys)).specs
    for spec, published in zip(specs, load_model(preset).specs, strict=True):
        assert (spec.layer_type, spec.pairing) == (published.layer_type, published.pairing)
        same_rotation(spec, published)


def test_llama_4_has_layers_that_do_not_rotate(write):
    assert [bool(layer.spec) for layer in load_model(write("llama4")).layer_types] == [True, False]


def test_a_factor_with_no_type_is_linear(write):
    assert load_model(write("llama", rope_scaling_factor=4)).specs[0].scaling == Linear(4)


def test_overrides_take_either_name(write):
    path = write("qwen2", rope_freq_base=1e6, rope_scaling_factor=4, **YARN)
    for theta in ("rope_theta=50", "qwen2.rope.freq_base=50"):
        (spec,) = load_model(path, overrides=[theta, "factor=2"]).specs
        assert (spec.theta, spec.scaling) == (50, Yarn(2, 4096))


def test_an_unknown_rope_key_or_architecture_is_refused(write):
    path = write("mystery", raw={"mystery.rope.warp": 2})
    with pytest.raises(InputError, match="--pairing"):
        load_model(path)
    with pytest.raises(InputError, match=r"mystery\.rope\.warp: not understood"):
        load_model(path, pairing="half")
    assert load_model(path, pairing="half", overrides=["mystery.rope.warp=null"]).specs


def test_a_big_endian_file(write):
    import gguf

    options = {"endianess": gguf.GGUFEndian.BIG}
    path = write("llama", {"rope_freqs": llama3_divisors()}, writer=options, rope_freq_base=5e5)
    assert load_model(path).specs[0].scaling.factor == 8


def test_a_split_file_is_searched_and_a_missing_part_is_warned_of(write):
    options = {"split_max_tensors": 1}
    path = write("llama", {"rope_freqs": llama3_divisors()}, writer=options, rope_freq_base=5e5)
    assert load_model(path.parent).specs[0].scaling.factor == 8
    max(path.parent.glob("*.gguf")).unlink()
    assert "part 2 of 2 is missing" in load_model(path).warnings[0]


def test_a_file_cut_short_is_refused_unless_only_weights_are_gone(write):
    path = write("llama", {"rope_freqs": llama3_divisors()})
    data = path.read_bytes()
    for length in (5, 20, 100, 40_000, len(data) - 400, len(data) - 8):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=r"cut short|ends before the tensor rope_freqs"):
            load_model(path)
    path.write_bytes(write("llama").read_bytes()[:-32])
    assert load_model(path).specs[0].head_dim == 128
