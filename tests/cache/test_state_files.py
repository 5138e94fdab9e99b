"""llama.cpp's slots and prompt caches, in each layout that it writes."""

import numpy as np
import pytest
from caches import (
    CONFIG,
    PROMPT,
    REPEATED,
    audited,
    findings,
    inputs,
    keys,
    section,
    slot,
    state_file,
    statuses,
)
from click.testing import CliRunner

import rope_ports
from ropecheck import InputError, load_model
from ropecheck.audit.cache import is_saved_cache
from ropecheck.cli import commands

GEMMA = {"model_type": "gemma3_text", "num_hidden_layers": 3, "sliding_window_pattern": 3}
GEMMA |= {"head_dim": 64, "num_attention_heads": 2, "num_key_value_heads": 2, "hidden_size": 128}


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("version", [2, 4, 9, 11])
def test_each_version_is_read(tmp_path, version, is_transposed):
    k = keys(REPEATED, pairing="interleaved")
    path = slot(tmp_path / "state", REPEATED, k, version, is_transposed=is_transposed)
    assert is_saved_cache(path)
    assert statuses(audited(path)) == {f"layer {layer}": "pass" for layer in range(3)}


def test_the_command_names_a_wrong_theta_and_the_flag_that_mends_it(tmp_path):
    path = slot(tmp_path / "slot.bin", PROMPT, keys(PROMPT, theta=1.3e5))
    words = ["audit", str(path), "--model", "smollm2-135m", "--set", "num_hidden_layers=3"]
    result = CliRunner().invoke(commands, words, catch_exceptions=False)
    printed = " ".join(result.output.split())
    assert result.exit_code == 1
    assert "uses theta 130000, not 100000" in printed
    assert "--rope-freq-base 100000" in printed
    assert "keys only" in printed


@pytest.mark.parametrize("version", [2, 4])
def test_cells_may_have_further_axes(tmp_path, version):
    config = CONFIG | {"model_type": "qwen2_vl"}
    config["rope_scaling"] = {"type": "mrope", "mrope_section": [8, 12, 12]}
    path = slot(tmp_path / "slot", PROMPT, keys(PROMPT, config), version, has_axes=True)
    run = audited(path, config)
    assert (run.outcome, run.scope[:2]) == ("PASS", ("keys only", "text only"))


def test_sliding_layers_come_second_and_hold_only_their_window(tmp_path):
    def saved(k):
        v, at = np.ones_like(k), np.arange(96)
        parts = section(k[2:], v[2:], at), section(k[:2, 40:], v[:2, 40:], at[40:])
        return state_file(tmp_path / "slot", REPEATED, *parts)

    assert audited(saved(keys(REPEATED, GEMMA)), GEMMA).outcome == "PASS"
    run = audited(saved(keys(REPEATED, GEMMA, theta=1e4)), GEMMA, diagnose=False)
    assert [case.status for case in run.cases] == ["pass", "pass", "fail"]


def test_a_latent_cache_has_one_wide_head_and_no_values(tmp_path):
    overrides = ("num_hidden_layers=1",)
    spec = load_model("deepseek-v3", overrides=overrides).specs[0]
    x = inputs(PROMPT, 0, width=576, heads=1)
    for theta, outcome in ((spec.theta, "PASS"), (2 * spec.theta, "FAIL")):
        used = spec.replace(head_dim=576, rotary_offset=512, theta=theta)
        k = rope_ports.port(x, x, np.arange(96), used)[1]
        path = state_file(tmp_path / "slot", PROMPT, section(k[None], None, np.arange(96)))
        run = audited(path, "deepseek-v3", overrides=overrides)
        assert (run.outcome, findings(run)) == (outcome, {"theta"} if outcome == "FAIL" else set())


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    whole = slot(tmp_path / "slot", PROMPT, keys(PROMPT)).read_bytes()
    for size in (4, 10, 200, 400, 1000, 1560, len(whole) // 2, len(whole) - 1):
        (tmp_path / "cut").write_bytes(whole[:size])
        with pytest.raises(InputError, match=f"cut short: it ends after {size:,} bytes"):
            audited(tmp_path / "cut")


def test_what_does_not_fit_says_why(tmp_path):
    k, path = keys(PROMPT), tmp_path / "slot"
    with pytest.raises(InputError, match="version 3, and only versions 2 and 4"):
        audited(slot(path, PROMPT, k, version=3))
    with pytest.raises(InputError, match="holds no tokens"):
        audited(state_file(path, [], np.int32([1, 0]).tobytes()))
    with pytest.raises(InputError, match="holds 3 layers, but the model has 30"):
        audited(slot(path, PROMPT, k), "smollm2-135m")
    with pytest.raises(InputError, match="token ids do not fit"):
        audited(path, tokens=REPEATED)
