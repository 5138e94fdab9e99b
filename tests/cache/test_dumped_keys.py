"""`ropecheck audit` on keys that an engine dumped."""

import json

import ml_dtypes
import numpy as np
import pytest
from caches import (
    CONFIG,
    PROMPT,
    REPEATED,
    VOCABULARY,
    YARN,
    audited,
    findings,
    keys,
    statuses,
)
from safetensors.numpy import save_file

from ropecheck import InputError, load_model, oracle
from ropecheck.audit.cache import is_saved_cache, layers
from ropecheck.core.scalings import Linear

WITH_YARN = CONFIG | {"rope_scaling": YARN}
MAGNITUDE = oracle.magnitude(load_model(WITH_YARN).specs[0])
EVERY_LAYER = {"layer 0": "pass", "layer 1": "pass", "layer 2": "pass"}


def saved(path, k):
    by_layer = {f"past_key_values.{i}.key": x.swapaxes(0, 1)[None].copy() for i, x in enumerate(k)}
    match path.suffix:
        case ".npy":
            np.save(path, k)
        case ".npz":
            np.savez(path, **{f"layer{i}": x.reshape(len(x), -1) for i, x in enumerate(k)})
        case ".safetensors":
            save_file(by_layer | {"mask": np.ones((1, 96), bool)}, path)
        case ".f16":
            k.astype(np.float16).tofile(path)
        case _:
            k.tofile(path)
    return path


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".bin", ".f16"])
def test_a_repeated_token_shows_every_layer_in_any_format(tmp_path, suffix):
    k = keys(REPEATED)
    path = saved(tmp_path / f"keys{suffix}", k)
    assert is_saved_cache(path)
    run = audited(path)
    assert (run.outcome, statuses(run)) == ("PASS", EVERY_LAYER)
    assert run.scope[:2] == ("keys only", "positions 0 to 95 of 4,096")
    k[2] = keys(REPEATED, theta=1e4)[2]
    run = audited(saved(path, k), diagnose=False)
    assert statuses(run) == EVERY_LAYER | {"layer 2": "fail"}


def test_models_are_not_taken_for_caches(tmp_path):
    (tmp_path / "model.bin").write_bytes(b"GGUF" + bytes(20))
    save_file({"lm_head.weight": np.ones(1)}, tmp_path / "model.safetensors")
    for target in ("model.bin", "model.safetensors", "absent.npy", "."):
        assert not is_saved_cache(tmp_path / target)
    assert is_saved_cache([(x, x) for x in keys(REPEATED)])


def test_pairs_of_keys_and_values_in_memory():
    pairs = [(x.swapaxes(0, 1)[None], np.ones((1, 2, 96, 64), "f")) for x in keys(REPEATED)]
    assert statuses(audited(pairs)) == EVERY_LAYER


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
@pytest.mark.parametrize(
    ("config", "changes", "finding"),
    [
        (CONFIG, {}, None),
        (CONFIG, {"theta": 1e4}, "theta-default"),
        (CONFIG, {"theta": 5e5}, "theta"),
        (CONFIG, {"scaling": Linear(2)}, "scaling-factor"),
        (WITH_YARN, {"scaling": None}, "scaling-dropped"),
    ],
)
def test_a_real_prompt_shows_layer_0(dtype, config, changes, finding):
    run = audited(keys(PROMPT, config, **changes).astype(dtype), config, PROMPT)
    assert statuses(run) == {"layer 0": "fail" if finding else "pass"}
    assert findings(run) == ({finding} if finding else set())
    assert "layer 0 only" in run.scope


@pytest.mark.parametrize("spoil", [np.nan, 0, 1.2, -1])
def test_keys_that_go_wrong_past_some_position_fail(spoil):
    k = keys(REPEATED)
    k[1:, 64:] *= spoil
    run = audited(k, diagnose=False)
    assert statuses(run) == {"layer 0": "pass", "layer 1": "fail", "layer 2": "fail"}
    assert audited(k, max_position=64).outcome == "PASS"


