import json
import subprocess
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path

import msgspec
import numpy as np
import pytest

import rope_ports
import ropecheck
from rope_ports import production
from ropecheck.run.builder import RunBuilder


def wrong_at(position, pair):
    def port(q, k, positions, spec):
        q, k = rope_ports.port(q, k, positions, spec)
        k[positions == position, 0, pair] += 0.5
        return q, k

    return port


@pytest.mark.parametrize(
    ("model", "stop", "lengths"),
    [
        ("llama-2-7b", None, {None: 4096}),
        ("qwen3-vl-30b", 5001, {None: 5001}),
        ("phi-3-mini-128k", 9000, {4096: 4096, 9000: 9000}),
    ],
)
def test_every_pair_meets_every_position(model, stop, lengths):
    seen = defaultdict(list)

    def port(q, k, positions, spec):
        if spec.depends_on_length:
            assert positions.max() == spec.seq_len - 1
        seen[spec.seq_len if spec.depends_on_length else None].append(np.atleast_2d(positions))
        return rope_ports.port(q, k, positions, spec)

    assert ropecheck.sweep_model(model, port, max_position=stop).passed
    assert seen.keys() == lengths.keys()
    for length, calls in seen.items():
        for axis in np.hstack(calls):
            assert np.unique(axis).tolist() == list(range(lengths[length]))


@pytest.mark.parametrize("contract", ["ulp:4", "pair-ulp", "budget"])
@pytest.mark.parametrize("position", [0, 12345, 19999])
def test_one_wrong_element_is_found_and_saved(tmp_path, contract, position):
    port, saved = wrong_at(position, 63), tmp_path / "worst.safetensors"
    run = ropecheck.sweep_model(
        "llama-3.1-8b", port, max_position=20000, save=saved, contract=contract, diagnose=False
    )
    (failed,) = [segment for segment in run.cases if segment.failed]
    assert (failed.verdict, failed.over, failed.first_failing_position) == ("fault", 1, position)
    worst = failed.worst[0]
    assert (worst.tensor, worst.position, worst.pair) == ("k", position, 63)
    rows = zip(failed.error_map.positions, failed.error_map.by_position, strict=True)
    ((low, high),) = [row for row, score in rows if score > run.contract.limit]
    assert low <= position <= high
    assert ropecheck.check(port, saved, contract=contract, diagnose=False).exit_status == 1
    assert ropecheck.check("numpy", saved, contract=contract).passed


@pytest.mark.parametrize("raises_from", [np.inf, 8192])
def test_a_call_that_is_slow_to_judge_still_comes_first(monkeypatch, raises_from):
    judge, second_is_judged = RunBuilder.judge, threading.Event()

    def slow_on_the_first(builder, observation, *arguments, **named):
        if observation.positions[0] == 0:
            assert second_is_judged.wait(60)
            time.sleep(0.1)
        found = judge(builder, observation, *arguments, **named)
        second_is_judged.set()
        return found

    def port(q, k, positions, spec):
        assert positions.max() < raises_from
        q, k = rope_ports.port(q, k, positions, spec)
        k[np.isin(positions, (77, 4096 + 77)), 0, 63] += 0.5
        return q, k

    monkeypatch.setattr(RunBuilder, "judge", slow_on_the_first)
    run = ropecheck.sweep_model(
        "llama-3.1-8b", port, max_position=2**19, shard="1/32", diagnose=False
    )
    (segment,) = run.cases
    assert (segment.first_failing_position, segment.first_fault_position) == (77, 77)


def test_the_first_position_at_which_a_port_raises_is_found():
    def port(q, k, positions, spec):
        np.zeros(8192 + 77)[positions]
        return rope_ports.port(q, k, positions, spec)

    run = ropecheck.sweep_model("llama-3.1-8b", port, max_position=12000, diagnose=False)
    assert min(each.first_failing_position for each in run.cases if each.failed) == 8192 + 77


