"""llama.cpp: what its graph writes to the cache, its queries, and the cache itself."""

from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ropecheck.audit import libllama
from ropecheck.audit.engine import EngineRequest, Loaded, token_for
from ropecheck.audit.engines.llama_graph import CacheWrite, GraphWatcher
from ropecheck.audit.llama_settings import ContextSettings, parse_settings
from ropecheck.audit.reading import Attended, Reading, joined
from ropecheck.audit.schedule import Recorder, Schedule, SequenceReading
from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.core.storage import BLOCK_STEPS, Storage, undo_hadamard

_SHORT_CONTEXT = 256


def open_engine(request: EngineRequest) -> "LlamaCpp":
    if request.device or request.dtype:
        raise InputError("llama.cpp takes no --device or --dtype: its build and the file decide")
    return LlamaCpp(Path(request.target), parse_settings(request.arguments))


class LlamaCpp:
    def __init__(self, path: Path, settings: ContextSettings) -> None:
        self._model, self._settings = libllama.Model(path), settings
        self._token = token_for(self._model.vocabulary_size)
        self._on_write: Callable[[CacheWrite], None] = lambda _: None
        self._watcher = GraphWatcher(lambda write: self._on_write(write))
        self._size = (_SHORT_CONTEXT, 1)
        self._context = self._new_context(*self._size)
        self.loaded = Loaded(
            f"llama.cpp (ggml {libllama.version()})",
            self._token,
            one_by_one=True,
            windows=(self._model.window,) if self._model.window else (),
        )
        self._at(0)  # a model that does not run at all has no fault in its rotation

    def alone(self, positions: Array, length: int | None) -> Reading:
        # A position may lie past the context's length, which only picks LongRoPE's table.
        self._resize(length or _SHORT_CONTEXT, 1)
        return joined([self._at(position) for position in positions.tolist()])

    def _at(self, position: int) -> Reading:
        reading: Reading = {}
        self._on_write = lambda write: reading.update({write.layer: write.attended})
        self._context.clear()
        self._decode(1, [position])
        return reading

    def sequence(self, schedule: Schedule, length: int | None) -> SequenceReading:
        if schedule.padding:
            raise Unsupported("llama.cpp packs a batch, and does not pad it")
        self._resize(max(length or 0, schedule.tokens), len(schedule.packed) or 1)
        if schedule.shifts_context and not self._context.can_shift:
            raise Unsupported("llama.cpp cannot shift this model's cache")
        tracker = _CellTracker(schedule, self._settings.cache_type_k)
        self._on_write = tracker.note
        self._context.clear()
        if schedule.packed:
            ids = np.repeat(np.arange(len(schedule.packed)), schedule.packed).tolist()
            self._decode(schedule.prompt, sequence_ids=ids)
            return tracker.reading()
        for tokens in schedule.prompt_calls:
            self._decode(tokens)
        if schedule.dropped and not self._context.drop(schedule.dropped):
            raise Unsupported("llama.cpp cannot drop a part of this model's cache")
        for tokens in schedule.later_calls:
            self._decode(tokens)
        return tracker.reading()

    def _decode(
        self, tokens: int, positions: list[int] | None = None, sequence_ids: list[int] | None = None
    ) -> None:
        self._context.decode([self._token] * tokens, positions, sequence_ids)
        self._watcher.flush()

    def _new_context(self, length: int, sequences: int) -> libllama.Context:
        hooks = self._watcher.wants, self._watcher.watch
        return libllama.Context(self._model, length, *hooks, self._settings, sequences)

    def _resize(self, length: int, sequences: int) -> None:
        if (length, sequences) != self._size:
            context = self._new_context(length, sequences)
            self._context.close()
            self._context, self._size = context, (length, sequences)

    def close(self) -> None:
        self._context.close()
        self._model.close()


class _CellTracker:
    """Follows each token of a sequence into its cell of the cache, to read it back from there."""

    def __init__(self, schedule: Schedule, cache_type: str) -> None:
        self._schedule, self._cache_type = schedule, cache_type
        self._recorder = Recorder(schedule)
        self._written: Counter[int] = Counter()
        self._token_in_cell: dict[int, dict[int, int]] = defaultdict(dict)
        self._last: dict[int, CacheWrite] = {}

    def note(self, write: CacheWrite) -> None:
        layer, count = write.layer, len(write.cells)
        if self._schedule.packed:
            # llama.cpp reorders such a batch. Each sequence fills cells of its own from the first.
            sequences, offsets = np.divmod(write.cells, write.cache.shape[-2])
            indices = np.cumsum([0, *self._schedule.packed])[sequences] + offsets
        else:
            indices = self._written[layer] + np.arange(count)
        self._written[layer] += count
        self._recorder.wrote(layer, indices, write.attended)
        self._token_in_cell[layer].update(zip(write.cells.tolist(), indices.tolist(), strict=True))
        self._last[layer] = write._replace(attended=write.attended.take(np.arange(1)))

    def reading(self) -> SequenceReading:
        for layer, write in self._last.items():
            cells, indices = np.array(list(self._token_in_cell[layer].items())).T
            keys = write.cache.values().reshape(-1, *write.attended.k.shape[1:])[cells]
            is_quantised = self._cache_type in BLOCK_STEPS
            storage = Storage(self._cache_type, write.hadamard) if is_quantised else None
            held = Attended(undo_hadamard(keys, write.hadamard), storage=storage)
            self._recorder.holds(layer, indices, held)
        return self._recorder.reading()
