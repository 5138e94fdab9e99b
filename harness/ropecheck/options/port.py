"""The options that say what the port is, what it computes, and how it is run."""

from collections.abc import Callable
from typing import Any, Literal

from ropecheck.core.choices import Framework, Layout, NormOrder, Operation
from ropecheck.core.errors import InputError
from ropecheck.options.paths import beside, locate_port, locate_program
from ropecheck.options.table import OptionGroup, option

_MAX_TIMEOUT = 1e6


class PortOptions(OptionGroup):
    """From Python, `port` may also be a function, which is then called in this process."""

    title = "The port"

    port: str | Callable[..., Any] = option(
        "numpy",
        "The code to check: file.py:function, module:function, file.c:function, a shared library, "
        "cmd:COMMAND, a directory of outputs, or the name of an adapter, such as transformers. "
        "A command that names {requests} and {replies} takes all calls through those two pipes.",
        metavar="PORT",
        only_once=True,
        describes="port",
        locate=locate_port,
    )
    args: str | None = option(
        None,
        "The function's parameters in order, such as q,k,cos,sin; name=word passes one by keyword. "
        "For a library with no header, give each a type: x:f32,heads:i32,pos:i64.",
        metavar="WORDS",
        default_text="q,k,positions,spec",
        describes="port",
    )
    layout: Layout | None = option(
        None,
        "The order of a tensor's axes: batch, tokens, heads and head_dim; flat joins the last two.",
        default_text="thd",
        describes="port",
    )
    header: str | None = option(
        None,
        "The C or C++ header that declares the function of a library.",
        metavar="FILE.h",
        describes="port",
        locate=beside,
    )
    framework: Framework | None = option(
        None, "The kind of arrays that a Python port takes.", describes="port"
    )
    tables: bool = option(
        False, "The port takes cos and sin tables, not positions.", describes="port"
    )


class OperationOptions(OptionGroup):
    title = "What the port computes"

    op: Operation | None = option(
        None,
        "The rotation, its gradient, or a shift of keys that are already rotated.",
        default_text="forward",
        describes="port",
    )
    norm: NormOrder | None = option(
        None,
        "The port also applies RMSNorm with a weight, before or after the rotation.",
        describes="port",
    )
    query_scale: bool = option(
        False,
        "The port also applies the model's query scale, which grows with the position.",
        describes="port",
    )
    heads: Literal["model"] | None = option(
        None,
        "Give every case the model's own head counts, for a kernel that has them built in.",
        describes="port",
    )


def _check_timeout(seconds: float) -> None:
    if not 0 < seconds <= _MAX_TIMEOUT:
        raise InputError(f"timeout must be above 0 and at most 1e6 seconds, got {seconds}")


class ProcessOptions(OptionGroup):
    title = "Where it runs"

    device: str | None = option(
        None,
        "The device to compute on, such as cuda.",
        metavar="NAME",
        describes="port",
        affects_result="locally",
    )
    python: str | None = option(
        None,
        "The Python interpreter that runs the code under test.",
        metavar="PATH",
        default_text="this one",
        describes="port",
        affects_result="locally",
        locate=locate_program,
    )
    timeout: float = option(
        60.0,
        "The time that each call may take.",
        metavar="SECONDS",
        affects_result="locally",
        check=_check_timeout,
    )
    in_process: bool = option(
        False,
        "Use no worker process, so that a debugger works. A crash or a hang then ends the run.",
        affects_result=False,
    )
