"""Bad input gets one line that names the file and the cause, and exit status 2."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import ropecheck
from ropecheck.cases.selection import select_cases
from ropecheck.cases.suite import read_suite
from ropecheck.core.files import write_atomically
from ropecheck.core.installed import BUNDLED_CASES
from ropecheck.core.tensorfile import read_tensors, write_tensors
from ropecheck.options.settings import Settings

GOOD = BUNDLED_CASES / "width-20.safetensors"
SUITE = '[[case]]\nname = "a"\nhead_dim = 8\npositions = [0, 5]\n'


def altered(change):
    tensors, metadata = read_tensors(GOOD)
    tensors = {name: tensor.copy() for name, tensor in tensors.items()}
    header = json.loads(metadata["ropecheck"])
    change(tensors, header)
    write_tensors(Path("bad.safetensors"), tensors, "ropecheck", header)
    return "bad.safetensors"


@pytest.mark.parametrize("kept", [0, 5, 200, -1])
def test_a_truncated_case_file(refused, kept):
    Path("bad.safetensors").write_bytes(GOOD.read_bytes()[:kept])
    assert "bad.safetensors: truncated" in refused("run", "bad.safetensors")


def test_a_foreign_file(refused):
    save_file({"weight": np.ones(3)}, "model.safetensors")
    assert "model.safetensors: not a case file" in refused("run", ".")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda _, header: header.update(format_version=99), "case format 99"),
        (lambda _, header: header["spec"].update(rotary_dim=7), "rotary_dim must be even"),
        (lambda _, header: header["spec"].update(theta=5.0), "no longer hash to its id"),
        (lambda tensors, _: tensors.pop("k"), "it lacks k"),
        (lambda tensors, _: tensors["q"].fill(0), "no longer hash to its id"),
        (lambda tensors, _: tensors.update(positions=np.zeros(16)), "expected int64"),
    ],
)
def test_a_damaged_case_file(refused, change, cause):
    line = refused("run", altered(change))
    assert "bad.safetensors" in line
    assert cause in line


def test_a_stored_output_that_the_reference_does_not_give_is_its_own_error(cli):
    def nudge(tensors, _):
        tensors["expected_k"].view(np.int32)[3, 0, 0] += 1

    output = cli("run", altered(nudge), "--json", "run.json", status=2)
    assert "no longer gives this case's stored output" in " ".join(output.split())
    (case,) = json.loads(Path("run.json").read_text())["cases"]
    assert (case["status"], case["verdict"]) == ("error", None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SUITE + "thetta = 5", "unknown key 'thetta'"),
        (SUITE + "rotary_dim = 5", "rotary_dim must be even"),
        (SUITE + "rotary_dim = 10", "does not fit"),
        (SUITE + "theta = nan", "theta must be"),
        (SUITE + 'scaling = { type = "yarn", factor = 2, beta = 1 }', "unknown field `beta`"),
        (SUITE + "q_heads = 100_000_000", "past the limit"),
        (SUITE.replace("5]", "{ stop = 2_000_000_000 }]"), "1 to 1,048,576 tokens"),
        (SUITE.replace("5]", "2147483648]"), "past the limit"),
        (SUITE.replace('"a"', '"x/../../a"'), "no slash"),
        (SUITE + SUITE.replace('"a"', '"A"'), "used twice"),
        (SUITE + 'norm = "between"', "norm must be one of before, after"),
        (SUITE + 'norm = { order = "after", q_weight = [1] }', "has 1 entries"),
        (SUITE + "grid = [[0, 1, 2]]", "from 0 to 2"),
        (SUITE + "grid = [[0, 1, 2], [0, 1]]", "grid has 2 axes"),
        (SUITE + "grid = [[0, 1, 2, 3, 4, nan]]", "NaN"),
        (SUITE + "theta =", "line 5"),
        ("", "no [[case]]"),
    ],
)
def test_a_bad_suite_writes_nothing(refused, text, cause):
    Path("suite.toml").write_text(text + "\n")
    line = refused("generate", "suite.toml", "--out", "out")
    assert "suite.toml" in line
    assert cause in line
    assert not Path("out").exists()


def test_a_suite_saved_on_windows_gives_the_same_cases(tmp_path):
    (tmp_path / "plain.toml").write_text(SUITE)
    (tmp_path / "windows.toml").write_text(SUITE, encoding="utf-8-sig", newline="\r\n")
    written = [
        ropecheck.generate(tmp_path / f"{name}.toml", tmp_path / name)[0].read_bytes()
        for name in ("plain", "windows")
    ]
    assert written[0] == written[1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["."], ".: no .safetensors case file"),
        (["nowhere"], "nowhere: No such file"),
        (["-k", "nothing"], "'nothing' matches none"),
        (["--port", "absent:port"], "port absent:port: cannot be imported"),
        (["--port", "json:absent"], "no function 'absent'"),
        (["--contract", "ulp:-1"], "the limit must be"),
        (["--contract", "ulp:nan"], "the limit must be"),
        (["--contract", "close"], "the metrics are"),
        (["--reference", "fast"], "'fast' is no profile"),
        (["--reference", "libm,rounded"], "contradicts"),
        (["--reference", "absent.c"], "absent.c"),
        (["--cc", "no-such-compiler"], "cannot run no-such-compiler"),
        (["--shard", "0/2"], "I from 1 to N"),
        (["--dtype", "float16"], "--dtype needs --model"),
    ],
)
def test_bad_usage(refused, words, cause):
    assert cause in refused("run", *words)


def test_the_droppings_of_an_archive_are_not_cases(cli):
    shutil.copy(GOOD, "a.safetensors")
    Path("._a.safetensors").write_bytes(b"\0\5\26\7")
    assert "1 case: 1 passed" in cli("run", ".")


def test_a_git_lfs_pointer_is_named(refused):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    Path("a.safetensors").write_text(pointer)
    assert "a.safetensors: a git-LFS pointer" in refused("run", ".")


@pytest.mark.parametrize("name", ["more", "more.safetensors", "more.toml"])
def test_a_broken_link_that_may_have_led_to_cases_is_refused(refused, name):
    shutil.copy(GOOD, "a.safetensors")
    Path(name).symlink_to("unmounted")
    assert f"{name}: a link to unmounted, which does not exist" in refused("run", ".")


def test_what_a_directory_holds_and_a_run_does_not_read_is_named(tmp_path):
    shutil.copy(GOOD, tmp_path / "a.safetensors")
    (tmp_path / "suite.toml").write_text(SUITE)
    (tmp_path / "pyproject.toml").write_text("[project]\n")
    (tmp_path / "cases-1.2").symlink_to("unmounted")
    link, suite = select_cases(Settings(cases=tmp_path)).notes
    assert "cases-1.2: a link to unmounted" in link
    assert "suite.toml was not run" in suite
    assert select_cases(Settings(cases=(tmp_path, tmp_path / "suite.toml"))).notes == [link]


def test_generating_replaces_no_file_but_a_case_and_says_when_that_was_another(tmp_path):
    suite, out = tmp_path / "suite.toml", tmp_path / "out"
    suite.write_text(SUITE)
    (path,) = ropecheck.generate(suite, out)
    with warnings.catch_warnings(action="error"):
        ropecheck.generate(suite, out)
    suite.write_text(SUITE + "theta = 500\n")
    with pytest.warns(UserWarning, match="other cases .* a.safetensors"):
        ropecheck.generate(suite, out)
    save_file({"weight": np.ones(3)}, path)
    weights = path.read_bytes()
    suite.write_text(SUITE.replace('"a"', '"first"') + SUITE)
    with pytest.raises(ropecheck.InputError, match="not a case file, so it is not replaced"):
        ropecheck.generate(suite, out)
    assert [file.read_bytes() for file in out.iterdir()] == [weights]


def test_a_case_is_written_to_a_path_given_as_text_but_not_over_a_program(tmp_path):
    case = ropecheck.read_case(GOOD)
    ropecheck.write_case(case, str(tmp_path / "a.safetensors"))
    assert ropecheck.read_case(tmp_path / "a.safetensors").id == case.id
    (tmp_path / "kernel.py").write_text("import numpy\n")
    with pytest.raises(ropecheck.InputError, match="not replaced"):
        ropecheck.write_case(case, tmp_path / "kernel.py")


def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path, monkeypatch):
    path = tmp_path / "run.json"
    path.write_text("old")

    def half_written(draft, _):
        draft.write_text("ne")
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_bytes", half_written)
    with pytest.raises(KeyboardInterrupt):
        write_atomically(path, "new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_suite_as_it_is_typed_or_pasted_gives_the_same_cases(tmp_path):
    clean = '[[case]]\nname = "a"\nhead_dim = 16\npairing = "interleaved"\npositions = [1]\n'
    typed = clean.replace("16", '"16"').replace("interleaved", "Interleaved")
    ids = set()
    for text in (clean, f"\ufeff```toml\n{typed}```\n".replace("\n", "\r\n")):
        (tmp_path / "suite.toml").write_bytes(text.encode())
        (recipe,) = read_suite(tmp_path / "suite.toml")
        ids.add(recipe.build().id)
    assert len(ids) == 1
