"""What each cell says, and how a port's worker is reused."""

import shlex
from pathlib import Path

import pytest

import rope_ports
import ropecheck
from ropecheck import InputError, KnownCell, Unsupported
from ropecheck.models import preset_names
from ropecheck.run.matrix.driver import check_matrix
from ropecheck.run.matrix.models import expand_models


def loses_theta(q, k, positions, spec):
    return rope_ports.port(q, k, positions, spec.replace(theta=10_000))


def declines(q, k, positions, spec):
    raise Unsupported("no such kernel")


def raises(q, k, positions, spec):
    raise ValueError


def counting(calls, **traits):
    @ropecheck.port(**traits)
    def port(q, k, positions, spec):
        calls.append(len(q))
        return rope_ports.port(q, k, positions, spec)

    return port


def statuses(matrix):
    return [cell.status for cell in matrix.cells]


def test_a_cell_has_a_verdict_and_its_finding(model):
    plain, long = model("plain"), model("long", rope_theta=500_000)
    matrix = check_matrix([plain, long], {"right": rope_ports.port, "wrong": loses_theta})
    assert statuses(matrix) == ["pass", "pass", "pass", "fail"]
    assert (matrix.passed, matrix.exit_status) == (False, 1)
    cell = matrix.cell(long, "wrong")
    assert (cell.verdict, [finding.id for finding in cell.findings]) == ("fault", ["theta-default"])
    assert (str(cell.run.contract), cell.run.model) == ("rounding", long)


def test_a_cell_that_checks_nothing_says_why_and_stops_no_other(model):
    Path("broken.json").write_text("{")
    models = [model("gpt2", model_type="gpt2", rope_theta=None), "broken.json", model("plain")]
    ports = {"absent": "absent.py", "declines": declines, "right": rope_ports.port}
    matrix = check_matrix(models, ports)
    assert statuses(matrix) == [*["skip"] * 3, *["error"] * 3, "error", "skip", "pass"]
    assert all(cell.verdict is None and cell.reason for cell in matrix.cells[:-1])
    assert "absent.py" in matrix.cell("plain.json", "absent").reason
    assert "no such kernel" in matrix.cell("plain.json", "declines").reason
    assert matrix.exit_status == 2


def test_a_matrix_that_checks_nothing_does_not_pass(model):
    assert check_matrix(model("plain"), declines).exit_status == 2


@pytest.mark.parametrize(("complete", "status"), [(False, 0), (True, 2)])
def test_a_column_that_was_not_checked_is_incomplete(model, complete, status):
    matrix = check_matrix(model("plain"), [rope_ports.port, declines], complete=complete)
    assert matrix.exit_status == status


def test_a_model_that_lacks_the_part_is_skipped():
    matrix = check_matrix(["phi-2", "glm-5"], rope_ports.port, part="indexer", max_tokens=1)
    assert statuses(matrix) == ["skip", "pass"]


def test_each_type_has_its_own_cell(model):
    def wrong_in_float16(q, k, positions, spec):
        return rope_ports.port(q, k, positions + (q.dtype.name == "float16"), spec)

    dtypes = ["float32", "float16"]
    matrix = check_matrix(model("plain"), wrong_in_float16, dtypes=dtypes, diagnose=False)
    assert {cell.dtype: cell.status for cell in matrix.cells} == {
        "float32": "pass",
        "float16": "fail",
    }


def test_every_cell_is_checked_in_full(model):
    alone, both = [], []
    ropecheck.check(counting(alone), model=model("one"), contract="rounding")
    check_matrix([model("one"), model("two")], counting(both))
    assert both == alone * 2


@pytest.mark.parametrize("keys", [{"vocab_size": 7}, {"num_attention_heads": 8}])
def test_a_port_that_tells_models_apart_without_saying_so_is_still_caught(model, keys):
    def port(q, k, positions, spec):
        is_wrong = "vocab_size" in spec.to_config() or q.shape[1] == 8
        return rope_ports.port(q, k, positions + is_wrong, spec)

    matrix = check_matrix([model("one"), model("two", **keys)], port, diagnose=False)
    assert statuses(matrix) == ["pass", "fail"]


def test_a_worker_is_kept_and_a_crash_costs_one_cell(model, port_file):
    port = port_file("""
        def port(q, k, positions, spec):
            if spec.theta == 300 and len(q) == 1:
                os.abort()
            log(spec.theta)
            return right(q, k, positions, spec)
    """)
    models = [model(f"m{theta}", rope_theta=theta) for theta in (100, 200, 300, 400)]
    matrix = check_matrix(models, port, diagnose=False, max_tokens=8)
    assert statuses(matrix) == ["pass", "pass", "fail", "pass"]
    lines = Path("calls.log").read_text().splitlines()
    workers = {theta: pid for pid, theta in map(str.split, lines)}
    assert workers["100.0"] == workers["200.0"] != workers["400.0"]


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_failure_that_needs_an_earlier_model_is_a_failure(model, port_file, command, jobs):
    port = port_file("""
        scalings = {}

        def port(q, k, positions, spec):
            scaling = scalings.setdefault((spec.theta, spec.rotary_dim), spec.scaling)
            return right(q, k, positions, spec.replace(scaling=scaling))
    """)
    scaled = model("scaled", rope_scaling={"rope_type": "linear", "factor": 2})
    matrix = check_matrix([model("plain"), scaled], port, select="first-8", jobs=jobs)
    assert (statuses(matrix), matrix.outcome) == (["pass", "fail"], "FAIL")
    cell = matrix.cells[1]
    assert [finding.id for finding in cell.findings] == ["history"]
    assert command(*shlex.split(cell.rerun)[2:]).exit_code == 1


