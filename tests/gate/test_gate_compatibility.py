"""Files that users have committed must keep working. Never write those in stored/ again: when a
format's version rises, add a file beside them."""

import json
from pathlib import Path

import jsonschema
import msgspec
import pytest

from rope_ports import port
from ropecheck import RopeSpec, check, read_case, write_run
from ropecheck.cases import casefile
from ropecheck.core.scalings import Yarn
from ropecheck.diagnose.result import Diagnosis
from ropecheck.results import FORMAT_VERSION, Report
from ropecheck.results.files import read_matrix, read_run, report_as_json, run_schema
from ropecheck.results.gate.api import compare_runs, merge_runs

STORED = Path(__file__).parent / "stored"
CASE, RUN = STORED / "case-format-1.safetensors", STORED / "run-format-1.json"
OUTPUTS = STORED / "outputs-format-1"
ID = "cfe7f47e33e1ee61"


@pytest.mark.parametrize(
    ("name", "latest"),
    [
        ("case-format-{}.safetensors", casefile.FORMAT_VERSION),
        ("run-format-{}.json", FORMAT_VERSION),
    ],
)
def test_each_format_version_has_a_stored_file(name, latest):
    assert all((STORED / name.format(version)).is_file() for version in range(1, latest + 1))


def test_a_case_of_format_1_keeps_its_id_and_its_meaning():
    case = read_case(CASE)
    assert case.id == ID
    assert case.spec == RopeSpec(
        head_dim=12,
        rotary_dim=8,
        rotary_offset=4,
        pairing="interleaved",
        theta=5e4,
        scaling=Yarn(factor=40, original_max_position=4096),
    )
    assert case.positions.tolist() == [0, 1, 2, 4096, 163839]
    assert case.q[3, 0, 5] == float.fromhex("0x1.d8a5aap-1")
    assert case.stored.q[3, 0, 5] == float.fromhex("0x1.bc01dcp+0")


def test_a_run_of_format_1_reads_and_validates():
    run = read_run(RUN)
    (case,) = run.cases
    assert (case.id, case.status, case.verdict, case.over) == (ID, "fail", "fault", 120)
    assert case.error_map.grid()[3] == [2.0**23, 2.0**23, 2.0**31, 2.0**31]
    assert [change.kind for change in run.comparison.changes] == ["newly-failing"]
    jsonschema.validate(json.loads(RUN.read_text(encoding="utf-8")), run_schema())


def test_a_run_of_format_1_gives_every_report(cli):
    cli(["report", str(RUN), "--junit", "a.xml", "--markdown", "a.md", "--html", "a.html"], 1)
    for report in ("a.xml", "a.md", "a.html"):
        assert "max 2,140,880,509 ULP" in Path(report).read_text(encoding="utf-8")


def test_the_stored_case_is_gated_on_the_stored_run(cli):
    text = cli(["run", str(CASE), "--port", "numpy", "--baseline", str(RUN)], 0)
    assert "1 better, 0 unchanged" in text
    assert "1 passed; max 0 ULP" in text


@pytest.mark.parametrize(
    ("name", "cause"),
    [("sweep-with-gap", "--max-position 8192"), ("never-measured", "nothing was checked")],
)
def test_a_run_that_wrongly_passed_in_revision_1_opens_and_is_corrected(cli, name, cause):
    path = STORED / f"revision-1-{name}.json"
    stored = json.loads(path.read_text(encoding="utf-8"))
    assert stored["passed"]
    assert cause in cli(["report", str(path), "--json", "again.json"], 2)
    again = json.loads(Path("again.json").read_text(encoding="utf-8"))
    assert [case["name"] for case in again["cases"]] == [case["name"] for case in stored["cases"]]
    assert read_run("again.json") == read_run(path)


def test_shards_of_revision_1_merge_in_their_order():
    merged = merge_runs(STORED.glob("revision-1-shard-*.json"))
    assert [case.name for case in merged.cases] == ["x@1", "x@2", "a", "b", "c"]
    assert merged.passed


@pytest.mark.parametrize("contract", ["budget", "ulp"])
def test_a_baseline_of_revision_1_finds_the_same_port_no_worse(contract):
    """Its cases have elements that the budget cannot check."""
    run = check(port, select="subnormal", contract=contract)
    comparison = compare_runs(run, STORED / f"revision-1-{contract}.json").comparison
    assert {change.kind for change in comparison.changes} <= {"new"}
    assert comparison.unchanged == 3


