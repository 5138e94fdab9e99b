"""onnxruntime: a decoder's `present` outputs.

A graph with no `position_ids` takes a token's position from the length of its past. So the token
gets a made-up past in which it finds only its own value, and every layer's input stays what it is
at position 0. See `OnnxRuntime._after_past`.
"""

import math
import mmap
import re
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ropecheck.audit.engine import EngineRequest, Loaded, token_for
from ropecheck.audit.reading import Attended, Reading, joined
from ropecheck.audit.schedule import Recorder, Schedule, SequenceReading
from ropecheck.audit.targets import genai_config, is_named
from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError, Unsupported

_PAST = re.compile(r"past\w*?[._](\d+)[._](?:decoder\.)?(key|value)$")
_PRESENT = re.compile(r"present\w*?[._](\d+)[._](?:decoder\.)?(key|value)$")
_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(bool)": np.bool_,
}
_STEP_INPUTS = ("input_ids", "attention_mask", "position_ids", "use_cache_branch")
# Its other errors come as exceptions too.
_FATAL_ONLY = 4
# A past that is copied to the present takes real memory. One that is shared is only read, as zeros.
_MAX_COPIED_BYTES, _MAX_SHARED_BYTES = 2 << 30, 64 << 30
# Each direction gives two past keys, one of which has a large positive score with almost any query.
_DIRECTIONS = 8
# As large as the type allows with no overflow of a score.
_LARGE_KEY = {"float32": 2.0**20, "float16": 2.0**7}

# A cache tensor: its layer, and "key" or "value".
Slot = tuple[int, str]


def open_engine(request: EngineRequest) -> "OnnxRuntime":
    if request.dtype:
        raise InputError("onnxruntime takes no --dtype: the graph decides")
    if not is_named(request.target):
        return OnnxRuntime(request.target, request.head_dim, shares_buffers=False)
    path = Path(request.target)
    provider = _provider(request.device or "cpu")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    session = onnxruntime.InferenceSession(str(path), options, providers=[provider])
    shares = genai_config(path.parent).get("search", {}).get("past_present_share_buffer", False)
    return OnnxRuntime(session, request.head_dim, shares and provider == _provider("cpu"))


def _provider(device: str) -> str:
    names: dict[str, str] = {
        provider.removesuffix("ExecutionProvider").lower(): provider
        for provider in onnxruntime.get_available_providers()
    }
    if device.lower() not in names:
        raise InputError(f"this onnxruntime has no device {device!r}, only {', '.join(names)}")
    return names[device.lower()]


def _slots(arguments: list[Any], pattern: re.Pattern[str]) -> dict[Slot, Any]:
    matches = ((pattern.match(argument.name), argument) for argument in arguments)
    return {(int(match[1]), match[2]): argument for match, argument in matches if match}


def _dtype(argument: Any) -> Any:
    if argument.type not in _TYPES:
        raise InputError(f"its input {argument.name} is a {argument.type}, which numpy cannot give")
    return _TYPES[argument.type]


def _empty_state(argument: Any) -> Array:
    """What a convolution or a recurrent layer starts from."""
    sizes = argument.shape[1:]
    if not argument.name.startswith("past") or not all(isinstance(size, int) for size in sizes):
        raise InputError(f"it has an input that an audit cannot fill: {argument.name}")
    return np.zeros((1, *sizes), _dtype(argument))


def _untouched_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that take memory only where they are written, and not in numpy's huge pages."""
    size = math.prod(shape)
    memory = mmap.mmap(-1, max(size * np.dtype(dtype).itemsize, 1), flags=mmap.MAP_PRIVATE)
    return np.frombuffer(memory, dtype, size).reshape(shape)


