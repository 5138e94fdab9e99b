"""Ports that are Python functions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ropecheck.core.arrays import Array
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.ports.call.autograd import gradients, require_gradient, without_added_zeros
from ropecheck.ports.call.frameworks import Transfer, shares_memory, to_numpy
from ropecheck.ports.call.kernel import Frame, Kernel, Result
from ropecheck.ports.declare.parameters import (
    require_matching_signature,
    shapes_given,
    signature_error,
)
from ropecheck.ports.declare.signature import OUTPUTS, Argument
from ropecheck.ports.declare.traits import Traits, declared_traits
from ropecheck.ports.load.python_import import load_function as load_function
from ropecheck.ports.process.tracebacks import describe, failure_from, passed_through_users_code

# A plain numpy port holds this many copies of its inputs at once.
_WORKING_COPIES = 8


def python_kernel(function: Callable[..., Any], overrides: dict[str, Any]) -> Kernel:
    traits = declared_traits(function).loaded(overrides)
    if traits.signature.is_typed:
        raise InputError("types in --args are for functions in a library, not for Python")
    require_matching_signature(function, traits)
    try:
        transfer = Transfer(traits.framework, traits.device)
    except InputError:
        raise
    except Exception as error:
        on = f" on {traits.device}" if traits.device else ""
        raise InputError(f"cannot use {traits.framework}{on}: {error}") from error
    return Kernel(traits, _Caller(function, traits, transfer).invoke)


class _Caller:
    def __init__(self, function: Callable[..., Any], traits: Traits, transfer: Transfer) -> None:
        self._function, self._traits, self._transfer = function, traits, transfer
        self._signature, self._inputs = traits.signature, traits.signature.inputs
        self._has_returned = False

    def invoke(self, frame: Frame) -> list[Result]:
        try:
            values = self._transfer.send(frame)
            if self._traits.autograd and values["spec"].op == "backward":
                return self._gradients(values, frame)
            returned = self._call(values)
            self._transfer.fetch()
            return [
                Result(_array(word, result), shares_memory(result, values[word]))
                for word, result in zip(self._inputs, returned, strict=True)
            ]
        except (Unsupported, PortFailure):
            raise
        except SystemExit as error:
            raise failure_from(error) from error
        except Exception as error:
            self._raise_if_not_the_ports_fault(error, frame)
            deed = f"raised {describe(error)}"
            if self._traits.args is not None:
                deed += f", given {shapes_given(self._signature, frame)}"
            raise PortFailure("raised", deed) from error

    def _raise_if_not_the_ports_fault(self, error: Exception, frame: Frame) -> None:
        """Raise another error if the cause is a lack of memory, or wrong flags."""
        if isinstance(error, MemoryError):
            np.empty(_WORKING_COPIES * sum(block.memory.nbytes for block in frame.blocks), np.uint8)
        if self._has_returned:
            return
        require_matching_signature(self._function, self._traits, after_error=True)
        if isinstance(error, TypeError) and not passed_through_users_code(error):
            raise signature_error(self._traits, " ".join(str(error).split()).rstrip(".")) from error

    def _call(self, values: Mapping[str, Any]) -> Sequence[Any]:
        """The function's result for each input, wherever it left them."""
        in_order, by_keyword = [], {}
        for argument in self._signature.arguments:
            if argument.keyword is None:
                in_order.append(_value(argument, values))
            else:
                by_keyword[argument.keyword] = _value(argument, values)
        outputs = tuple(values[word] for word in OUTPUTS if word in values)
        if outputs and not self._signature.outputs:
            by_keyword["out"] = values.get("out", outputs)
        returned = self._function(*in_order, **by_keyword)
        self._has_returned = True
        if returned is None:
            return outputs or [values[word] for word in self._inputs]
        return self._one_for_each_input(returned)

    def _one_for_each_input(self, returned: Any) -> Sequence[Any]:
        wanted, is_several = len(self._inputs), isinstance(returned, tuple | list)
        results = returned if is_several else [returned]
        # Some kernels also return their tables. That is allowed only with --args.
        if len(results) == wanted or (len(results) > wanted and self._traits.args is not None):
            return list(results[:wanted])
        what = type(returned).__name__ + (f" of {len(results)}" if is_several else "")
        expected = "x" if wanted == 1 else "(q, k)"
        raise PortFailure("shape", f"returned a {what}; expected {expected} or None")

    def _gradients(self, values: dict[str, Any], frame: Frame) -> list[Result]:
        spec = values["spec"].replace(op="forward")

        def forward(inputs: Sequence[Any]) -> Sequence[Any]:
            return self._call(values | dict(zip(self._inputs, inputs, strict=True), spec=spec))

        upstream = {word: values[word] for word in self._inputs}
        framework, results = self._traits.framework, []
        for word, found in zip(upstream, gradients(framework, forward, upstream), strict=True):
            gradient, given = _array(word, found), frame.values[word]
            require_gradient(word, gradient, given)
            gradient = without_added_zeros(gradient, given, spec, framework)
            # A backward function may work in place on the gradient that it gets.
            results.append(Result(gradient, in_place=True))
        self._transfer.fetch()
        return results


def _value(argument: Argument, values: Mapping[str, Any]) -> Any:
    if len(argument.words) == 1:
        return values[argument.words[0]]
    return tuple(values[word] for word in argument.words) if argument.words else argument.constant


def _array(word: str, result: Any) -> Array:
    array = to_numpy(result)
    if array is None:
        deed = f"came back as a {type(result).__name__}; expected an array"
        raise PortFailure("dtype", deed, word)
    return array
