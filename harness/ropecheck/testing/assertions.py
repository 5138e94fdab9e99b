"""Assertions for users' own tests. They need no test framework, and read no settings file."""

from collections.abc import Callable
from typing import Any

from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError
from ropecheck.core.layouts import Layout
from ropecheck.core.spec import RopeSpec
from ropecheck.dumps.fitting import observation_of
from ropecheck.options.settings import Settings
from ropecheck.ports.call.frameworks import shares_memory, to_numpy
from ropecheck.render.plain import run_text
from ropecheck.results import Run
from ropecheck.run.check import check
from ropecheck.run.observations import judge_observations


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
    layout: Layout = "thd",
) -> None:
    """Hold outputs that a test already has to a contract.

    Args:
        out_q, out_k: what the port gave, in the shape and dtype of its inputs.
        q, k: the inputs as they were before the call. These and the outputs are numpy, torch or
            jax arrays.
        positions: `[tokens]` or `[batch, tokens]`, after an axis of axes if the spec has them.
        layout: as `--layout` takes it. `thd` is `[tokens, heads, head_dim]`.

    Raises:
        AssertionError: the outputs break the contract, or it can check none of them. Its message
            names the fault, where the values show it.
        InputError: the inputs do not fit the spec.
    """
    __tracebackhide__ = True
    before = {"q": _array("q", q), "k": _array("k", k)}
    after = {"q": _array("out_q", out_q), "k": _array("out_k", out_k)}
    as_array = to_numpy(positions)
    observation = observation_of(
        before, after, positions if as_array is None else as_array, spec, layout
    )
    if shares_memory(out_q, q) or shares_memory(out_k, k):
        raise InputError("an output shares memory with its input: copy q and k before the call")
    settings = Settings(contract=contract, reference=reference)
    _passing(judge_observations([observation], settings, subject="out_q, out_k"))


def _passing(run: Run) -> Run:
    __tracebackhide__ = True
    if not run.passed:
        raise AssertionError(run_text(run))
    return run


def _array(name: str, value: Any) -> Array:
    array = to_numpy(value)
    if array is None:
        raise InputError(f"{name} is a {type(value).__name__}, not a numpy, torch or jax array")
    return array