def test_a_long_cache_is_judged_in_parts_and_none_is_left_out(monkeypatch):
    monkeypatch.setattr(layers, "_PART_ELEMENTS", 32 * 128)
    k = keys(REPEATED)[:1]
    assert audited(k).cases[0].elements >= k.size
    for token in (93, 94, 95):
        wrong = k.copy()
        wrong[0, token] = k[0, token - 1]
        assert audited(wrong, diagnose=False).cases[0].first_failing_position == token


def test_a_magnitude_that_is_applied_again_is_named():
    k = keys(PROMPT, WITH_YARN)
    k[:, 8:40] *= MAGNITUDE**2
    k[:, 40:70] *= MAGNITUDE
    assert findings(audited(k, WITH_YARN, PROMPT)) == {"magnitude-reapplied"}
    k[:, 8:40] *= 1.05
    assert "magnitude-reapplied" not in findings(audited(k, WITH_YARN, PROMPT))


def test_another_pairing_fails_unless_it_is_declared():
    k = keys(REPEATED, pairing="interleaved")
    assert audited(k, diagnose=False).outcome == "FAIL"
    assert audited(k, pairing="interleaved").outcome == "PASS"


def test_a_prompt_in_which_nothing_repeats_is_incomplete():
    ids = np.arange(VOCABULARY)
    run = audited(keys(ids), tokens=ids)
    assert (run.outcome, run.cases[0].reason) == ("INCOMPLETE", "no token occurs at two positions")


@pytest.fixture
def checkpoint(tmp_path):
    """A model with YaRN, and layer 0's keys before the rotation for `PROMPT`."""
    draw = np.random.default_rng(1).standard_normal
    embedding, projection = draw((VOCABULARY, 128), np.float32), draw((128, 128), np.float32)
    (tmp_path / "config.json").write_text(json.dumps(WITH_YARN))
    tensors = {"embed_tokens.weight": embedding, "layers.0.self_attn.k_proj.weight": projection}
    save_file(tensors, tmp_path / "model.safetensors")
    return tmp_path, (embedding[PROMPT] @ projection.T).reshape(-1, 2, 64)


def test_the_weights_show_the_magnitude_and_the_order(checkpoint):
    model, x = checkpoint
    permuted = x.reshape(-1, 2, 2, 32).swapaxes(2, 3).reshape(x.shape)
    for given, pairing, found in (
        (x, "half", set()),
        (permuted, "interleaved", set()),
        (x, "interleaved", {"weight-order"}),
        (x / np.float32(MAGNITUDE), "half", {"magnitude-missing"}),
    ):
        run = audited(keys(PROMPT, WITH_YARN, given, pairing=pairing), model, PROMPT)
        assert (run.outcome, findings(run)) == ("FAIL" if found else "PASS", found)
        assert list(statuses(run)) == ["layer 0", "magnitude", "order of Q and K"]
    assert audited(keys(PROMPT, WITH_YARN), model, PROMPT).outcome == "INCOMPLETE"
    with pytest.raises(InputError, match="is past the 16 tokens"):
        audited(keys(PROMPT, WITH_YARN), model, PROMPT + 1)


@pytest.mark.parametrize(
    "text",
    ["{}", "[{}]\n", "\ufeff{}\r\n", '{{"tokens":[{}]}}'],
    ids=["plain", "list", "bom", "json"],
)
def test_token_ids_as_people_save_them(tmp_path, text):
    (tmp_path / "ids.txt").write_text(text.format(", ".join(map(str, PROMPT))), "utf-8")
    assert audited(keys(PROMPT), tokens=tmp_path / "ids.txt").outcome == "PASS"


def test_the_unused_end_of_a_buffer_is_left_out_only_if_the_ids_end_there():
    k = keys(REPEATED)
    k[:, 50:] = 0
    assert audited(k, tokens=REPEATED[:50]).outcome == "PASS"
    assert audited(k, tokens=REPEATED, diagnose=False).outcome == "FAIL"
    with pytest.raises(InputError, match="not full"):
        audited(k)


