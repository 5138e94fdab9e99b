"""Ports in a worker process: loading them, surviving them, and leaving nothing behind."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import ropecheck


def on_second_case(action):
    return f"""
        def port(q, k, positions, spec):
            if spec.theta == 20000:
                {action}
            return right(q, k, positions, spec)
    """


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        ("raise KeyError('rope_theta')", "raised KeyError: 'rope_theta' (at kernel.py:8)"),
        ("raise ropecheck.InputError('odd')", "raised InputError: odd"),
        ("raise type('Panic', (BaseException,), {})('oh')", "Panic: oh"),
        ("os.kill(os.getpid(), 11)", "killed by signal 11"),
        ("np.lib.stride_tricks.as_strided(q, [2], [1 << 46]).sum()", ") at kernel.py:8"),
        ("print('bad index', file=sys.stderr); os.abort()", ") at kernel.py:8: bad index"),
        ("sys.exit('giving up')", "called exit('giving up')"),
        ("os.abort() if os.fork() else time.sleep(600)", "signal 6"),
        ("sys.exit(0)", "called exit(0)"),
        ("os._exit(0)", "exited with status 0"),
        ("print('no device'); os._exit(3)", "exited with status 3: no device"),
    ],
)
def test_a_port_that_dies_fails_that_case_and_the_run_goes_on(check, port_file, action, reason):
    run = check(port_file(on_second_case(action)))
    assert [case.status for case in run.cases] == ["pass", "error", "pass"]
    assert reason in run.cases[1].reason
    assert run.exit_status == 1


@pytest.mark.integration
def test_a_hang_fails_that_case_and_the_run_goes_on(cli, suite, port_file):
    port = port_file(on_second_case("print('waiting for the device'); time.sleep(600)"))
    result = cli("run", suite, "--port", port, "--timeout", 2, "--json", "r", "--no-diagnose")
    cases = json.loads(Path("r").read_text())["cases"]
    assert result.returncode == 1
    assert [case["status"] for case in cases] == ["pass", "error", "pass"]
    assert (
        "no answer in 2 s (--timeout) at kernel.py:8: waiting for the device" in cases[1]["reason"]
    )


@pytest.mark.integration
def test_a_slow_import_does_not_count_against_the_timeout(check, port_file):
    assert check(port_file("time.sleep(1.2); port = right"), timeout=1).passed


@pytest.mark.parametrize("tokens", [1, 5, 4000])
def test_an_element_of_a_new_array_that_is_never_written_is_caught(check, port_file, tokens):
    # The allocation that it gets is the one just freed, which held the right answer.
    port = port_file("""
        def port(q, k, positions, spec):
            new_q, new_k = right(q, k, positions, spec)
            new_q.copy()
            out = np.empty_like(q)
            out.ravel()[:-1] = new_q.ravel()[:-1]
            return out, new_k
    """)
    cases = f"[[case]]\nname = 'a'\nhead_dim = 256\npositions = [{{stop = {tokens}}}]"
    (case,) = check(port, cases).cases
    assert (case.status, case.over) == ("fail", 1)
    assert "never written" in case.reason


def test_a_port_never_sees_the_expected_outputs(check, port_file):
    port = port_file("""
        def port(q, k, positions, spec):
            loaded = [name for name in sys.modules if name.startswith("ropecheck.")]
            assert not {"ropecheck._native", "ropecheck.reference", "ropecheck.oracle"} & {*loaded}
            return right(q, k, positions, spec)
    """)
    assert check(port).passed
    assert check(port, in_process=True).counts == {"error": 3}


# Unsupported


@pytest.mark.integration
def test_skips_are_counted_and_shown(cli, suite, port_file):
    port = port_file(on_second_case("raise ropecheck.Unsupported('theta is fixed')"))
    result = cli("run", suite, "--port", port)
    assert result.returncode == 2
    assert result.stdout.splitlines()[-1].startswith("INCOMPLETE")
    assert "2 passed, 1 skipped" in result.stdout
    assert "theta is fixed" in result.stdout


@pytest.mark.integration
def test_a_run_that_checked_nothing_exits_2(cli, suite, port_file):
    port = port_file("""
        class Mine(ropecheck.Unsupported):
            pass

        def port(q, k, positions, spec):
            raise Mine("not yet")
    """)
    result = cli("run", suite, "--port", port)
    assert result.returncode == 2
    assert "nothing was checked" in result.stdout


# Loading


@pytest.mark.parametrize("name", ["kernel.py", "kernel.py:other", "kernel:other", "kernel:Box.run"])
def test_a_port_is_named_by_file_or_module(check, port_file, name):
    port_file("from neighbour import right as port\nother = port\nclass Box: run = port")
    port_file("", "neighbour.py")
    assert check(name).passed


def test_a_port_may_have_the_name_of_a_module_that_the_worker_has_loaded(check, port_file):
    assert check(port_file("port = right", "select.py")).passed


@pytest.mark.parametrize(
    ("source", "name", "cause"),
    [
        ("", "absent.py", "no such file"),
        ("", "absent:port", "No module named 'absent'"),
        ("", "kernel.py:rope", "has no function 'rope'"),
        ("port = 3", "kernel.py", "not a function"),
        ("def port(:", "kernel.py", "SyntaxError"),
        ("import triton_absent", "kernel.py", "No module named 'triton_absent' (at kernel.py:5)"),
        ("sys.exit(0)", "kernel.py", "SystemExit"),
        ("os.abort()", "kernel.py", "killed by signal 6"),
        ("@ropecheck.port\ndef port(): ...", "kernel.py", "TypeError"),
        ("", "kernel", "expected module:function"),
    ],
)
def test_a_port_that_cannot_be_loaded_is_bad_input(check, port_file, source, name, cause):
    port_file(source)
    with pytest.raises(ropecheck.InputError, match=f"^port {name}: ") as raised:
        check(name)
    assert cause in str(raised.value)


@pytest.mark.integration
def test_the_command_says_so_in_one_line_and_exits_2(cli, suite, port_file):
    result = cli("run", suite, "--port", port_file("raise RuntimeError('two\\nlines')"))
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert "RuntimeError: two" in line


def test_an_adapter_whose_engine_is_missing_names_the_extra(check, port_file):
    port_file("raise ModuleNotFoundError(\"No module named 'onnx'\", name='onnx')", "onnx.py")
    with pytest.raises(ropecheck.InputError, match=r"pip install 'ropecheck\[onnxruntime\]'"):
        check("onnxruntime")


def test_numpy_arrays_cannot_be_on_a_device(check):
    with pytest.raises(ropecheck.InputError, match="add --framework"):
        check("numpy", device="cuda")


@pytest.mark.integration
def test_what_a_port_prints_goes_to_stderr_and_disturbs_nothing(cli, suite, port_file):
    port = port_file("""
        print("loading")

        def port(q, k, positions, spec):
            os.write(1, b"[bold]turning \\xff\\n" + b"x" * 200_000 * (spec.theta == 20000))
            assert sys.stdin.read() == ""
            return right(q, k, positions, spec)
    """)
    result = cli("run", suite, "--port", port)
    assert result.returncode == 0
    assert "loading\n[bold]turning" in result.stderr
    assert "turning" not in result.stdout


# Nothing is left behind

# The worker and its helper share a lock, which is free again only when both have ended.
WITH_A_HELPER = """
    import fcntl, signal, subprocess

    def port(q, k, positions, spec):
        lock = os.open("lock", os.O_CREAT | os.O_RDWR)
        fcntl.flock(lock, fcntl.LOCK_SH)
        subprocess.Popen(["sleep", "600"], pass_fds=[lock])
        with open("groups", "a") as file:
            print(os.getpgid(0), file=file)
        {action}
        return right(q, k, positions, spec)
