"""GGUF files, written by llama.cpp's own `gguf` package."""

import math

import numpy as np
import pytest

from ropecheck import InputError
from ropecheck.core.scalings import Linear, Yarn
from ropecheck.core.spec import QueryScale
from ropecheck.models import DoesNotRotate, load_model
from ropecheck.models.diff import diff_models
from ropecheck.oracle import frequencies, magnitude

pytestmark = pytest.mark.integration

SIZES = {"embedding_length": 4096, "head_count": 32, "head_count_kv": 8, "context_length": 131072}


@pytest.fixture
def write(tmp_path):
    """Each keyword is one of the writer's add_ methods. `raw` holds keys that have none."""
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
            file.add_key_value(f"{family}.{name}", value, gguf.GGUFValueType.get_type(value))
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
    path = write("mystery", raw={"rope.warp": 2})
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


def test_a_split_file_is_searched_and_a_missing_part_is_refused(write):
    options = {"split_max_tensors": 1}
    path = write("llama", {"rope_freqs": llama3_divisors()}, writer=options, rope_freq_base=5e5)
    assert load_model(path.parent).specs[0].scaling.factor == 8
    max(path.parent.glob("*.gguf")).unlink()
    with pytest.raises(InputError, match="part 2 of 2 is missing"):
        load_model(path)


def test_a_file_cut_short_is_refused_unless_only_weights_are_gone(write):
    path = write("llama", {"rope_freqs": llama3_divisors()})
    data = path.read_bytes()
    for length in (5, 20, 100, 40_000, len(data) - 400, len(data) - 8):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=r"cut short|ends before the tensor rope_freqs"):
            load_model(path)
    path.write_bytes(write("llama").read_bytes()[:-32])
    assert load_model(path).specs[0].head_dim == 128


def pattern(model):
    return "".join(str(model.specs.index(spec)) if spec else "-" for spec in model.layers)


def test_deepseek_v32_has_a_latent_head_and_an_indexer(write):
    keys = YARN | {"key_length": 576, "key_length_mla": 192, "rope_dimension_count": 64}
    keys |= {"rope_scaling_factor": 40, "rope_scaling_yarn_log_mul": 0.1}
    path = write("deepseek32", indexer_key_length=128, indexer_head_count=64, **keys)
    for part in ("text", "indexer"):
        (spec,), (published,) = (load_model(x, part=part).specs for x in (path, "deepseek-v3.2"))
        assert spec.pairing == published.pairing
        same_rotation(spec, published)
    (spec,) = load_model(path).specs
    assert (spec.head_dim, spec.rotary_offset, magnitude(spec)) == (192, 128, 1)


def test_a_newly_converted_gpt_oss_states_its_untruncated_ramp(write):
    keys = YARN | {"key_length": 64, "rope_freq_base": 15e4, "rope_scaling_factor": 32}
    path = write("gpt-oss", raw={"rope.scaling.yarn_truncate": False}, **keys)
    assert load_model(path).specs[0].scaling == Yarn(32, 4096, truncate=False)


def test_a_directorys_gguf_wins_over_its_params_json(write):
    directory = write("llama", rope_freq_base=777).parent
    (directory / "params.json").write_text("{}")
    assert load_model(directory).specs[0].theta == 777


def test_a_second_theta_outside_the_rope_keys_is_read_or_refused(write):
    raw = {"attention.compress_rope_freq_base": 16e4, "attention.compress_ratios": [0, 4, 128]}
    keys = YARN | {"key_length": 512, "rope_dimension_count": 64, "rope_scaling_factor": 16}
    model = load_model(write("deepseek4", raw=raw, block_count=3, **keys))
    main, compress = model.specs
    assert (main.theta, main.scaling, main.rotary_offset) == (1e4, None, 448)
    assert (compress.theta, compress.scaling.factor, magnitude(compress)) == (16e4, 16, 1)
    assert pattern(model) == "011"
    with pytest.raises(InputError, match="compress_rope_freq_base: not understood"):
        load_model(write("llama", raw=raw))


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("granitehybrid", {"rope_scaling_finetuned": False}),
        ("nemotron_h", {"rope_freq_base": 1e4, "rope_dimension_count": 128}),
        ("baichuan", {"block_count": 40}),
        ("bloom", {}),
        ("mystery", {"max_alibi_bias": 8.0, "rope_freq_base": 1e4}),
    ],
)
def test_a_model_that_llama_cpp_does_not_rotate_says_so(family, keys, write):
    with pytest.raises(DoesNotRotate):
        load_model(write(family, **keys), pairing="half")


