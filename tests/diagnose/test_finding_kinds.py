"""The table of findings."""

import re
import subprocess
import sys
from pathlib import Path

import ropecheck
from ropecheck.diagnose.findings import families, kind_of, kinds
from ropecheck.results import Finding


def test_no_two_kinds_share_an_id():
    assert sum(map(len, families().values())) == len(kinds())


def test_every_id_that_the_source_spells_out_has_a_kind():
    paths = Path(ropecheck.__file__).parent.rglob("*.py")
    source = "".join(path.read_text(encoding="utf-8") for path in paths)
    assert set(re.findall(r'\bFinding\(\s*id="([^"]+)"', source)) <= set(kinds())


def test_a_finding_takes_its_fix_and_properties_from_its_kind():
    kind = kinds()["output-order"]
    finding = kind.finding("stores its results elsewhere")
    assert (finding.fix, finding.convention, finding.stage) == (kind.fix, True, "wiring")
    assert kind_of(finding) is kind


def test_an_id_from_a_newer_release_can_still_be_ranked():
    assert kind_of(Finding(id="from-the-future", message="is wrong")).names_cause


def test_the_kinds_load_without_the_search():
    code = (
        "import sys; from ropecheck.diagnose.findings import kinds; kinds(); "
        "print([name for name in sys.modules if name.startswith('ropecheck.diagnose.') "
        "and not name.startswith('ropecheck.diagnose.findings')])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[]"
