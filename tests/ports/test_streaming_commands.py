"""Commands that take every call in one process, through two named pipes."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import ropecheck
from ropecheck.cases.case import Case
from ropecheck.core.calls import PortFailure
from ropecheck.core.profile import ROUNDED
from ropecheck.core.scalings import LongRope
from ropecheck.ports.call.given_tables import call_for
from ropecheck.ports.declare.traits import Traits
from ropecheck.ports.factory import open_runner
from ropecheck.ports.process.stream_format import decode_reply, encode_request

# It rotates nothing, which is right at position 0. It starts quickly, since it imports no numpy.
ECHO = """
import os, sys, time
print(os.getpid(), file=open("started", "a"))
requests, replies = open(sys.argv[1], "rb"), open(sys.argv[2], "wb", 0)
for line in requests:
    call = dict(word.split("=") for word in line.decode().split())
    data = requests.read(int(call["bytes"]))[8 * int(call["tokens"]) :]
    reply = b"ok\\n" + data
    if call["theta"] == "20000.0":
        {action}
    replies.write(reply)
"""
CASES = """
[defaults]
head_dim = 16
positions = [0, 0]
[[case]]
name = "first"
[[case]]
name = "second"
theta = 20000.0
[[case]]
name = "third"
dtype = "bfloat16"
"""


def command(action="pass"):
    Path("echo.py").write_text(ECHO.replace("{action}", action))
    return f"cmd:{shlex.quote(sys.executable)} -IS echo.py {{requests}} {{replies}}"


def one_call(tokens=1, dtype="float32", **spec):
    x = np.arange(2 * tokens).reshape(tokens, 1, 2).astype(dtype)
    spec = ropecheck.RopeSpec(head_dim=2, rotary_dim=2, **spec)
    case = Case("a", spec, x, -x, np.zeros(tokens, np.int64))
    return call_for(case, Traits(), ROUNDED)


@pytest.mark.parametrize("kind", ["command", "worker", "in-process"])
def test_many_calls_go_to_one_process_and_each_keeps_its_own_output(kind):
    port = command() if kind == "command" else "numpy"
    runner = open_runner(ropecheck.Settings(port=port, in_process=kind == "in-process"))
    calls = [one_call(tokens) for tokens in (*range(1, 50), 100_000, 1)]
    try:
        answers = runner.call_many(calls)
    finally:
        runner.close()
    for call, (output,) in zip(calls, answers, strict=True):
        assert np.array_equal(output.q, call.q)
        assert np.array_equal(output.k, call.k)
    assert kind != "command" or len(Path("started").read_text().split()) == 1


@pytest.mark.parametrize(
    ("action", "status", "reason"),
    [
        ("print('a log line disturbs nothing')", "pass", ""),
        ("reply = b'unsupported theta is fixed\\n'", "skip", "theta is fixed"),
        ("print('not today'); sys.exit(77)", "skip", "not today"),
        ("sys.exit('no device')", "error", "exited with status 1: no device"),
        ("replies.write(reply[:10]); sys.exit(0)", "error", "status 0 after 10 bytes of its reply"),
        ("reply += b'more'", "fail", "more than the"),
        ("reply = b'hello\\n'", "fail", "replied b'hello"),
        ("reply = b'ok\\n' + data[::-1]", "fail", ""),
        pytest.param("continue", "error", "no answer in 2 s", marks=pytest.mark.integration),
    ],
)
def test_a_command_that_goes_wrong_fails_that_case_alone(check, action, status, reason):
    run = check(command(action), CASES, timeout=2 if action == "continue" else 60)
    assert [case.status for case in run.cases] == ["pass", status, "pass"]
    assert reason in (run.cases[1].reason or "")


@pytest.mark.parametrize("text", ["cmd:cat {requests}", "cmd:cat {requests} {replies} {input}"])
def test_both_pipes_and_no_file_must_be_named(check, text):
    with pytest.raises(ropecheck.InputError, match="give both"):
        check(text)


def test_a_request_is_one_line_whatever_a_config_calls_its_layers():
    scaling = LongRope((1.0,), (2.5,), 64)
    request = encode_request(one_call(layer_type="a b\n=c", scaling=scaling, seq_len=1))
    line, _, data = request.partition(b"\n")
    fields = dict(word.split("=") for word in line.decode().split(" "))
    assert int(fields["bytes"]) == len(data) == 8 + 2 * 8
    assert fields["layer_type"] == "a%20b%0A%3Dc"
    assert (fields["scaling.type"], fields["scaling.long_factor"]) == ("longrope", "2.5")


def test_a_16_bit_reply_is_never_rounded_for_the_port():
    reply = bytearray(b"ok\n" + np.full(4, 0.1, np.float32).tobytes())
    with pytest.raises(PortFailure, match="float16 cannot hold"):
        decode_reply(reply, one_call(dtype="float16"), "dense")
