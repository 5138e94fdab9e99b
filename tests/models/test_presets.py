"""The bundled configs."""

import pytest

from ropecheck import Settings
from ropecheck.cases.selection import select_cases
from ropecheck.models import load_model, preset_names

# As version 0.1.0 gives them. This case has the model's own numbers of heads, so its id depends
# on all that a preset gives to any case.
RELEASED_IDS = {
    "deepseek-v3": {"first-8": "623631bbf6eef01b"},
    "gemma-3-27b": {
        "sliding_attention-first-8": "ba3bacfa8b3f89b9",
        "full_attention-first-8": "a21633b7f67cbcfe",
    },
    "gemma-4-31b": {
        "sliding_attention-first-8": "46d5103b891dabc2",
        "full_attention-first-8": "bfc409207f0801cd",
    },
    "gpt-j-6b": {"first-8": "b91a3ff69ce5b4c1"},
    "gpt-oss-20b": {"first-8": "f1292a44130f3225"},
    "internvl3-2b": {"first-8": "dd8fc1c6a0a0de5c"},
    "llama-2-7b": {"first-8": "f463f2fc16ec4fc3"},
    "llama-3.1-8b": {"first-8": "ac7a7eaa4a9d4330"},
    "llama-4-scout": {"chunked_attention-first-8": "c0da88ab607ae377"},
    "phi-2": {"first-8": "4c281984723052e1"},
    "phi-3-mini-128k": {"first-8": "a6297d5f698d3234"},
    "qwen2.5-vl-7b": {"first-8": "25d7a925646dc438"},
    "qwen3-8b": {"first-8": "dce83e46f6bbce27"},
    "qwen3-vl-30b": {"first-8": "9051b7fb516e3abd"},
}


@pytest.mark.parametrize(("name", "ids"), RELEASED_IDS.items())
def test_a_released_preset_keeps_its_case_ids(name, ids):
    sources = select_cases(Settings(model=name)).sources
    assert {source.name: source.load().id for source in sources if source.name in ids} == ids


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_has_what_an_engine_needs_to_choose_and_size_a_model(name):
    config = load_model(name).specs[0].to_config()
    assert config["architectures"]
    assert config.get("text_config", config)["vocab_size"]


@pytest.mark.parametrize(
    ("name", "attention_factor"), [("qwen3-8b-yarn", None), ("qwen3-8b-yarn-af", 1)]
)
def test_qwen3s_long_context_presets_reach_131072(name, attention_factor):
    (spec,) = load_model(name).specs
    assert (spec.max_position, spec.scaling.attention_factor) == (131072, attention_factor)
