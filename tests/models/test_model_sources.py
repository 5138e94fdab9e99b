"""Where a model comes from, and the `spec` and `presets` commands."""

import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from ropecheck import InputError
from ropecheck.cli.subcommands.presets import presets
from ropecheck.cli.subcommands.spec import spec
from ropecheck.models import load_model, preset_names
from ropecheck.models.config.json_config import MAX_CONFIG_BYTES

TEXT = json.dumps({"model_type": "llama", "rope_theta": 777, "name": "é"}, ensure_ascii=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_or_its_directory_in_any_unicode_encoding(encoding, tmp_path):
    (tmp_path / "config.json").write_text(TEXT, encoding)
    for source in (tmp_path, str(tmp_path / "config.json")):
        assert load_model(source).specs[0].theta == 777


@pytest.mark.parametrize(
    "layout",
    [
        "```json\n{%s}\n```\n",
        '// "a remark\r\n{%s // , "rope_theta": 5\r\n}',
        '{"eos": [1, 2, ], %s, // the end\n}',
        "/* edited */ {vocab: 'small', %s}",
    ],
)
def test_comments_fences_and_last_commas_are_passed_over_outside_strings(layout, tmp_path):
    name = 'a://b, ] ```\\" //'
    keys = f'"model_type": "llama", "name": {json.dumps(name)}, "rope_theta": 777'
    (tmp_path / "config.json").write_bytes((layout % keys).encode())
    (spec,) = load_model(tmp_path).specs
    assert (spec.theta, spec.to_config()["name"]) == (777, name)


def test_a_large_config_never_reaches_the_slow_json5_parser(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "json5", None)
    text = json.dumps(json.loads(TEXT) | {"ignored_layers": ["layer"] * 50_000})
    (tmp_path / "config.json").write_text(text)
    assert load_model(tmp_path).specs[0].theta == 777
    (tmp_path / "config.json").write_text(text[:-1] + ",}")
    with pytest.raises(InputError, match=r"not valid JSON: .* line 1 column"):
        load_model(tmp_path)


def test_a_scaling_pasted_above_the_configs_own_null_is_warned_of(tmp_path):
    pasted = '"rope_scaling": {"type": "linear", "factor": 2}, "model_type": "qwen3"'
    (tmp_path / "config.json").write_text(f'{{{pasted}, "rope_scaling": null}}')
    model = load_model(tmp_path)
    assert model.specs[0].scaling is None
    assert "rope_scaling is given twice: the last, null," in model.warnings[0]


def test_a_path_wins_over_a_preset(tmp_path, monkeypatch):
    (tmp_path / "phi-2").write_text(TEXT)
    monkeypatch.chdir(tmp_path)
    assert load_model("phi-2").specs[0].theta == 777


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("llama-3.1-8", "did you mean llama-3.1-8b?"),
        ("nothing", "`ropecheck presets` lists them"),
        ("models/confg.json", "models/confg.json: no such file or directory"),
        ("./empty/missing", "no such file"),
        ("empty", "has no config.json"),
        ("cut.json", "not valid JSON: line 1 Unexpected end of input at column 21"),
        ("blank.json", "the file is empty"),
        ("deep.json", "nested too deeply"),
        ("huge.json", "past the limit"),
        ("pointer.gguf", "Git LFS"),
        ("model.safetensors", "holds weights"),
        ("", "name is empty"),
    ],
)
def test_a_bad_source_names_the_cause(source, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    for name in ("cut.json", "pointer.gguf", "model.safetensors", "huge.json"):
        (tmp_path / name).write_text(TEXT[:20])
    (tmp_path / "blank.json").write_text("\n")
    (tmp_path / "deep.json").write_text("[" * 100_000)
    os.truncate(tmp_path / "huge.json", MAX_CONFIG_BYTES + 1)
    with pytest.raises(InputError) as caught:
        load_model(source)
    assert words in str(caught.value)


def test_a_hub_id_without_the_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match=r"ropecheck\[hub\]"):
        load_model("maker/model")


def test_reading_a_config_imports_no_framework():
    code = (
        "import sys, ropecheck.models as m; m.load_model('gemma-4-31b');"
        "print(*sys.modules.keys() & {'torch', 'transformers', 'gguf', 'huggingface_hub'})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


def run(command, *arguments):
    result = CliRunner().invoke(command, arguments, env={"COLUMNS": "80"}, catch_exceptions=False)
    assert result.exit_code == 0
    return result


def test_json_has_the_table_and_keeps_warnings_off_stdout():
    result = run(spec, "deepseek-v3", "--json")
    (layer,) = json.loads(result.stdout)["layers"]
    assert (layer["layer_type"], layer["head_dim"], layer["rotary_dim"]) == (None, 192, 64)
    assert (layer["pairing"], layer["theta"], layer["seq_len"]) == ("interleaved", 1e4, 4096)
    assert layer["inv_freq"][23] == pytest.approx(3.3338036e-05)
    assert layer["mscale"] == 1
    assert "output_pairing=half" in result.stderr


@pytest.mark.parametrize("name", ["模型.json", os.fsdecode(b"caf\xe9.json")])
def test_json_keeps_a_files_name(name, tmp_path):
    (tmp_path / name).write_text(TEXT)
    printed = run(spec, str(tmp_path / name), "--json").stdout
    assert json.loads(printed)["name"] == str(tmp_path / name)
    assert (name in printed) == name.isprintable()


def test_json_lists_only_rotating_layers():
    summary = json.loads(run(spec, "llama-4-scout", "--json", "--seq-len", "99").stdout)
    assert [(layer["layer_type"], layer["seq_len"]) for layer in summary["layers"]] == [
        ("chunked_attention", 99)
    ]
    assert summary["unrotated"] == ["full_attention"]


def test_seq_len_moves_longrope_to_its_long_table():
    def first_divisor(length):
        output = run(spec, "phi-3-mini-128k", "--json", "--seq-len", length).stdout
        return 1 / json.loads(output)["layers"][0]["inv_freq"][0]

    assert [first_divisor("4096"), first_divisor("4097")] == pytest.approx([1.1, 1.07])


def test_the_list_of_presets_fits_80_columns():
    header, *lines = run(presets).stdout.splitlines()
    assert max(map(len, [header, *lines])) <= 80
    assert tuple(line.split()[0] for line in lines) == preset_names()


@pytest.mark.parametrize("name", ["deepseek-v3.2", "gemma-4-31b", "llama-4-scout", "qwen3-vl-30b"])
def test_tables_fit_80_columns(name):
    lines = run(spec, name).stdout.splitlines()
    assert max(len(line) for line in lines if not line.startswith("warning")) <= 80
    assert any("inv_freq" in line for line in lines)


def test_a_configs_text_stays_text(tmp_path):
    name = "[red]x[/red]\x1b[2J"
    config = {"model_type": "qwen3_next", "layer_types": ["mamba", name]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert r"[red]x[/red]\x1b[2J layers" in run(spec, str(tmp_path)).stdout
