"""llama.cpp's shared library, through cffi: load a GGUF, decode, and watch the graph's nodes."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ropecheck.audit.llama_settings import DEFAULTS, ContextSettings, write_parameters
from ropecheck.core import ggml
from ropecheck.core.arrays import FORMATS, Array, numpy_dtype
from ropecheck.core.errors import InputError
from ropecheck.core.ggml import ffi as ffi
from ropecheck.core.ggml import text_of

_LOG_ERROR = 4  # ggml_log_level
_NUMPY_NAMES = {value: name for name, value in ggml.NUMPY_TYPES.items()}
# The youngest functions that are used, or that show that the context's parameters are as expected.
_REQUIRED = ("ggml_version", "llama_get_memory", "llama_flash_attn_type_name")

# The parameter structs change from month to month, so they are passed on as opaque bytes.
ffi.cdef("""
    typedef struct { uint64_t words[64]; } parameters;
    typedef struct {
        int32_t n_tokens; int32_t *token; float *embd; int32_t *pos;
        int32_t *n_seq_id; int32_t **seq_id; int8_t *logits;
    } batch;
    typedef struct {
        const char *name; int64_t block; int64_t interleave; size_t size; bool is_quantised;
        void (*to_float)(const void *, float *, int64_t);
    } type_traits;

    void llama_log_set(void (*)(int, const char *, void *), void *);
    void llama_backend_init(void);
    const char *llama_flash_attn_type_name(int);
    parameters llama_model_default_params(void);
    parameters llama_context_default_params(void);
    void *llama_model_load_from_file(const char *, parameters);
    void llama_model_free(void *);
    void *llama_model_get_vocab(void *);
    int32_t llama_model_n_swa(void *);
    int32_t llama_vocab_n_tokens(void *);
    void *llama_init_from_model(void *, parameters);
    void llama_set_n_threads(void *, int32_t, int32_t);
    void llama_free(void *);
    void *llama_get_memory(void *);
    void llama_memory_clear(void *, bool);
    bool llama_memory_can_shift(void *);
    bool llama_memory_seq_rm(void *, int32_t, int32_t, int32_t);
    void llama_memory_seq_add(void *, int32_t, int32_t, int32_t, int32_t);
    int32_t llama_decode(void *, batch);
    void llama_synchronize(void *);

    size_t ggml_backend_reg_count(void);
    void ggml_backend_load_all_from_path(const char *);
    const char *ggml_get_name(const tensor *);
    const char *ggml_op_name(int);
    const type_traits *ggml_get_type_traits(int);
    size_t ggml_nbytes(const tensor *);
    bool ggml_is_contiguous(const tensor *);
    void ggml_backend_tensor_get(const tensor *, void *, size_t, size_t);
    void ggml_backend_tensor_set(tensor *, const void *, size_t, size_t);
""")

_errors: list[str] = []


@ffi.callback("void(int, const char *, void *)")
def _log(level: int, text: Any, _: Any) -> None:
    if level == _LOG_ERROR:
        _errors.append(text_of(text).strip())


def _with_cause(what: str) -> str:
    """The library's first error is the cause. The later ones only pass it on."""
    return f"{what}: {_errors[0]}" if _errors else what


@cache
def library() -> Any:
    """libllama, and through it the ggml libraries that it links to."""
    lib = ggml.open_library(ggml.find_library("libllama"), *_REQUIRED)
    lib.llama_log_set(_log, ffi.NULL)
    if not lib.ggml_backend_reg_count():
        for folder in ggml.library_folders():
            lib.ggml_backend_load_all_from_path(os.fsencode(folder))
    lib.llama_backend_init()
    return lib


def version() -> str:
    """ggml's version, since not every libllama knows its own."""
    return text_of(library().ggml_version())


@cache
def _op_name(op: int) -> str:
    return text_of(library().ggml_op_name(op))


class Node(NamedTuple):
    """A tensor of the graph, valid only while it is being watched; or a tensor of the cache."""

    pointer: Any

    @property
    def name(self) -> str:
        return text_of(library().ggml_get_name(self.pointer))

    @property
    def op(self) -> str:
        """Such as ROPE or SET_ROWS."""
        return _op_name(self.pointer.op)

    @property
    def shape(self) -> list[int]:
        """ggml's four dimensions, the slowest first."""
        return list(self.pointer.ne)[::-1]

    @property
    def is_dense_float32(self) -> bool:
        is_float32 = self.pointer.type == ggml.TYPES["f32"]
        return bool(is_float32 and library().ggml_is_contiguous(self.pointer))

    def source(self, index: int) -> "Node":
        return Node(self.pointer.src[index])

    def values(self) -> Array:
        """A copy from whichever device holds it. A quantised tensor is decoded to float32."""
        raw = np.empty(library().ggml_nbytes(self.pointer), np.uint8)
        library().ggml_backend_tensor_get(self.pointer, ffi.from_buffer(raw.data), 0, raw.size)
        if name := _NUMPY_NAMES.get(self.pointer.type):
            dtype = numpy_dtype(name) if name in FORMATS else np.dtype(name)
            strides = list(self.pointer.nb)[::-1]
            return np.ascontiguousarray(np.ndarray(self.shape, dtype, raw, strides=strides))
        decoded = np.empty(self.shape, np.float32)
        decode = library().ggml_get_type_traits(self.pointer.type).to_float
        decode(ffi.from_buffer(raw.data), ffi.from_buffer("float[]", decoded.data), decoded.size)
        return decoded

    def overwrite(self, values: Array) -> None:
        """Replace the contents of a dense float32 tensor with `values`, broadcast to its shape."""
        full = np.ascontiguousarray(np.broadcast_to(values, self.shape), np.float32)
        library().ggml_backend_tensor_set(self.pointer, ffi.from_buffer(full.data), 0, full.nbytes)


