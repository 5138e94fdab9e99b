"""Ports that exchange files: commands, `ropecheck export`, and directories of outputs."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import msgspec
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import ropecheck
from rope_ports import port as right
from rope_ports.numpy_port import apply_tables
from ropecheck.run.export import export_inputs

PYTHON = shlex.quote(sys.executable)
FRACTIONAL = """
[[case]]
name = "grid"
head_dim = 8
axes = [0, 0, 1, 1]
grid = [[0, 1], [-0.5, 0.25]]
positions = [{ stop = 4 }]
"""


def read(path):
    with safe_open(path, "numpy") as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}, file.metadata()


def answer(source, result, change=lambda tensors, metadata: None):
    """What a correct port on another machine does, and then `change`."""
    given, metadata = read(source)
    header = json.loads(metadata["ropecheck"])
    spec = msgspec.convert(header["spec"], ropecheck.RopeSpec)
    if "cos" in given:
        q, k = (apply_tables(given[name], given["cos"], given["sin"], spec) for name in "qk")
    else:
        q, k = right(given["q"], given["k"], given["positions"], spec)
    tensors, metadata = {"out_q": q, "out_k": k}, {"id": header["id"]}
    change(tensors, metadata)
    result.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, result, metadata)


@pytest.fixture
def make_outputs(suite):
    def make_outputs(**settings):
        settings = ropecheck.Settings(**{"cases": (str(suite),)} | settings)
        for path in export_inputs(settings, "inputs"):
            answer(path, "outputs" / path.relative_to("inputs"))
        return Path("outputs")

    return make_outputs


def assert_only_second(run, status, reason):
    assert [case.status for case in run.cases] == ["pass", status, "pass"]
    assert reason in run.cases[1].reason
    assert run.exit_status == (2 if status == "skip" else 1)


# Export


def test_an_exported_file_has_the_inputs_and_no_expected_output(cli, check, suite):
    assert cli("export", suite, "--out", "inputs").stdout == "Wrote 3 inputs to inputs\n"
    tensors, metadata = read("inputs/third.safetensors")
    header = json.loads(metadata["ropecheck"])
    assert set(tensors) == {"q", "k", "positions"}
    assert set(header) == {"format_version", "release", "id", "spec", "config"}
    assert header["id"] == f"{check(right).cases[2].id}@{ropecheck.__version__}"
    # A port may refuse keys that it does not know, so a plain rotation has those of version 0.1.
    assert set(header["spec"]) == {
        *("head_dim", "rotary_dim", "rotary_offset", "pairing", "output_pairing", "direction"),
        *("theta", "scaling", "seq_len", "max_position", "axes", "layer_type"),
    }
    assert header["spec"]["output_pairing"] == "interleaved"


def test_export_does_not_overwrite_the_cases_that_it_reads(cli, suite):
    ropecheck.generate(suite, "cases")
    result = cli("export", "cases", "--out", "cases")
    assert result.returncode == 2
    assert "expected_q" in read("cases/first.safetensors")[0]


# Directories


@pytest.mark.parametrize("tables", [False, True])
def test_every_bundled_case_survives_the_round_trip(make_outputs, tables):
    outputs = make_outputs(cases=(), tables=tables)
    run = ropecheck.check(str(outputs), tables=tables)
    assert set(run.counts) == {"pass"}
    assert any("no frequency was tested" in note for note in run.notes) == tables
    assert read(outputs / "narrow-yarn-bfloat16.safetensors")[0]["out_q"].dtype == (
        ml_dtypes.bfloat16
    )


def test_outputs_are_found_by_id_under_any_name_and_beside_their_inputs(check, make_outputs):
    outputs = make_outputs()
    (outputs / "second.safetensors").rename(outputs / "gpu-0001.safetensors")
    assert check("dir:.").counts == {"pass": 3}


def test_an_output_may_copy_its_inputs_metadata(check, make_outputs):
    path = make_outputs() / "second.safetensors"
    save_file(read(path)[0], path, read("inputs/second.safetensors")[1])
    assert check("outputs").passed


def test_a_missing_output_fails(check, make_outputs):
    (make_outputs() / "second.safetensors").unlink()
    assert_only_second(check("outputs"), "fail", "no output: outputs/second.safetensors")


def test_a_directory_with_no_outputs_fails_every_case(check, make_outputs):
    make_outputs()
    Path("empty").mkdir()
    assert check("empty").counts == check("inputs").counts == {"fail": 3}
    with pytest.raises(ropecheck.InputError, match="no such directory"):
        check("dir:absent")


def test_the_output_of_an_older_case_is_stale(check, suite, make_outputs):
    make_outputs()
    assert_only_second(check("outputs", suite.read_text().replace("2000", "3000")), "fail", "stale")


@pytest.mark.parametrize("length", [0, 7, 40, -1])
def test_a_truncated_output_fails(check, make_outputs, length):
    path = make_outputs() / "second.safetensors"
    path.write_bytes(path.read_bytes()[:length])
    assert_only_second(check("outputs"), "fail", "truncated")


@pytest.mark.parametrize("name", ["second.safetensors", "gpu-0001.safetensors"])
def test_an_older_copy_in_a_subfolder_does_not_hide_a_truncated_output(check, make_outputs, name):
    path = (make_outputs() / "second.safetensors").rename(f"outputs/{name}")
    shutil.copytree("outputs", "outputs/old")
    path.write_bytes(path.read_bytes()[:-1])
    assert_only_second(check("outputs"), "fail", "truncated")


def test_a_truncated_file_of_no_known_case_is_named_in_a_note(check, make_outputs):
    (make_outputs() / "new.safetensors").write_bytes(b"cut")
    run = check("outputs")
    assert run.passed
    assert any("outputs/new.safetensors" in note for note in run.notes)


def test_fractional_positions_reach_a_port_through_files(check, suite, make_outputs):
    suite.write_text(FRACTIONAL)
    assert check(make_outputs()).counts == {"pass": 1}
    assert read("inputs/grid.safetensors")[0]["positions"].dtype == np.float32


def as_header(text):
    return lambda _, metadata: (metadata.clear(), metadata.update(ropecheck=text))


@pytest.mark.parametrize(
    ("change", "status", "reason"),
    [
        (lambda _, metadata: metadata.clear(), "fail", "no id"),
        (as_header("{"), "fail", "second.safetensors"),
        (as_header('{"id": 3}'), "fail", "second.safetensors"),
        (lambda tensors, _: tensors.pop("out_k"), "fail", "no tensor out_k"),
        (lambda t, _: t.update(out_q=t["out_q"].ravel()), "fail", "shape [160]"),
        (lambda t, _: t.update(out_q=t["out_q"].astype(np.float64)), "fail", "as float64"),
        (lambda t, _: t.update(out_q=t["out_q"] > 0), "fail", "as bool"),
        (lambda t, _: t["out_k"].fill(0), "fail", "did not come back"),
        (lambda t, m: (t.clear(), m.update(unsupported="no")), "skip", "unsupported: no"),
        (lambda t, m: m.update(unsupported="no", id="0123"), "fail", "stale"),
    ],
)
def test_what_an_output_file_holds_is_checked(check, make_outputs, change, status, reason):
    answer("inputs/second.safetensors", make_outputs() / "second.safetensors", change)
    assert_only_second(check("outputs"), status, reason)


def test_a_right_output_does_not_hide_a_wrong_one_for_the_same_case(check, make_outputs):
    again = make_outputs() / "z" / "again.safetensors"
    answer("inputs/second.safetensors", again, lambda tensors, _: tensors["out_q"].fill(1))
    assert_only_second(check("outputs"), "fail", "repeat")


@pytest.mark.parametrize(("made", "advice"), [(True, "with --tables"), (False, "without --tables")])
def test_outputs_from_tables_and_from_positions_are_not_confused(check, make_outputs, made, advice):
    for case in check(make_outputs(tables=made), tables=not made).cases:
        assert case.status == "fail"
        assert advice in case.reason


# Commands


@pytest.fixture
def replay(make_outputs):
    """A command that copies the outputs made beforehand, but runs `action` for the second case."""

    def replay(action=":", arguments="", **settings):
        make_outputs(**settings)
        Path("my port.sh").write_text(f"""
            for name in first second third; do
                cmp -s "$1" inputs/$name.safetensors && break
            done
            cp outputs/$name.safetensors "$2"
            if [ $name = second ]; then {action}; fi
        """)
        return f"cmd:sh 'my port.sh' {arguments}"

    return replay


@pytest.mark.parametrize("tables", [False, True])
def test_a_command_gets_the_file_that_export_writes(check, replay, tables):
    assert check(replay(tables=tables), tables=tables).counts == {"pass": 3}


def test_placeholders_put_the_paths_anywhere(check, replay):
    replay()
    command = """cmd:env OUT={output} IN={input} sh -c 'sh "my port.sh" "$IN" "$OUT"'"""
    assert check(command).passed


@pytest.mark.parametrize(
    ("action", "status", "reason"),
    [
        ("echo out of memory >&2; exit 3", "error", "exited with status 3: out of memory"),
        ("kill -SEGV $$", "error", "killed by signal 11"),
        ("sleep 600", "error", "no answer in 1 s"),
        ("echo theta is fixed; exit 77", "skip", "unsupported: theta is fixed"),
        ('rm "$2"', "fail", "no output"),
        (': > "$2"', "fail", "truncated"),
        ('cp "$1" "$2"', "fail", "no tensor out_q"),
        ('cp outputs/first.safetensors "$2"', "fail", "stale"),
    ],
)
def test_a_command_that_goes_wrong_fails_that_case(check, replay, action, status, reason):
    assert_only_second(
        check(replay(action), timeout=1 if "sleep" in action else 60), status, reason
    )


def test_a_command_goes_through_no_shell(check, replay):
    assert check(replay(arguments="{input} {output} ; touch a $(touch b) > c")).passed
    assert not any(Path(name).exists() for name in "abc")


@pytest.mark.parametrize(
    ("command", "cause"),
    [("cmd:", "not a program"), ("cmd:./absent", "not a program"), ("cmd:sh 'a", "quotation")],
)
def test_a_command_that_cannot_be_run_is_bad_input(check, command, cause):
    with pytest.raises(ropecheck.InputError, match=cause):
        check(command)


# The example


@pytest.mark.integration
def test_the_example_works_as_a_command_and_on_a_directory(cli, check, suite, root):
    example = f"{PYTHON} {shlex.quote(str(root / 'examples/file_port.py'))}"
    as_command = check(f"cmd:{example}", contract="budget")
    cli("export", suite, "--out", "inputs")
    subprocess.run([*shlex.split(example), "inputs", "outputs"], check=True)
    for run in (as_command, check("outputs", contract="budget")):
        assert [case.status for case in run.cases] == ["pass", "pass", "skip"]


@pytest.mark.integration
def test_a_command_is_not_started_for_each_step_of_a_decoding_loop(root):
    example = f"{PYTHON} {shlex.quote(str(root / 'examples/file_port.py'))}"
    Path("port.sh").write_text(f'echo >> starts; exec {example} "$@"')
    settings = {"select": "serving-decode-low", "search": 0, "contract": "rounding"}
    assert ropecheck.check("cmd:sh port.sh", model="qwen3-8b", **settings).counts == {"pass": 1}
    assert len(Path("starts").read_text()) < 15


def test_the_example_declines_a_key_that_it_does_not_know(check, root):
    example = f"cmd:{PYTHON} {shlex.quote(str(root / 'examples/file_port.py'))}"
    cases = "[[case]]\nname = 'a'\nhead_dim = 8\npositions = [5]\nop = 'backward'"
    assert check(example, cases).counts == {"skip": 1}
