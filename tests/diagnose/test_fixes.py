"""Fixes that name a setting, and the formulas of missing scalings."""

import json

import numpy as np
import pytest

from ropecheck import RopeSpec, load_model, oracle
from ropecheck.diagnose.describe.formulas import scaling_formula
from ropecheck.diagnose.diff_advice import advise
from ropecheck.diagnose.findings import kinds
from ropecheck.diagnose.fixes import in_users_terms, setting_fix
from ropecheck.diagnose.search.causes.magnitude import name_magnitude
from ropecheck.models.diff import diff_models


def spec_of(model, layer_type=None):
    return next(s for s in load_model(model).specs if layer_type in (None, s.layer_type))


@pytest.mark.parametrize(
    ("model", "id", "where", "words"),
    [
        ("smollm2-135m", "theta-default", "config", "set rope_theta to 100000."),
        ("smollm2-135m", "theta", "gguf", "must have llama.rope.freq_base = 100000."),
        ("smollm2-135m", "theta", "llama.cpp", "with --rope-freq-base 100000,"),
        ("smollm2-135m", "scaling-factor", "server", "set rope_scaling to null."),
        ("smollm2-135m", "scaling-factor", "llama.cpp", "--rope-scaling none"),
        ("smollm2-135m", "table-short", "config", "max_position_embeddings to 8192"),
        ("pythia-70m", "theta", "config", "set rotary_emb_base to 10000."),
        ("pythia-70m", "partial-lost", "config", "set rotary_pct to 0.25."),
        ("phi-2", "partial-lost", "llama.cpp", "have llama.rope.dimension_count = 32"),
        ("llama-3.1-8b", "scaling-dropped", "gguf", "the tensor rope_freqs"),
        ("llama-3.1-8b", "scaling-dropped", "config", "s = clamp((8192·f / 2π − 1) / 3, 0, 1)"),
        ("phi-4-mini", "scaling-dropped", "config", "the model's lists short_factor and long_"),
        (
            "qwen3-8b-yarn",
            "scaling-dropped",
            "llama.cpp",
            "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 32768",
        ),
    ],
)
def test_the_fix_names_the_setting_and_its_value(model, id, where, words):
    finding = kinds()[id].finding("is wrong")
    assert words in in_users_terms(finding, spec_of(model), where, "GGUF llama").fix


def test_a_sliding_layer_has_keys_of_its_own():
    spec = spec_of("gemma-3-27b", "sliding_attention")
    assert "rope.freq_base_swa = 10000" in setting_fix("theta", spec, "llama.cpp")
    assert "--rope-freq-base" not in setting_fix("theta", spec, "llama.cpp")
    assert "rope_local_base_freq to 10000" in setting_fix("theta", spec, "config")


def test_a_fault_that_no_setting_causes_keeps_its_fix():
    finding = kinds()["sine-sign"].finding("is wrong")
    assert in_users_terms(finding, spec_of("smollm2-135m"), "config") == finding


@pytest.mark.parametrize("model", ["llama-3.1-8b", "gpt-oss-20b", "vicuna-7b-16k"])
def test_the_scaling_that_a_fix_spells_out_restores_the_model(model, tmp_path):
    spec = spec_of(model)
    stated = setting_fix("scaling", spec, "config").partition(" to ")[2].removesuffix(".")
    path = tmp_path / "config.json"
    path.write_text(json.dumps(spec.to_config() | {"rope_scaling": json.loads(stated)}))
    assert spec_of(str(path)).scaling == spec.scaling


@pytest.mark.parametrize("model", ["llama-3.1-8b", "gpt-oss-20b", "deepseek-v3"])
def test_the_formula_gives_the_models_frequencies(model):
    spec = spec_of(model)
    text = scaling_formula(spec).partition(". ")[0].removesuffix(".")
    for sign, code in {"−": "-", "·": "*", "^": "**", "2π": "(2*pi)", "2i": "2*i"}.items():
        text = text.replace(sign, code)
    plain, rest = text.removeprefix("With ").split(", pair i has the frequency ")
    frequency, ramp = rest.split(", where ")
    names = {"i": np.arange(spec.pairs), "pi": np.pi, "clamp": np.clip}
    exec(f"{plain}; {ramp}; result = {frequency}", names)
    np.testing.assert_allclose(names["result"], oracle.frequencies(spec), rtol=1e-6)


@pytest.mark.parametrize(
    ("measured", "id"), [(1.01, "magnitude-missing"), (1.82, "magnitude-twice"), (1.5, "magnitude")]
)
def test_a_measured_magnitude_gets_the_cause_that_gives_it(measured, id):
    assert name_magnitude(spec_of("gpt-oss-20b"), measured, 0.02).id == id


def test_a_spec_without_a_config_gets_the_usual_keys():
    spec = RopeSpec(head_dim=8, rotary_dim=8, theta=5e5)
    assert setting_fix("theta", spec, "config") == "In config.json, set rope_theta to 500000."


@pytest.mark.parametrize(
    ("lost", "words"),
    [("rope_theta", "set rope_theta to 500000."), ("rope_scaling", '"rope_type": "llama3"')],
)
def test_a_diff_says_how_to_make_the_second_model_like_the_first(lost, words):
    first = spec_of("llama-3.1-8b").to_config()
    second = first | {lost: {"rope_theta": 1e4, "rope_scaling": None}[lost]}
    (advice,) = advise(
        diff_models(first, second), lambda _: (load_model(first), load_model(second))
    )
    (fix,) = advice.fixes
    assert words in fix
    assert advice.effect.end_percent > 50
