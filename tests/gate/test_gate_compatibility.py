"""Files that users have committed must keep working. Never write those in stored/ again: when a
format's version rises, add a file beside them."""

import json
from pathlib import Path

import jsonschema
import pytest

from ropecheck import RopeSpec, read_case
from ropecheck.cases import casefile
from ropecheck.gate.runfile import read_run, run_schema
from ropecheck.results import FORMAT_VERSION
from ropecheck.scaling import Yarn

STORED = Path(__file__).parent / "stored"
CASE, RUN = STORED / "case-format-1.safetensors", STORED / "run-format-1.json"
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
