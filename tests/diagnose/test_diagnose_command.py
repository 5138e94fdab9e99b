import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from rope_ports.faulty import FAULTS, build
from ropecheck import check, diagnose_port, load_model, read_case
from ropecheck.cases.for_model import model_recipes
from ropecheck.cli import commands
from ropecheck.core.tensorfile import write_tensors


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("COLUMNS", "80")

    def invoke(line, status):
        result = CliRunner().invoke(commands, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke


def test_the_command_shows_the_measurement_and_writes_the_findings(cli):
    port = "--port rope_ports.faulty:yarn_scaled_base --in-process --max-tokens 128"
    output = cli(f"diagnose --model deepseek-v3 {port} --json d.json", 1)
    assert "Pairs 11 to 31 turn up to 2.8 times too fast." in output
    assert max(map(len, output.splitlines()[:-1])) <= 80
    assert "Attention scores move by" in output
    document = json.loads(Path("d.json").read_text())
    assert document["verdict"] == "fault"
    assert [finding["id"] for finding in document["findings"]] == ["yarn-formula"]
    (measurement,) = document["measurements"]
    assert measurement["expected"]["frequencies"][23] == pytest.approx(3.3338036e-05)
    assert measurement["recovered"]["frequencies"][23] == pytest.approx(9.4084782e-05)


@pytest.mark.integration
def test_the_exit_status_follows_the_contract(cli):
    assert cli("diagnose --model phi-2 -k edges", 0).splitlines()[-1].startswith("PASS")
    rounds = "diagnose --model phi-2 -k edges --port rope_ports.variants:exp_log"
    assert "no fault" in cli(rounds, 1).splitlines()[-1]
    assert cli(f"{rounds} --contract budget", 0).splitlines()[-1].startswith("PASS")


def test_a_diagnosis_that_checked_nothing_is_an_error(cli):
    Path("p.py").write_text("import ropecheck\ndef port(*_): raise ropecheck.Unsupported('no')\n")
    assert "nothing was checked" in cli(
        "diagnose --model phi-2 --port p.py --in-process -k edges", 2
    )


@pytest.mark.integration
def test_a_failing_run_prints_the_top_finding_and_keeps_it(cli):
    output = cli("run --model qwen3-8b --port rope_ports.faulty:theta_default --json r.json", 1)
    assert "The port uses theta 10000; the model has 1000000." in output
    cases = json.loads(Path("r.json").read_text())["cases"]
    assert {case["findings"][0]["id"] for case in cases} == {"theta-default"}


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "model", "tokens", "position"),
    [
        ("pairing_swapped", "qwen3-8b", 1, 1),
        ("table_wrapped", "qwen3-8b", 1, 4096),
        ("large_calls", "qwen3-8b", 257, None),
        ("very_large_calls", "gpt-oss-20b", 65_536, None),
        ("races", "qwen3-8b", None, None),
        ("longrope_early", "phi-3-mini-128k", 2, None),
        ("dynamic_sticks", "internvl3-2b", None, None),
        ("cache_omits_theta", "qwen3-8b", 1, None),
    ],
)
def test_the_saved_case_is_small_and_shows_the_same_fault(tmp_path, name, model, tokens, position):
    port = f"rope_ports.faulty:{name}"
    saved = diagnose_port(port, model=model, save=tmp_path / "saved").saved
    case = read_case(saved[-1])
    assert Path(saved[-1]).stat().st_size < 3_000_000
    assert case.tokens <= (tokens or case.tokens)
    assert position in (None, case.positions.flat[0])
    run = check(port, tmp_path / "saved")
    assert {finding.id for each in run.cases for finding in each.findings} == {FAULTS[name].finding}
    assert check("numpy", tmp_path / "saved").passed


@pytest.mark.integration
def test_the_saved_case_of_a_race_does_not_pass_by_luck(tmp_path):
    port = "rope_ports.faulty:races"
    case = read_case(diagnose_port(port, model="qwen3-8b", save=tmp_path).saved[-1])
    # The port loses each store to q with a chance of 5%.
    assert 0.95 ** (case.q != 0).sum() < 1e-3
    assert case.tokens < 64


@pytest.mark.integration
@pytest.mark.parametrize(
    "name",
    [
        *("pairing_swapped", "theta_default", "theta_off", "scaling_dropped", "yarn_scaled_base"),
        *("off_by_one", "token_index", "k_unrotated", "m_missing", "table_clamped"),
        *("tables_narrow", "overwrites_x0", "positions_narrow"),
    ],
)
def test_recorded_outputs_are_diagnosed_without_a_probe(tmp_path, found, name):
    port = build(**{name: {}})
    for recipe in model_recipes(load_model("gpt-oss-20b")):
        case = recipe.build()
        out_q, out_k = port(case.q, case.k, case.positions, case.spec)
        outputs = {"out_q": out_q, "out_k": out_k}
        write_tensors(tmp_path / f"{case.name}.safetensors", outputs, "ropecheck", {"id": case.id})
    assert list(found(str(tmp_path), "gpt-oss-20b", max_tokens=None)) == [FAULTS[name].finding]
