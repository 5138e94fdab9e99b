"""Canaries of every architecture, in transformers."""

import pytest
from canary_runs import audit, named
from in_transformers import in_transformers

from ropecheck.canary.families import FAMILIES
from ropecheck.canary.folder import write_canary
from ropecheck.models import load_model, preset_names

pytestmark = pytest.mark.integration

PRESETS = sorted(set(preset_names()) - {"gpt-j-6b", "pythia-70m"})
WITHOUT_PRESET = (
    *("gemma", "glm", "glm4", "glm4_moe", "glm4_moe_lite", "olmo2"),
    *("qwen2_moe", "qwen2_vl", "qwen3_5_text", "qwen3_vl"),
)


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def changed(preset, **changes):
    return load_model(load_model(preset).specs[0].to_config() | changes)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_presets_canary_passes_in_float32_and_bfloat16(tmp_path, preset):
    written = write_canary(load_model(preset), tmp_path)
    assert written.size < (62e6 if preset == "gemma-4-31b" else 35e6)
    for dtype in ("float32", "bfloat16"):
        assert audit(tmp_path, in_transformers(tmp_path, dtype), 200).outcome == "PASS"


def test_every_family_is_tested():
    configs = [load_model(preset).specs[0].to_config() for preset in PRESETS]
    types = [config.get("text_config", config)["model_type"] for config in configs]
    assert {name.removesuffix("_text") for name in (*types, *WITHOUT_PRESET)} == set(FAMILIES)


@pytest.mark.parametrize("model_type", WITHOUT_PRESET)
def test_the_canary_of_a_config_that_transformers_saved_passes(tmp_path, model_type):
    import transformers

    config = transformers.AutoConfig.for_model(model_type).to_dict()
    if model_type == "glm4_moe":
        config["head_dim"] = 128
    write_canary(load_model(config), tmp_path)
    assert audit(tmp_path, in_transformers(tmp_path), 200).outcome == "PASS"


@pytest.mark.parametrize("preset", ["llama-3.1-8b", "qwen3-8b", "gpt-oss-20b", "gemma-2-9b"])
def test_both_forms_of_the_tokenizer_give_a_prompts_own_ids(tmp_path, preset):
    import sentencepiece
    import transformers

    spellings = write_canary(load_model(preset), tmp_path).canary.vocabulary.spellings
    ids = list(map(int, (tmp_path / "prompts.txt").read_text().splitlines()[3].split()))
    text = "".join(spellings[token] for token in ids)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).encode(text) == ids
    assert (
        sentencepiece.SentencePieceProcessor(str(tmp_path / "tokenizer.model")).encode(text) == ids
    )


LONGROPE = {"original_max_position_embeddings": 128, "max_position_embeddings": 512}
MINISTRAL = load_model("ministral-3-3b").specs[0].to_config()["text_config"]
EARLY_SCALE = MINISTRAL["rope_parameters"] | {"original_max_position_embeddings": 128}
MODELS = {
    "longrope": changed("phi-4-mini", **LONGROPE),
    "dynamic": changed(
        "smollm2-135m", max_position_embeddings=128, rope_scaling={"type": "dynamic", "factor": 4.0}
    ),
    "query scale": load_model(MINISTRAL | {"rope_parameters": EARLY_SCALE}),
    "chunks": load_model(
        load_model("llama-4-scout").specs[0].to_config()["text_config"]
        | {"attention_chunk_size": 128, "floor_scale": 128}
    ),
    "sparse": changed("deepseek-v3.2", index_topk=128),
    "window": load_model("gpt-oss-20b"),
    "unrotated layer": changed("command-r7b", sliding_window=128),
    "mla": load_model("deepseek-v3"),
    "partial": load_model("phi-2"),
}


@pytest.mark.parametrize("model", list(MODELS)[:-2])
def test_it_passes_beyond_the_length_at_which_the_model_changes_its_ways(tmp_path, model):
    write_canary(MODELS[model], tmp_path)
    assert audit(tmp_path, in_transformers(tmp_path), 512).outcome == "PASS"


NO_SOFTMAX_SHARE = MODELS["mla"].specs[0].to_config()["rope_scaling"] | {
    "mscale_all_dim": 0.0,
    "attention_factor": 1.0,
}


@pytest.mark.parametrize(
    ("model", "changes", "finding"),
    [
        ("longrope", {"rope_scaling": None}, "scaling-dropped"),
        ("dynamic", {"rope_scaling": None}, "scaling-dropped"),
        (
            "query scale",
            {"rope_parameters": EARLY_SCALE | {"llama_4_scaling_beta": 0.0}},
            "query-scale-missing",
        ),
        ("unrotated layer", {"layer_types": ["sliding_attention"] * 4}, "unwanted-rotation"),
        ("mla", {"rope_scaling": NO_SOFTMAX_SHARE}, "softmax-scale"),
        ("mla", {"rope_interleave": False}, "pairing"),
        ("partial", {"partial_rotary_factor": 1.0}, "partial-lost"),
    ],
)
def test_a_misread_config_is_named(tmp_path, model, changes, finding):
    write_canary(MODELS[model], tmp_path)
    run = audit(tmp_path, in_transformers(tmp_path, **changes), 512)
    assert (run.outcome, named(run)) == ("FAIL", {finding})