@pytest.mark.parametrize(
    ("tokens", "cause"),
    [
        (None, "not those of one repeated token"),
        (PROMPT[1:], "there are 95, and it holds 96 tokens"),
        (np.roll(PROMPT, 1), "repeat at other positions"),
        ("hello world", "'hello' is no token id"),
        ("", "holds no token ids"),
    ],
    ids=["none", "count", "shifted", "words", "empty"],
)
def test_ids_that_do_not_fit_are_refused_and_the_engine_is_not_blamed(tmp_path, tokens, cause):
    if isinstance(tokens, str):
        (tmp_path / "ids.txt").write_text(tokens)
        tokens = tmp_path / "ids.txt"
    with pytest.raises(InputError, match=cause):
        audited(keys(PROMPT), tokens=tokens)


def test_keys_of_another_model_are_refused(tmp_path):
    k = keys(REPEATED)
    (tmp_path / "cut.bin").write_bytes(k.tobytes()[:-100])
    for target, model, cause in (
        (k[..., :32], CONFIG, "32 channels a head"),
        (k, CONFIG | {"num_hidden_layers": 2}, "holds layer 2"),
        (tmp_path / "cut.bin", CONFIG, "bytes are not float32"),
        (k, None, "give --model"),
    ):
        with pytest.raises(InputError, match=cause):
            audited(target, model)


HYBRID = CONFIG | {"model_type": "smollm3", "no_rope_layers": [0, 1, 1]}


@pytest.mark.parametrize(
    ("name", "layer"), [("2.k", 2), ("f32.layer1", 1), ("keys_f32", 0), ("k_v2", 0), ("arr_0", 0)]
)
def test_a_lone_tensor_is_of_the_layer_in_its_name(tmp_path, name, layer):
    k = keys(REPEATED)[layer]
    np.savez(tmp_path / "keys.npz", **{name: k})
    for target in (tmp_path / "keys.npz", {name: k}):
        assert statuses(audited(target)) == {f"layer {layer}": "pass"}


def test_a_number_in_a_files_name_is_no_layer(tmp_path):
    np.save(tmp_path / "run2.npy", keys(REPEATED)[0])
    assert statuses(audited(tmp_path / "run2.npy")) == {"layer 0": "pass"}


def test_a_model_whose_first_layer_does_not_rotate_is_not_blamed():
    lone = audited(keys(REPEATED, HYBRID)[1], HYBRID)
    assert [(case.layer, case.status) for case in lone.cases] == [(1, "pass")]
    varied = keys(PROMPT, HYBRID)[1:]
    with pytest.raises(InputError, match="not those of one repeated token; layer 1"):
        audited(varied, HYBRID)
    assert audited(varied, HYBRID, PROMPT).outcome == "INCOMPLETE"


@pytest.mark.parametrize("share", [0.98, 0.998])
def test_a_short_sine_is_not_taken_for_noise_where_there_are_no_values(share):
    k = keys(REPEATED)
    angles = np.arange(96)[:, None, None] * oracle.frequencies(load_model(CONFIG).specs[0])
    x = k[1, 0, :, :32] + 1j * k[1, 0, :, 32:]
    turned = x * (np.cos(angles) + 1j * share * np.sin(angles))
    k[1] = np.concatenate([turned.real, turned.imag], axis=-1)
    assert statuses(audited(k, diagnose=False)) == EVERY_LAYER | {"layer 1": "fail"}


def test_the_noise_that_was_allowed_is_in_the_scope():
    k = keys(REPEATED)
    assert not [phrase for phrase in audited(k).scope if "noise" in phrase]
    k[1] += 0.003 * np.random.default_rng(0).standard_normal(k[1].shape)
    run = audited(k)
    assert run.outcome == "PASS"
    assert 0.2 < float(run.scope[-1].removeprefix("input noise of ").split("%")[0]) < 1