def test_a_cell_s_own_failure_does_not_hide_one_that_needs_an_earlier_model(model, port_file):
    port = port_file("""
        thetas = []

        def port(q, k, positions, spec):
            if spec.to_config().get("model_type") == "llama" and spec.theta in (100, 500):
                thetas.append(spec.theta)
                spec = spec.replace(theta=thetas[0])
            return right(q, k, positions + (500 in thetas and q.shape[1] == 33), spec)
    """)
    models = [model("one", rope_theta=100), model("two", rope_theta=500)]
    known = [KnownCell("odd-heads", "reported")]
    matrix = check_matrix(models, port, select=["first-8", "odd-heads"], known_cells=known)
    assert [case.status for case in matrix.cells[1].run.cases] == ["fail", "xfail"]


def test_jobs_change_no_result(model):
    models = [model(f"m{theta}", rope_theta=theta) for theta in (100, 200, 300)]
    steps = []
    parallel = check_matrix(models, jobs=2, progress=lambda *step: steps.append(step))
    serial = check_matrix(models, in_process=True)
    assert [cell.run.cases[0].score for cell in parallel.cells] == [
        cell.run.cases[0].score for cell in serial.cells
    ]
    assert steps == [(1, 3), (2, 3), (3, 3)]


@pytest.mark.parametrize(
    ("keys", "status"),
    [
        ({"model": "lo*"}, "xfail"),
        ({"model": "other"}, "fail"),
        ({"dtype": "float16"}, "fail"),
        ({"findings": ("theta-default",)}, "xfail"),
        ({"findings": ("pairing",)}, "fail"),
    ],
)
def test_a_known_failure_excuses_only_what_it_names(model, keys, status):
    known = [KnownCell(reason="reported", **keys)]
    matrix = check_matrix(model("long", rope_theta=500), loses_theta, known_cells=known)
    assert (statuses(matrix), matrix.passed) == ([status], status == "xfail")


@pytest.mark.parametrize("port", ["absent.py", raises])
def test_a_known_failure_never_excuses_a_cell_that_measured_nothing(model, port):
    known = [KnownCell(reason="reported", port="bad", crashes=True)]
    ports = {"right": rope_ports.port, "bad": port}
    options = {"known_cells": known, "complete": False, "select": "first-8", "diagnose": False}
    assert check_matrix(model("plain"), ports, **options).exit_status == 2


def test_a_known_failure_that_matches_no_cell_is_reported(model):
    known = [KnownCell(reason="reported", model=glob) for glob in ("pl*", "gone*")]
    matrix = check_matrix(model("plain"), rope_ports.port, known_cells=known, max_tokens=8)
    assert ["model gone*" in note for note in matrix.notes] == [True]


def test_a_directory_with_only_a_params_json_is_a_model(model):
    model("zoo/a")
    Path("zoo/meta").mkdir()
    Path("zoo/meta/params.json").write_text('{"dim": 64, "n_heads": 4, "rope_theta": 500}')
    assert expand_models(["zoo"]) == ("zoo/a.json", "zoo/meta")
    assert expand_models(["zoo/meta"]) == ("zoo/meta",)


def test_models_come_from_presets_patterns_and_directories(model):
    model("zoo/b"), model("zoo/a"), model("zoo/whole/config")
    Path("zoo/notes.txt").touch()
    assert expand_models(["zoo"]) == ("zoo/a.json", "zoo/b.json", "zoo/whole")
    assert expand_models(["zoo/whole"]) == ("zoo/whole",)
    assert expand_models(["presets", "phi-2"]) == preset_names()
    assert expand_models(["llama-3*"]) == ("llama-3.1-8b", "llama-3.2-1b")


@pytest.mark.parametrize(
    ("models", "keys", "message"),
    [
        ([], {}, "no model is named"),
        (["nothing*"], {}, "matches no preset"),
        (["."], {}, "has no config"),
        (["phi-2"], {"dtypes": "float8"}, "float8"),
        (["phi-2"], {"contract": "tight"}, "tight"),
        (["phi-2"], {"shard": "3/2"}, "expected I/N"),
    ],
)
def test_what_is_wrong_for_every_cell_is_one_error(models, keys, message):
    with pytest.raises(InputError, match=message):
        check_matrix(models, **keys)