@pytest.mark.parametrize(
    ("family", "keys", "expected"),
    [
        ("gemma3", {"rope_freq_base_swa": 1e4}, "000000"),
        ("gemma3", {"sliding_window": 512}, "000001"),
        ("gemma2", {"sliding_window": 512}, "000000"),
        ("mimo2", {"rope_freq_base_swa": 5e4, "sliding_window_pattern": [0, 1, 1] * 2}, "100100"),
        ("modern-bert", {"sliding_window": 128}, "100100"),
        ("cohere2", {"sliding_window": 512}, "000-00"),
        ("smollm3", {}, "000-00"),
        ("qwen3next", {"full_attention_interval": 3}, "--0--0"),
        ("lfm2", {"head_count_kv": [0, 0, 8, 0, 8, 0]}, "--0-0-"),
        ("glm4moe", {"nextn_predict_layers": 1}, "00000"),
    ],
)
def test_layers_slide_and_rotate_as_in_llama_cpp(family, keys, expected, write):
    model = load_model(write(family, block_count=6, rope_freq_base=1e6, **keys))
    assert pattern(model) == expected
    if len(model.specs) == 2:
        assert [spec.theta for spec in model.specs] == [keys.get("rope_freq_base_swa", 1e4), 1e6]


@pytest.mark.parametrize(
    ("stated", "m", "words"),
    [
        (1 + 0.1 * math.log(8), 1.2079442, None),
        (1.5, 1.5, "--set attention_factor=1.20794415"),
        (0.83, 1.2079442, "--set attention_factor=0.83"),
    ],
)
def test_yarn_attn_factor_is_never_multiplied_in(stated, m, words, write):
    path = write("qwen3", rope_scaling_factor=8, rope_scaling_yarn_attn_factor=stated, **YARN)
    model = load_model(path)
    assert magnitude(model.specs[0]) == pytest.approx(m)
    assert [words in warning for warning in model.warnings] == ([True] if words else [])


@pytest.mark.parametrize(
    ("keys", "field", "value", "override"),
    [
        ({"raw": {"rope.scaling.yarn_truncate": False}}, "truncate", False, "truncate=true"),
        ({"rope_scaling_yarn_beta_fast": 1.0}, "beta_fast", 1, "beta_fast=32"),
    ],
)
def test_a_key_that_llama_cpp_ignores_is_taken_and_warned_of(keys, field, value, override, write):
    path = write("qwen3", rope_scaling_factor=4, **YARN | keys)
    model = load_model(path)
    assert getattr(model.specs[0].scaling, field) == value
    assert f"--set {override} " in model.warnings[0]
    assert load_model(path, overrides=[override]).specs[0].scaling == Yarn(4, 4096)


def test_the_context_length_includes_a_linear_factor(write):
    assert load_model(write("llama", rope_scaling_factor=4)).specs[0].max_position == 131072


def test_a_linear_factor_applies_on_top_of_a_tensor(write):
    path = write(
        "llama", {"rope_freqs": llama3_divisors()}, rope_freq_base=5e5, rope_scaling_factor=2
    )
    published = frequencies(load_model("llama-3.1-8b").specs[0])
    np.testing.assert_allclose(frequencies(load_model(path).specs[0]), published / 2, rtol=1e-6)


def test_mistrals_temperature_is_its_query_scale(write):
    path = write("mistral3", rope_scaling_factor=16, attn_temperature_scale=0.1, **YARN)
    assert load_model(path).query_scale == QueryScale(0.1, 4096)


@pytest.mark.parametrize(
    ("family", "keys", "words"),
    [
        (
            "qwen3",
            YARN | {"rope_scaling_yarn_ext_factor": 64},
            "yarn_ext_factor is 64: it is the weight of YaRN's ramp",
        ),
        ("qwen3", {"rope_scaling_factor": -2}, "rope.scaling.factor must be between"),
        ("qwen3", {"rope_scaling_type": "longrope"}, "no rope_factors_long"),
        ("llama", {"tensors": {"rope_freqs": [1, 2]}}, "2 entries for 64 pairs"),
        ("llama", {"tensors": {"rope_freqs": [0] * 64}}, "must be positive"),
        ("mimo2", {"block_count": 4}, "sliding_window_pattern is missing"),
        ("mimo2", {"block_count": 4, "sliding_window_pattern": [1]}, "1 entries for 4 layers"),
        ("clip", {}, "projector"),
    ],
)
def test_a_bad_value_is_told_what_is_wrong_with_it(family, keys, words, write):
    with pytest.raises(InputError, match=words):
        load_model(write(family, **keys))


def test_diff_passes_over_the_pairing_and_names_a_stray_factor(write):
    keys = {"tensors": {"rope_freqs": llama3_divisors()}, "rope_freq_base": 5e5, "block_count": 32}
    found = diff_models("llama-3.1-8b", write("llama", **keys))
    assert found.same
    assert "as their file formats require" in found.notes[0]
    (layer,) = diff_models("llama-3.1-8b", write("llama", rope_scaling_factor=2, **keys)).layers
    assert "llama.rope.scaling.factor" in layer.differences[0].second.origin
    assert layer.drift.radians == pytest.approx(131071 / 2)
