"""Writing a canary's folder, and reading logits from a file."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from canary_runs import audit, named, reasons
from numpy_engine import Engine
from safetensors.numpy import save_file

from ropecheck import InputError
from ropecheck.canary.config import canary_config, text_config
from ropecheck.canary.folder import write_canary
from ropecheck.models import load_model, preset_names

WITHOUT_CANARY = ("gpt-j-6b", "pythia-70m")


@pytest.mark.parametrize("preset", sorted(set(preset_names()) - set(WITHOUT_CANARY)))
def test_the_rope_keys_stay_as_published(preset):
    model = load_model(preset)
    published, small = text_config(model.specs[0].to_config()), text_config(canary_config(model))
    keys = [key for key in published if any(word in key for word in ("rope", "rotary", "position"))]
    assert keys
    assert {key: small[key] for key in keys} == {key: published[key] for key in keys}


def test_another_architecture_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match="no canary for the architecture gptj"):
        write_canary(load_model("gpt-j-6b"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_command_needs_no_framework_and_says_what_to_do_next(tmp_path):
    blocked = ("torch", "transformers", "tokenizers", "sentencepiece", "google")
    code = f"import sys; sys.modules.update(dict.fromkeys({blocked})); import ropecheck.__main__"
    command = [sys.executable, "-c", code, "canary", "--model", "gpt-oss-20b", "--out", "my canary"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "ropecheck audit --canary 'my canary' http://" in done.stdout
    assert (tmp_path / "my canary" / "convert_with_llama_cpp.py").exists()


def test_an_earlier_canary_is_replaced_and_other_files_stay(tmp_path):
    write_canary(load_model("gpt-oss-20b"), tmp_path, 100)
    (tmp_path / "notes.txt").write_text("mine")
    write_canary(load_model("smollm2-135m"), tmp_path, 100)
    assert json.loads((tmp_path / "config.json").read_text())["model_type"] == "llama"
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert not (tmp_path / "convert_with_llama_cpp.py").exists()


@pytest.mark.parametrize("mine", ["a model", "a foreign manifest", "weights", "a link"])
def test_files_that_are_not_a_canarys_are_never_replaced(tmp_path, llama, mine):
    out = tmp_path / "out"
    if mine in ("weights", "a link"):
        shutil.copytree(llama, out)
    else:
        out.mkdir()
        (out / "config.json").write_text("{}")
    if mine == "a foreign manifest":
        (out / "canary.json").write_text('{"deploy": true}')
    elif mine == "weights":
        save_file({"mine": np.ones(2)}, out / "model.safetensors")
    elif mine == "a link":
        (out / "config.json").rename(tmp_path / "config.json")
        (out / "config.json").symlink_to(tmp_path / "config.json")
    before = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(InputError, match="canary"):
        write_canary(load_model("llama-3.2-1b"), out)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_an_edited_config_does_not_change_what_is_expected(tmp_path, llama):
    edited = shutil.copytree(llama, tmp_path / "edited")
    config = json.loads((edited / "config.json").read_text())
    (edited / "config.json").write_text(json.dumps(config | {"rope_theta": 10000}))
    assert named(audit(edited, Engine(edited))) == {"theta-default"}


def listed(directory):
    lines = (directory / "prompts.txt").read_text().splitlines()
    return [np.array(line.split(), np.int64) for line in lines]


def logits_of(directory, **fault):
    return np.array(list(map(Engine(directory, **fault), listed(directory))), np.float32)


def _every_token(path, rows, prompts):
    np.repeat(rows, list(map(len, prompts)), axis=0).tofile(path)


WRITERS = {
    "logits.npy": lambda path, rows, _: np.save(path, rows),
    "logits.npz": lambda path, rows, _: np.savez(path, *rows),
    "logits.safetensors": lambda path, rows, _: save_file(
        {f"prompt_{n}": row for n, row in enumerate(rows)}, path
    ),
    "logits.bin": lambda path, rows, _: rows.tofile(path),
    "every-token.bin": _every_token,
    "logits.csv": lambda path, rows, _: np.savetxt(
        path, rows, delimiter=",", newline="\r\n", encoding="utf-8-sig"
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_logits_are_read_from_a_file(tmp_path, llama, name):
    WRITERS[name](tmp_path / name, logits_of(llama), listed(llama))
    assert audit(llama, tmp_path / name).outcome == "PASS"


def test_a_fault_is_named_from_a_file(tmp_path, llama):
    np.save(tmp_path / "logits.npy", logits_of(llama, unrotated="q"))
    assert named(audit(llama, tmp_path / "logits.npy")) == {"q-unrotated"}


def test_a_file_that_stops_early_is_incomplete(tmp_path, llama):
    np.save(tmp_path / "logits.npy", logits_of(llama)[:-3])
    run = audit(llama, tmp_path / "logits.npy")
    assert run.outcome == "INCOMPLETE"
    assert "the file ends" in reasons(run)


def test_the_scope_ends_at_the_last_listed_prompt_that_was_read(tmp_path, llama):
    np.save(tmp_path / "logits.npy", logits_of(llama))
    assert "positions below 513" in audit(llama, tmp_path / "logits.npy", 1000).scope


def test_a_config_that_lacks_a_size_gets_a_message(tmp_path):
    config = load_model("deepseek-v3").specs[0].to_config()
    del config["v_head_dim"]
    with pytest.raises(InputError, match="needs v_head_dim"):
        write_canary(load_model(config), tmp_path)


def test_positions_past_the_listed_prompts_are_not_passed(tmp_path, llama):
    np.save(tmp_path / "logits.npy", logits_of(llama))
    assert audit(llama, tmp_path / "logits.npy", None).outcome == "INCOMPLETE"


def test_the_folder_holds_no_home_directory_and_reads_back(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    path, folder = tmp_path / "model.json", tmp_path / "canary"
    config = load_model("smollm2-135m").specs[0].to_config()
    path.write_text(json.dumps(config | {"_name_or_path": str(tmp_path / "model")}))
    write_canary(load_model(path), folder, 200)
    assert not [each for each in folder.iterdir() if bytes(tmp_path) in each.read_bytes()]
    run = audit(folder, Engine(folder), 200)
    assert (run.outcome, run.model) == ("PASS", "~/model.json")