class OnnxRuntime:
    def __init__(self, session: Any, head_dim: int, shares_buffers: bool) -> None:
        self._session, self._head_dim, self._shares_buffers = session, head_dim, shares_buffers
        self._inputs = {argument.name: argument for argument in session.get_inputs()}
        self._past = _slots(session.get_inputs(), _PAST)
        self._present = _slots(session.get_outputs(), _PRESENT)
        if not self._present:
            raise InputError(
                "it has no key cache: no output is named like present.0.key; export it with one"
            )
        cached = {argument.name for argument in self._past.values()}
        others = sorted(set(self._inputs) - cached - set(_STEP_INPUTS))
        self._states = {name: _empty_state(self._inputs[name]) for name in others}
        self._takes_positions = "position_ids" in self._inputs
        if not self._takes_positions and not self._past:
            raise InputError("it takes neither position_ids nor a past, so a token cannot be moved")
        self._token = token_for(self._vocabulary_size())
        self.loaded = Loaded(
            f"onnxruntime {onnxruntime.__version__}",
            self._token,
            one_by_one=True,
            # The audit does not carry a recurrent state from one call to the next.
            has_cache=bool(self._past) and not self._states,
            reach=self._reach(),
        )
        self._run(self._empty_past(0), 0, [0])  # a graph that does not run at all is bad input

    def _vocabulary_size(self) -> int:
        sizes = (out.shape[-1] for out in self._session.get_outputs() if out.name == "logits")
        smallest_known = 32
        return next((size for size in sizes if isinstance(size, int)), smallest_known)

    def _reach(self) -> int | None:
        if self._takes_positions:
            return None
        per_token = sum(tensor.nbytes for tensor in self._empty_past(1).values())
        return (_MAX_SHARED_BYTES if self._shares_buffers else _MAX_COPIED_BYTES) // per_token

    def _empty_past(self, length: int) -> dict[Slot, Array]:
        """Each tensor is `[1, heads, length, width]`."""
        past = {}
        for slot, argument in self._past.items():
            if len(argument.shape) != 4 or not isinstance(argument.shape[1], int):
                raise InputError(
                    f"{argument.name} has the shape {argument.shape}; "
                    "expected [batch, heads, tokens, head_dim]"
                )
            _, heads, _, width = argument.shape
            shape = (1, heads, length, width if isinstance(width, int) else self._head_dim)
            past[slot] = _untouched_zeros(shape, _dtype(argument))
        return past

    def alone(self, positions: Array, length: int | None) -> Reading:
        # A graph that switches tables does so by the length of its mask, whatever the positions.
        needs_past = bool(self._past) and (length is not None or not self._takes_positions)
        if not needs_past:
            return joined([self._run(self._empty_past(0), 0, [at]) for at in positions.tolist()])
        first = self._run(self._empty_past(0), 0, [0])
        return joined([self._after_past(first, at) if at else first for at in positions.tolist()])

    def _after_past(self, first: Reading, position: int) -> Reading:
        """The token after `position` others, of which it attends only to copies of its own value.

        The last few have keys so large that the softmax is exactly 1 for one of them.
        """
        past = self._empty_past(position + 1 if self._shares_buffers else position)
        rows = slice(max(position - 2 * _DIRECTIONS, 0), position)
        for (layer, kind), tensor in past.items():
            own_value = first[layer].v
            if kind == "value" and own_value is not None:
                tensor[0, :, rows] = own_value.swapaxes(0, 1)
            else:
                tensor[0, :, rows] = _large_keys(tensor)[: rows.stop - rows.start]
        if self._shares_buffers:
            return self._run_in_place(past, position)
        return self._run(past, position, [position])

    def sequence(self, schedule: Schedule, length: int | None) -> SequenceReading:
        if schedule.padding or schedule.packed or schedule.dropped:
            raise Unsupported("a graph leaves batching, and changes to its cache, to its caller")
        recorder, past, fed = Recorder(schedule), self._empty_past(0), 0
        for number, tokens in enumerate(schedule.calls):
            past = self._present_after(past, fed, list(range(fed, fed + tokens)))
            fed += tokens
            for layer, attended in _last_tokens(past, tokens).items():
                recorder.wrote_in_call(layer, number, attended)
        for layer, attended in _last_tokens(past, fed).items():
            recorder.holds_latest(layer, attended)
        return recorder.reading()

    def _step_inputs(self, past_length: int, positions: list[int]) -> dict[str, Array]:
        given = {
            "input_ids": [[self._token] * len(positions)],
            "attention_mask": np.ones((1, past_length + len(positions))),
            "position_ids": [positions],
            "use_cache_branch": [past_length > 0],
        }
        return self._states | {
            name: np.asarray(values, _dtype(self._inputs[name]))
            for name, values in given.items()
            if name in self._inputs
        }

    def _present_after(
        self, past: dict[Slot, Array], past_length: int, positions: list[int]
    ) -> dict[Slot, Array]:
        inputs = self._step_inputs(past_length, positions)
        inputs |= {self._past[slot].name: tensor for slot, tensor in past.items()}
        outputs = self._session.run([output.name for output in self._present.values()], inputs)
        return dict(zip(self._present, outputs, strict=True))

    def _run(self, past: dict[Slot, Array], past_length: int, positions: list[int]) -> Reading:
        return _last_tokens(self._present_after(past, past_length, positions), len(positions))

    def _run_in_place(self, cache: dict[Slot, Array], position: int) -> Reading:
        """As onnxruntime-genai runs it: one buffer is both the past and the present."""
        binding = self._session.io_binding()
        inputs = self._step_inputs(position, [position])
        for name, values in inputs.items():
            binding.bind_cpu_input(name, values)
        for slot, tensor in cache.items():
            buffer = onnxruntime.OrtValue.ortvalue_from_numpy(tensor)
            binding.bind_ortvalue_input(self._past[slot].name, buffer)
            binding.bind_ortvalue_output(self._present[slot].name, buffer)
        self._session.run_with_iobinding(binding)
        return _last_tokens(cache, 1)

    def close(self) -> None:
        del self._session


def _large_keys(like: Array) -> Array:
    """`[2 · directions, width]`: each direction, and then its opposite."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_DIRECTIONS, like.shape[-1]))
    both_ways = np.stack((signs, -signs), axis=1).reshape(2 * _DIRECTIONS, -1)
    return np.asarray(both_ways * _LARGE_KEY[like.dtype.name])


def _last_tokens(cache: dict[Slot, Array], tokens: int) -> Reading:
    last = {slot: tensor[0, :, -tokens:].swapaxes(0, 1).copy() for slot, tensor in cache.items()}
    return {
        layer: Attended(keys, last.get((layer, "value")))
        for (layer, kind), keys in last.items()
        if kind == "key"
    }
