"""What a port must not do to ropecheck, and what ropecheck's machine must not do to a port."""

import errno
import os
import shlex
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import numpy as np
import pytest

import ropecheck
from rope_ports import port as right
from ropecheck.cases.case import Case
from ropecheck.core.float_mode import STANDARD, FloatMode, current_mode, set_mode
from ropecheck.core.profile import ROUNDED
from ropecheck.ports.call.given_tables import call_for
from ropecheck.ports.factory import open_runner
from ropecheck.ports.process.log import Log

FLUSHING, UPWARD = FloatMode(flush=0xFFFFFFFF), FloatMode(rounding=1)
SUBNORMAL = "[[case]]\nname = 'a'\nhead_dim = 16\npositions = [0, 1, 900]\ninputs = 'subnormal'"
NORMAL = "[[case]]\nname = 'a'\nhead_dim = 16\npositions = [{ stop = 40 }]"
BY_MODE = pytest.mark.parametrize(("mode", "cases"), [(FLUSHING, SUBNORMAL), (UPWARD, NORMAL)])


@pytest.fixture(autouse=True)
def _standard_mode_afterwards():
    yield
    set_mode(STANDARD)


# The floating-point mode


@BY_MODE
def test_a_port_that_sets_a_mode_in_a_call_keeps_it_to_itself(check, mode, cases):
    modes = []

    def port(*given):
        if not modes:
            set_mode(mode)
        modes.append(current_mode())
        return right(*given)

    for _ in range(2):
        assert check(port, cases, contract="ulp:0").exit_status == 1
        assert current_mode() == STANDARD
    assert STANDARD not in modes


@BY_MODE
def test_a_mode_that_the_caller_set_beforehand_is_the_ports_alone(check, mode, cases):
    set_mode(mode)
    before = current_mode()
    assert check(right, cases, contract="ulp:0").exit_status == 1
    assert current_mode() == before


def test_a_library_that_sets_a_mode_when_it_is_loaded_keeps_it_to_itself(
    check, build_library, root
):
    Path("start.c").write_text("""
        #include "float_mode.c"
        __attribute__((constructor)) static void start(void) {
            rc_set_float_mode((rc_float_mode){0, ~0u});
        }
    """)
    flags = ("-ffp-contract=off", f"-I{root / 'reference_c'}")
    plain = build_library(root / "examples/c/rope.c", *flags)
    flushing = build_library(root / "examples/c/rope.c", *flags, "start.c")
    for library, status in ((flushing, 1), (plain, 0), (flushing, 1)):
        assert check(library, SUBNORMAL, in_process=True, reference="libm").exit_status == status


# Ending the process


def test_os_exit_in_this_process_fails_the_case_and_not_the_program(check):
    real = os._exit
    run = check(lambda *given: os._exit(0))
    assert {case.reason for case in run.cases} == {"the port called exit(0)"}
    assert os._exit is real


@pytest.mark.integration
@pytest.mark.parametrize("call", ["exit(0)", "_exit(0)"])
def test_c_code_in_this_process_cannot_end_the_command_with_status_0(cli, suite, call):
    includes = "".join(f"#include <{name}.h>\n" for name in ("stdlib", "unistd"))
    Path("rope.c").write_text(f"{includes}void rope(float *x, int pos) {{ {call}; }}")
    done = cli("run", suite, "--port", "rope.c:rope", "--args", "x,pos", "--in-process")
    assert (done.returncode, "FAIL" in done.stderr) == (1, True)


@pytest.mark.integration
@pytest.mark.parametrize(("port", "status"), [("numpy", 0), ("absent.py", 2)])
def test_a_supervised_command_keeps_its_own_status(cli, suite, port, status):
    assert cli("run", suite, "--port", port, "--in-process").returncode == status


# The machine