"""


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def started_groups():
    return set(Path("groups").read_text().split()) if Path("groups").exists() else set()


def all_have_ended():
    with Path("lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def open_files():
    return len(list(Path("/dev/fd").iterdir()))


@pytest.mark.parametrize("action", ["pass", "os.abort()", "time.sleep(600)"])
@pytest.mark.integration
def test_a_run_leaves_no_process_and_no_open_file(check, port_file, action):
    before = open_files()
    check(port_file(WITH_A_HELPER.format(action=action)), select="first", timeout=1)
    assert eventually(all_have_ended)
    assert open_files() <= before


@pytest.mark.parametrize(
    ("stop", "action"),
    [
        (signal.SIGTERM, "time.sleep(600)"),
        # SIGIO, by which Linux can end a child when a pipe closes, is ignored as macOS does.
        (signal.SIGKILL, "signal.signal(signal.SIGIO, signal.SIG_IGN); time.sleep(600)"),
        # This never lets another thread run.
        (signal.SIGKILL, "sum(range(10**11))"),
    ],
)
@pytest.mark.integration
def test_a_hanging_port_ends_with_ropecheck(suite, port_file, stop, action):
    port = port_file(WITH_A_HELPER.format(action=action))
    assert_all_end_on(stop, ["run", suite, "--port", port], workers=1)


@pytest.mark.integration
def test_a_sweep_with_two_hanging_workers_obeys_sigterm(port_file):
    port = port_file(WITH_A_HELPER.format(action="time.sleep(600)"))
    arguments = ["sweep", "--model", "qwen3-8b", "--port", port, "-j", "2"]
    assert_all_end_on(signal.SIGTERM, arguments, workers=2)


@pytest.mark.integration
def test_a_port_in_a_supervised_process_obeys_sigterm(suite, port_file):
    port = port_file("def port(*given): open('started', 'w'); time.sleep(600)")
    command = [sys.executable, "-m", "ropecheck", "run", suite, "--port", port, "--in-process"]
    with subprocess.Popen(command) as run:
        assert eventually(Path("started").exists)
        run.terminate()
        assert run.wait(30) == 130


def assert_all_end_on(stop, arguments, workers):
    with subprocess.Popen([sys.executable, "-m", "ropecheck", *arguments]) as run:
        try:
            assert eventually(lambda: len(started_groups()) == workers)
            assert not all_have_ended()
            run.send_signal(stop)
            run.wait(30)
            assert eventually(all_have_ended)
        finally:
            run.kill()
            for group in () if all_have_ended() else started_groups():
                os.killpg(int(group), signal.SIGKILL)
