"""Slots of a real llama-server, and a real prompt cache, on the real SmolLM2."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from caches import audited, findings, statuses
from llama_server import program, serving

from ropecheck.audit.cache.llama_state import StateFile

sys.path.append(str(Path(__file__).parents[1] / "audit"))
from converters import fetch_checkpoint, fetch_converter, to_gguf

pytestmark = pytest.mark.integration

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
YARN_FLAGS = ("--rope-scaling", "yarn", "--rope-scale", 4, "--yarn-orig-ctx", 8192)
YARN = 'rope_scaling={"rope_type":"yarn","factor":4.0,"original_max_position_embeddings":8192}'
TEXT = (Path(__file__).parents[2] / "LICENSE").read_text() * 2
CONTEXT = 256
WITH_WEIGHTS = {"magnitude": "pass", "order of Q and K": "pass"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("slots")
    yield made
    shutil.rmtree(made)


@pytest.fixture(scope="module")
def checkpoint():
    return fetch_checkpoint(MODEL)


@pytest.fixture(scope="module")
def gguf(checkpoint, folder):
    return to_gguf(fetch_converter(folder), checkpoint, folder / "f16.gguf")


def prompt(server, count):
    return server.ask("/tokenize", {"content": TEXT})["tokens"][:count]


def shifted_slot(server):
    """The prompt nearly fills the context, so the answer makes the server drop half of it."""
    return server.slot_after(prompt(server, CONTEXT - 4), "shifted.bin", new_tokens=24)


@pytest.mark.parametrize("cache_type", ["f16", "q8_0", "q4_0"])
def test_a_right_server_passes_before_and_after_a_context_shift(
    checkpoint, gguf, folder, cache_type
):
    with serving(gguf, folder, "-c", CONTEXT, "--context-shift", "-ctk", cache_type) as server:
        shifted, repeated = shifted_slot(server), server.slot_after([1000] * 48, "repeated.bin")
    assert len(StateFile(shifted).token_ids) < CONTEXT - 4
    for model in (checkpoint, gguf):
        run = audited(shifted, model)
        assert (run.outcome, statuses(run)) == ("PASS", {"layer 0": "pass"} | WITH_WEIGHTS)
    run = audited(repeated, checkpoint)
    assert (run.outcome, len(run.cases)) == ("PASS", 32)
    # In later layers, q4_0 leaves little of a repeated token's fast pairs.
    assert cache_type == "q4_0" or set(statuses(run).values()) == {"pass"}


@pytest.mark.parametrize("cache_type", ["f16", "q8_0", "q4_0"])
def test_a_wrong_rope_freq_base_is_named(checkpoint, gguf, folder, cache_type):
    flags = ("-c", CONTEXT, "-ctk", cache_type, "--rope-freq-base", 130000)
    with serving(gguf, folder, *flags) as server:
        run = audited(server.slot_after(prompt(server, 128), "text.bin"), checkpoint)
    (finding,) = run.cases[0].findings
    assert (run.outcome, finding.message) == ("FAIL", "uses theta 130000, not 100000")
    assert "--rope-freq-base 100000" in finding.fix


def test_yarns_magnitude_applied_again_at_a_context_shift_is_named(checkpoint, gguf, folder):
    with serving(gguf, folder, "-c", CONTEXT, "--context-shift", *YARN_FLAGS) as server:
        unshifted, shifted = server.slot_after(prompt(server, 96), "text.bin"), shifted_slot(server)
    assert audited(unshifted, checkpoint, overrides=(YARN,)).outcome == "PASS"
    run = audited(shifted, checkpoint, overrides=(YARN,))
    assert (run.outcome, findings(run)) == ("FAIL", {"magnitude-reapplied"})
    assert audited(unshifted, checkpoint).outcome == "FAIL"


def test_a_prompt_cache_passes(checkpoint, gguf, folder):
    saved = folder / "prompt.cache"
    command = [program("llama-completion"), "-m", gguf, "-c", CONTEXT, "-t", 1, "-n", 1, "-no-cnv"]
    command += ["-fa", "off", "--no-warmup", "--prompt-cache", saved, "-p", TEXT[:400]]
    subprocess.run(
        list(map(str, command)), check=True, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert statuses(audited(saved, checkpoint)) == {"layer 0": "pass"} | WITH_WEIGHTS
    wrong = audited(saved, checkpoint, overrides=("rope_theta=50000",))
    assert findings(wrong) == {"theta"}