def test_outputs_of_format_1_are_no_worse_than_their_budget_baseline(cli):
    """They round differently from the reference, and answer none of the cases added since."""
    line = ["run", "-k", "half", "--port", str(OUTPUTS), "--contract", "budget"]
    cli([*line, "--baseline", str(STORED / "outputs-format-1.json"), "--json", "run.json"], 0)
    run = read_run("run.json")
    assert run.max_ulp > 4
    assert run.comparison.unchanged == 4
    assert {(change.kind, change.after.status) for change in run.comparison.changes} == {
        ("new", "skip")
    }


def test_a_diagnosis_of_format_1_keeps_every_field():
    stored = json.loads((STORED / "diagnosis-format-1.json").read_text(encoding="utf-8"))
    diagnosis = msgspec.convert(stored, Diagnosis)
    assert [finding.id for finding in diagnosis.findings] == ["position-offset"]
    assert holds_all_of(json.loads(msgspec.json.encode(diagnosis)), stored)


@pytest.mark.parametrize("name", ["run-format-1", "outputs-format-1"])
def test_a_run_of_format_1_keeps_every_field(name):
    path = STORED / f"{name}.json"
    assert holds_all_of(
        json.loads(report_as_json(Report.of(read_run(path)))), json.loads(path.read_bytes())
    )


@pytest.mark.parametrize(
    ("name", "outcome"), [("declined", "INCOMPLETE"), ("skipped", "PASS"), ("fault-passed", "FAIL")]
)
def test_a_run_of_revision_2_opens_whole_and_gets_today_s_outcome(tmp_path, name, outcome):
    path = STORED / f"revision-2-{name}.json"
    stored, run = json.loads(path.read_bytes()), read_run(path)
    assert (stored["passed"], run.outcome) == (True, outcome)
    write_run(run, tmp_path / "again.json")
    assert read_run(tmp_path / "again.json") == run
    for fields in (stored, *stored["cases"]):
        for rejudged in ("passed", "complete", "status"):
            fields.pop(rejudged, None)
    assert holds_all_of(json.loads((tmp_path / "again.json").read_bytes()), stored)


def test_a_matrix_of_format_1_opens_whole(cli):
    path = STORED / "matrix-format-1.json"
    stored, matrix = json.loads(path.read_bytes()), read_matrix(path)
    statuses = [cell["status"] for cell in stored["cells"]]
    assert [cell.status for cell in matrix.cells] == statuses
    assert set(statuses) == {"pass", "xfail", "skip", "error"}
    for cell, old in zip(matrix.cells, stored["cells"], strict=True):
        assert (cell.verdict, cell.rerun) == (old["verdict"], old["rerun"])
        assert cell.known_failure == old["known_failure"]
        assert [finding.id for finding in cell.findings] == [each["id"] for each in old["findings"]]
        assert old["run"] is not None or cell.reason == old["reason"]
    cli(["matrix", "--merge", str(path), "--json", "again.json", "--html", "page.html"], 2)
    assert read_matrix("again.json") == matrix


def test_shards_of_a_matrix_of_format_1_merge_into_a_baseline(cli):
    config = {"model_type": "llama", "head_dim": 16, "hidden_size": 64, "rope_theta": 500}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
    Path("plain.json").write_text(json.dumps(config | heads))
    shards = map(str, STORED.glob("matrix-format-1-shard-*.json"))
    cli(["matrix", "--merge", *shards, "--json", "base.json"], 0)
    line = "matrix --model plain.json --dtype float32 float16 -k first-8 --in-process"
    cli(f"{line} --baseline base.json --json now.json", 0)
    assert [cell.run.comparison.unchanged for cell in read_matrix("now.json").cells] == [1, 1]
    stored = str(STORED / "matrix-format-1.json")
    cli(
        [
            "run",
            "--model",
            "plain.json",
            "-k",
            "first-8",
            "--port",
            "numpy",
            "--contract",
            "rounding",
            "--baseline",
            stored,
        ],
        0,
    )


def holds_all_of(new, old):
    """Objects may have gained keys, and nothing else may differ."""
    if isinstance(old, dict):
        return all(key in new and holds_all_of(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds_all_of, new, old))
    return new == old