class Model:
    """A GGUF, loaded with llama.cpp's defaults, and so on a GPU if the build has one.

    Attributes:
        window: the length of its sliding window or attention chunk, or 0.
    """

    def __init__(self, path: Path) -> None:
        lib = library()
        _errors.clear()
        defaults = lib.llama_model_default_params()
        self.pointer = lib.llama_model_load_from_file(os.fsencode(path), defaults)
        if not self.pointer:
            raise InputError(_with_cause("llama.cpp refuses it"))
        vocabulary = lib.llama_model_get_vocab(self.pointer)
        self.vocabulary_size = int(lib.llama_vocab_n_tokens(vocabulary))
        self.window = int(lib.llama_model_n_swa(self.pointer))

    def close(self) -> None:
        library().llama_model_free(self.pointer)


class Context:
    """Room for `sequences` sequences of `length` tokens each.

    `watch` gets each node that `wants` picks, as soon as that node is computed.
    """

    def __init__(
        self,
        model: Model,
        length: int,
        wants: Callable[[Node], bool],
        watch: Callable[[Node], None],
        settings: ContextSettings = DEFAULTS,
        sequences: int = 1,
    ) -> None:
        self._raised: list[BaseException] = []

        def on_node(pointer: Any, asking: bool, _: Any) -> bool:
            if asking:
                return wants(Node(pointer))
            watch(Node(pointer))
            return True

        def on_error(_: Any, error: BaseException, __: Any) -> None:
            self._raised.append(error)

        signature = "bool(tensor *, bool, void *)"
        callback: Any = ffi.callback(signature, on_node, onerror=on_error)
        self._callback = callback
        parameters = library().llama_context_default_params()
        address = int(ffi.cast("uintptr_t", callback))
        raw = memoryview(ffi.buffer(parameters.words))
        write_parameters(raw, settings, length=length, sequences=sequences, callback=address)
        _errors.clear()
        self._pointer = library().llama_init_from_model(model.pointer, parameters)
        if not self._pointer:
            raise InputError(_with_cause("llama.cpp cannot make a context for it"))
        library().llama_set_n_threads(self._pointer, _threads(), _threads())
        self._memory = library().llama_get_memory(self._pointer)

    @property
    def can_shift(self) -> bool:
        return bool(library().llama_memory_can_shift(self._memory))

    def clear(self) -> None:
        library().llama_memory_clear(self._memory, False)

    def drop(self, positions: range) -> bool:
        """Remove these positions from sequence 0, and move the later ones down, as a server does.

        Returns False if the model's memory cannot drop a part of a sequence.
        """
        if not library().llama_memory_seq_rm(self._memory, 0, positions.start, positions.stop):
            return False
        if self.can_shift:
            library().llama_memory_seq_add(self._memory, 0, positions.stop, -1, -len(positions))
        return True

    def decode(
        self,
        tokens: list[int],
        positions: list[int] | None = None,
        sequence_ids: Sequence[int] | None = None,
    ) -> None:
        """Without positions, llama.cpp continues each sequence from what its cache holds."""
        # The batch only points to these arrays, and the dict keeps them alive.
        fields: dict[str, Any] = {"n_tokens": len(tokens), "token": ffi.new("int32_t[]", tokens)}
        if positions is not None:
            fields["pos"] = ffi.new("int32_t[]", positions)
        if sequence_ids is not None:
            ids = ffi.new("int32_t[]", list(sequence_ids))
            fields["n_seq_id"] = ffi.new("int32_t[]", [1] * len(tokens))
            fields["seq_id"] = ffi.new("int32_t *[]", [ids + at for at in range(len(tokens))])
        batch = ffi.new("batch *", fields)
        _errors.clear()
        status = library().llama_decode(self._pointer, batch[0])
        library().llama_synchronize(self._pointer)
        if self._raised:
            raise self._raised.pop()
        if status:
            raise RuntimeError(_with_cause(f"llama_decode returned {status}"))

    def close(self) -> None:
        library().llama_free(self._pointer)


def _threads() -> int:
    """llama.cpp's default is four on any machine, and threads without a core spin."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return int(stated) if stated.isdigit() else max((os.cpu_count() or 1) // 2, 1)
