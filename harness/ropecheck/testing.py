"""Assertions for users' own tests. They need no test framework, and read no settings file."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from ropecheck.arrays import Array
from ropecheck.cases.case import Case, Source
from ropecheck.errors import InputError
from ropecheck.render.plain import run_text
from ropecheck.results import Run
from ropecheck.run.checking import check
from ropecheck.run.session import Session
from ropecheck.runners.frameworks import shares_memory, to_numpy
from ropecheck.settings import Settings
from ropecheck.spec import RopeSpec


def assert_port_holds(port: str | Callable[..., Any], *cases: object, **settings: Any) -> Run:
    """Check a port as `ropecheck.check` does, and return the run if it passes.

    Raises:
        AssertionError: a case breaks the contract, or nothing was checked.
        InputError: the port, a case or a setting cannot be used.
    """
    __tracebackhide__ = True
    return _passing(check(port, *cases, **settings))


def assert_rope_close(
    out_q: Any,
    out_k: Any,
    q: Any,
    k: Any,
    positions: Any,
    spec: RopeSpec,
    contract: str = "ulp:4",
    *,
    reference: str = "rounded",
) -> None:
    """Hold outputs that a test already has to a contract.

    Args:
        out_q, out_k: what the port gave, in the shape and dtype of its inputs.
        q, k: the inputs as they were before the call, `[tokens, heads, head_dim]`. These and the
            outputs are numpy, torch or jax arrays.
        positions: integers, `[tokens]` or `[axes, tokens]`.

    Raises:
        AssertionError: the outputs break the contract, or it can check none of them.
        InputError: the inputs do not fit the spec.
    """
    __tracebackhide__ = True
    outputs = _array("out_q", out_q), _array("out_k", out_k)
    case = Case("outputs", spec, _array("q", q), _array("k", k), _positions(positions))
    if shares_memory(out_q, q) or shares_memory(out_k, k):
        raise InputError("an output shares memory with its input: copy q and k before the call")

    def replay(*_: object) -> tuple[Array, Array]:
        return outputs

    with Session(Settings(port=replay, contract=contract, reference=reference)) as session:
        judged = session.judge(session.ask(Source(case.name, lambda: case)))
        results = [msgspec.structs.replace(judged.result, rerun="")]
        _passing(session.conclude(results, (), advice=session.advice(results, judged.witnesses)))


def _passing(run: Run) -> Run:
    __tracebackhide__ = True
    if not run.passed:
        raise AssertionError(run_text(run))
    return run


def _array(name: str, value: Any) -> Array:
    array = to_numpy(value)
    if array is None:
        raise InputError(f"{name} is a {type(value).__name__}, not a numpy, torch or jax array")
    return np.ascontiguousarray(array)


def _positions(value: Any) -> Array:
    array = np.asarray(value) if (found := to_numpy(value)) is None else found
    if array.dtype.kind not in "iu" or not np.can_cast(array.dtype, np.int64):
        raise InputError(f"positions is {array.dtype}; expected integers that fit int64")
    return np.ascontiguousarray(array, np.int64)