def run_in_shell(before, arguments, after=""):
    command = shlex.join([sys.executable, "-m", "ropecheck", *map(str, arguments)])
    line = f"{before} exec {command} {after}"
    return subprocess.run(["sh", "-c", line], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("closed", ["<&-", "2>&-"])
@pytest.mark.integration
def test_a_closed_stdin_or_stderr_does_not_blame_the_port(suite, port_file, closed):
    port = port_file("print('loading'); port = right")
    script = f"import ropecheck; exit(ropecheck.check({str(port)!r}, {str(suite)!r}).exit_status)"
    line = f"exec {shlex.join([sys.executable, '-c', script])} {closed}"
    assert subprocess.run(["sh", "-c", line], timeout=120).returncode == 0


@pytest.mark.parametrize("port", ["numpy", "cmd:true"])
@pytest.mark.integration
def test_no_room_for_ropechecks_own_files_is_not_the_ports_fault(port):
    arguments = ["run", "--model", "qwen3-8b", "-k", "first-257", "--port", port]
    result = run_in_shell("ulimit -f 64;", arguments)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert os.strerror(errno.EFBIG) in line


def test_no_memory_for_the_ports_buffers_is_not_its_fault(check, port_file):
    port = port_file("""
        from ropecheck.ports.call import buffers
        buffers.GUARD_BYTES = 1 << 60
        port = right
    """)
    with pytest.raises(ropecheck.InputError, match=r"^out of memory"):
        check(port)


def test_a_port_that_asks_for_far_too_much_memory_has_failed(check):
    run = check(lambda *given: np.empty(1 << 60, np.uint8))
    assert {case.failure for case in run.cases} == {"raised"}


def test_only_the_end_of_a_flood_of_output_is_kept(capsys):
    log = Log()
    for _ in range(200):
        os.write(log.descriptor, b"x" * 60_000 + b"\n")
    os.write(log.descriptor, b"the end")
    assert log.last_lines().endswith("| the end")
    log.close()
    assert len(capsys.readouterr().err) < 100_000


@pytest.mark.integration
def test_what_a_port_prints_takes_no_disk(suite, port_file):
    port = port_file("os.write(1, b'.' * 3_000_000); port = right")
    assert run_in_shell("ulimit -f 1000;", ["run", suite, "--port", port]).returncode == 0


def test_a_port_file_may_use_a_spawned_pool(check, port_file):
    source = """
        import multiprocessing

        def work(arguments):
            return right(*arguments)

        def port(*arguments):
            global pool
            pool = globals().get("pool") or multiprocessing.get_context("spawn").Pool(1)
            return pool.apply(work, [arguments])
    """
    assert check(port_file(source, "my.kernel.py")).counts == {"pass": 3}


@pytest.mark.parametrize("kind", ["python", "command"])
def test_another_thread_can_abort_a_call_that_hangs(port_file, kind):
    port = port_file("def port(*given): time.sleep(600)")
    settings = ropecheck.Settings(port=port if kind == "python" else "cmd:sh -c 'sleep 600'")
    x = np.ones((1, 1, 2), np.float32)
    case = Case("a", ropecheck.RopeSpec(head_dim=2, rotary_dim=2), x, x, np.array([1]))
    runner = open_runner(settings)
    call = call_for(case, runner.traits, ROUNDED)
    threading.Timer(0.2, runner.abort).start()
    try:
        for _ in range(2):
            with pytest.raises(InterruptedError):
                runner.call(call)
    finally:
        runner.close()


# Another interpreter, and other packages' adapters


@pytest.fixture
def bare_python(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    return tmp_path / "env/bin/python"


@pytest.mark.integration
def test_a_port_runs_under_an_interpreter_that_has_no_ropecheck(check, port_file, bare_python):
    import ml_dtypes
    import msgspec

    prefix = bare_python.parents[1]
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    with pytest.raises(ropecheck.InputError, match=r"No module named.* with numpy, msgspec"):
        check("numpy", python=bare_python)
    for module in (np, msgspec, ml_dtypes):
        folder = Path(module.__file__).parent
        for path in (folder, folder.with_suffix(".libs")):
            (packages / path.name).symlink_to(path)
    (packages / "engine.py").write_text("from rope_ports import port")
    port = port_file("""
        import importlib.util
        assert importlib.util.find_spec("pytest") is None
        from engine import port
    """)
    assert check(port, python=bare_python).counts == {"pass": 3}


def test_an_interpreter_that_is_not_there_is_bad_input(check):
    with pytest.raises(ropecheck.InputError, match="not a program that can be run"):
        check("numpy", python="absent/python")


def test_a_package_registers_an_adapter_by_an_entry_point(check, port_file, tmp_path, monkeypatch):
    port_file("rope = right", "their_adapter.py")
    info = tmp_path / "theirs-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1.0\n")
    entries = "[ropecheck.adapters]\ntheirs = their_adapter:rope\nnumpy = absent:port\n"
    (info / "entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)
    assert check("theirs").passed
    assert check("numpy").passed
    with pytest.raises(ropecheck.InputError, match=r"one of numpy, .*theirs"):
        check("others")