@pytest.mark.parametrize("port", ["numpy", "rope_ports.variants:exp_log"])
def test_results_do_not_depend_on_jobs(port):
    one, three = (
        ropecheck.sweep_model("phi-3-mini-128k", port, max_position=6000, jobs=jobs)
        for jobs in (1, 3)
    )
    assert msgspec.json.encode(one.cases) == msgspec.json.encode(three.cases)


def test_shards_share_out_the_segments():
    def ids(shard):
        run = ropecheck.sweep_model("llama-2-7b", shard=shard, in_process=True)
        return [segment.id for segment in run.cases]

    assert sorted(ids("1/2") + ids("2/2")) == sorted(ids(None))


def test_the_command(cli):
    Path("short.py").write_text(
        "import rope_ports\n"
        "def port(q, k, positions, spec):\n"
        "    return rope_ports.port(q, k, positions % 8192, spec)\n"
    )
    words = ("sweep", "--model", "llama-3.1-8b", "--port", "short.py:port", "--max-position")
    assert "PASS" in cli(*words, 8192)
    assert not list(Path().glob("*.safetensors"))
    assert "first failing position is 8192" in cli(*words, 9000, "--json", "run.json", status=1)
    assert json.loads(Path("run.json").read_text())["command"] == "sweep"
    (saved,) = Path().glob("*.safetensors")
    assert 8192 in ropecheck.read_case(saved).positions


def test_bad_usage(refused):
    assert "needs --model" in refused("sweep")
    assert "--max-position must be" in refused("sweep", "--model", "phi-2", "--max-position", 0)


@pytest.mark.parametrize("kernel", [production.exp_log, production.ggml_cpu, production.ggml_cuda])
def test_the_first_position_that_rounding_cannot_explain_is_exact(kernel):
    def port(q, k, positions, spec):
        return kernel(q, k, np.minimum(positions, 5000), spec)

    run = ropecheck.sweep_model("llama-3.1-8b", port, max_position=9000, diagnose=False)
    assert run.cases[0].first_failing_position < 10
    assert [each.first_fault_position for each in run.cases] == [None, 5001, 8192]


def test_a_sweep_that_cannot_save_its_case_still_gives_its_verdict(cli):
    Path("file").touch()
    flags = ("--model", "phi-2", "--port", "rope_ports.faulty:off_by_one", "--no-diagnose")
    printed = cli("sweep", *flags, "--save", ".", "--json", "saved.json", status=1)
    assert "saved as a case" in printed
    run = ropecheck.sweep_model("phi-2", flags[3], save="file/case.safetensors", diagnose=False)
    assert run.exit_status == 1
    assert "could not be saved" in run.notes[-1]


def test_a_sweep_says_where_a_port_begins_to_decline():
    def port(q, k, positions, spec):
        if positions.max() >= 4096:
            raise ropecheck.Unsupported("too far")
        return rope_ports.port(q, k, positions, spec)

    run = ropecheck.sweep_model("llama-3.1-8b", port, max_position=9000)
    assert run.exit_status == 2
    assert [each.first_unchecked_position for each in run.cases] == [None, 4096, 8192]


def test_a_hung_port_does_not_keep_a_sweep_with_two_jobs_from_stopping(tmp_path):
    (tmp_path / "hung.py").write_text(
        "import pathlib, time\ndef port(q, k, positions, spec):\n"
        "    pathlib.Path('called').touch()\n    time.sleep(600)\n"
    )
    flags = ["--model", "llama-3.1-8b", "--port", "hung.py", "-j", "2", "--timeout", "600"]
    with subprocess.Popen(
        [sys.executable, "-m", "ropecheck", "sweep", *flags], cwd=tmp_path
    ) as sweep:
        try:
            while not (tmp_path / "called").exists() and sweep.poll() is None:
                time.sleep(0.02)
            sweep.terminate()
            assert sweep.wait(60) == 130
        finally:
            sweep.kill()
