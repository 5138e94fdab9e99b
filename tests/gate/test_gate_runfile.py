import json
import os
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import ropecheck
from rope_ports import port
from ropecheck.core.errors import InputError
from ropecheck.results.files import MAX_RUN_BYTES, read_run, run_schema, write_run

HERE = Path(__file__).parent


def gives_nan(q, k, positions, spec):
    return np.full_like(q, np.nan), np.full_like(k, np.inf)


def raises(q, k, positions, spec):
    raise RuntimeError("no \udc80 kernel")


@pytest.mark.parametrize("contract", ["ulp:4", "pair-ulp", "budget"])
@pytest.mark.parametrize("function", [port, gives_nan, raises])
def test_a_real_run_validates_and_comes_back_the_same(project, function, contract):
    baseline = ropecheck.check(port, "cases", contract=contract)
    run = ropecheck.check(function, "cases", contract=contract, shard="1/2")
    run = ropecheck.compare_runs(run, baseline)
    write_run(run, "run.json")
    assert read_run("run.json") == run
    jsonschema.validate(json.loads(Path("run.json").read_text()), run_schema())


def test_the_committed_schema_is_what_the_command_prints(cli):
    committed = json.loads((HERE.parents[1] / "docs/reference/run.schema.json").read_text())
    assert json.loads(cli("schema", 0)) == json.loads(" ".join(json.dumps(committed).split())), (
        "run: ropecheck schema > docs/reference/run.schema.json"
    )
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"format_version": 1, "passed": True}, committed)


def test_a_bom_and_crlf_change_nothing(tmp_path, make_run, make_case):
    run, path = make_run(make_case("größe")), tmp_path / "run.json"
    write_run(run, path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert read_run(path) == run


def test_a_name_that_is_not_utf8_can_be_written(tmp_path, make_run, make_case):
    write_run(make_run(make_case(os.fsdecode(b"caf\xe9"))), tmp_path / "run.json")
    assert read_run(tmp_path / "run.json").cases[0].name == "caf?"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:200], "not a whole run file"),
        (lambda data: b"", "not a whole run file"),
        (lambda data: b'{"model_type": "llama"}', "not a run file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (lambda data: b"[1]", "not a run file"),
        (lambda data: b'{"format_version": 2}', "run format 2.*upgrade"),
        (lambda data: data.decode().encode("utf-16"), "save it as UTF-8"),
        (lambda data: b'{"x":' + b"[" * 10_000_000, "nested too deeply"),
        (lambda data: data.replace(b'"limit":4', b'"limit":-4'), "a limit must be"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(tmp_path, make_run, make_case, damage, cause):
    path = tmp_path / "run.json"
    write_run(make_run(make_case()), path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=rf"run\.json: .*{cause}"):
        read_run(path)


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "big.json").open("wb") as file:
        file.truncate(MAX_RUN_BYTES + 1)
    with pytest.raises(InputError, match="past the limit"):
        read_run(tmp_path / "big.json")


@pytest.mark.parametrize(
    "fields",
    [
        {"status": "fail"},
        {"status": "skip"},
        {"score": 5},
        {"score": None},
        {"max_ulp": 5},
        {"over": 1},
        {"verdict": "fault"},
        {"unchecked": -1},
        {"histogram": (1, 2)},
        {"status": "xfail", "known_failure": None},
        {"status": "xfail", "max_ulp": 10**400},
    ],
)
def test_a_pass_that_its_cases_contradict_is_refused(tmp_path, make_run, make_case, fields):
    write_run(make_run(make_case(**fields), passed=True), tmp_path / "run.json")
    with pytest.raises(InputError, match="contradicts itself"):
        read_run(tmp_path / "run.json")


@pytest.mark.parametrize("edits", [1, 2])
def test_a_failed_gate_cannot_be_edited_into_a_pass(tmp_path, make_run, make_case, edits):
    path = tmp_path / "run.json"
    write_run(ropecheck.compare_runs(make_run(make_case(score=1)), make_run(make_case())), path)
    path.write_text(path.read_text().replace('"passed":false', '"passed":true', edits))
    with pytest.raises(InputError, match="contradicts itself"):
        read_run(path)


def test_an_interrupted_write_leaves_the_old_file(tmp_path, make_run, make_case, monkeypatch):
    def interrupt(path, content):
        with path.open("wb") as file:
            file.write(content[:10])
        raise KeyboardInterrupt

    (tmp_path / "run.json").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_run(make_run(make_case()), tmp_path / "run.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
