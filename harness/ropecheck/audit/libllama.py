"""llama.cpp's shared library, through cffi: load a GGUF, decode, and watch the graph's nodes.

The library's parameter structs change from month to month, so they are never declared. They are
passed on as the library filled them in, with only the fields that `_ContextParameters` finds.
"""

import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cffi
import numpy as np

from ropecheck.core.arrays import Array, numpy_dtype
from ropecheck.core.errors import InputError

_FLOAT_TYPES = {0: "float32", 1: "float16", 30: "bfloat16"}  # ggml_type
_LOG_ERROR = 4  # ggml_log_level
_REMEDY = "set ROPECHECK_GGML to the prefix in which llama.cpp is installed"

ffi = cffi.FFI()
ffi.cdef("""
    typedef struct { uint64_t words[64]; } parameters;
    typedef struct tensor {
        int type; void *buffer; int64_t ne[4]; size_t nb[4];
        int op; float op_params[16]; int32_t flags;
        struct tensor *src[10]; struct tensor *view_src;
    } tensor;
    typedef struct {
        int32_t n_tokens; int32_t *token; float *embd; int32_t *pos;
        int32_t *n_seq_id; int32_t **seq_id; int8_t *logits;
    } batch;

    void llama_log_set(void (*)(int, const char *, void *), void *);
    void llama_backend_init(void);
    parameters llama_model_default_params(void);
    parameters llama_context_default_params(void);
    void *llama_model_load_from_file(const char *, parameters);
    void llama_model_free(void *);
    void *llama_model_get_vocab(void *);
    int32_t llama_vocab_n_tokens(void *);
    void *llama_init_from_model(void *, parameters);
    void llama_set_n_threads(void *, int32_t, int32_t);
    void llama_free(void *);
    void *llama_get_memory(void *);
    void llama_memory_clear(void *, bool);
    int32_t llama_decode(void *, batch);
    void llama_synchronize(void *);

    const char *ggml_version(void);
    size_t ggml_backend_reg_count(void);
    void ggml_backend_load_all_from_path(const char *);
    const char *ggml_get_name(const tensor *);
    const char *ggml_op_name(int);
    size_t ggml_nbytes(const tensor *);
    void ggml_backend_tensor_get(const tensor *, void *, size_t, size_t);
""")

_errors: list[str] = []


@ffi.callback("void(int, const char *, void *)")
def _log(level: int, text: Any, _: Any) -> None:
    if level == _LOG_ERROR:
        _errors.append(os.fsdecode(ffi.string(text)).strip())


def _failure(what: str) -> InputError:
    """The library's first error is the cause. The later ones only pass it on."""
    return InputError(f"{what}: {_errors[0]}" if _errors else what)


def find_library() -> Path:
    """libllama under `ROPECHECK_GGML` or the conda environment: a prefix, or a build's folder."""
    variable = "ROPECHECK_GGML" if os.environ.get("ROPECHECK_GGML") else "CONDA_PREFIX"
    if not os.environ.get(variable):
        raise InputError(f"libllama was not found: {_REMEDY}")
    prefix = Path(os.environ[variable]).expanduser().absolute()
    name = "libllama.dylib" if sys.platform == "darwin" else "libllama.so"
    for folder in ("lib", "bin", "."):
        if (prefix / folder / name).is_file():
            return prefix / folder / name
    raise InputError(f"{prefix} (from {variable}) has no {name}: {_REMEDY}")


@cache
def library() -> Any:
    """libllama, and through it the ggml libraries that it links to."""
    path = find_library()
    try:
        lib: Any = ffi.dlopen(str(path))
    except OSError as error:
        raise InputError(f"libllama cannot be opened: {error}") from error
    lib.llama_log_set(_log, ffi.NULL)
    if not lib.ggml_backend_reg_count():
        lib.ggml_backend_load_all_from_path(os.fsencode(path.parent))
    lib.llama_backend_init()
    return lib


def version() -> str:
    """ggml's: libllama does not know its own."""
    return os.fsdecode(ffi.string(library().ggml_version()))


class Node(NamedTuple):
    """A tensor of the graph. It is valid only while it is being watched."""

    pointer: Any

    @property
    def name(self) -> str:
        return os.fsdecode(ffi.string(library().ggml_get_name(self.pointer)))

    @property
    def op(self) -> str:
        """Such as ROPE or SET_ROWS."""
        return os.fsdecode(ffi.string(library().ggml_op_name(self.pointer.op)))

    def source(self, index: int) -> "Node":
        return Node(self.pointer.src[index])

    def values(self) -> Array:
        """A copy from whichever device holds it, with ggml's four dimensions, slowest first."""
        raw = np.empty(library().ggml_nbytes(self.pointer), np.uint8)
        library().ggml_backend_tensor_get(self.pointer, ffi.from_buffer(raw.data), 0, raw.size)
        shape, strides = list(self.pointer.ne)[::-1], list(self.pointer.nb)[::-1]
        dtype = numpy_dtype(_FLOAT_TYPES[self.pointer.type])
        return np.ndarray(shape, dtype, raw, strides=strides).copy()


class Model:
    """A GGUF, loaded with llama.cpp's defaults, and so on a GPU if the build has one."""

    def __init__(self, path: Path) -> None:
        lib = library()
        _errors.clear()
        defaults = lib.llama_model_default_params()
        self.pointer = lib.llama_model_load_from_file(os.fsencode(path), defaults)
        if not self.pointer:
            raise _failure("llama.cpp refuses it")
        self.vocabulary_size = int(
            lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(self.pointer))
        )

    def close(self) -> None:
        library().llama_model_free(self.pointer)


class _ContextParameters:
    """`llama_context_params`, with the library's defaults."""

    # cb_eval and its argument, both null, and then type_k and type_v, both GGML_TYPE_F16.
    _AROUND_CALLBACK = (0, 0, 1 << 32 | 1)

    def __init__(self) -> None:
        self.struct = library().llama_context_default_params()

    def set_sizes(self, context: int, batch: int) -> None:
        """n_ctx, n_batch and n_ubatch are its first three fields."""
        ffi.cast("uint32_t *", self.struct.words)[0:3] = [context, batch, batch]

    def set_callback(self, callback: Any) -> None:
        words, size = tuple(self.struct.words), len(self._AROUND_CALLBACK)
        for index in range(len(words) - size):
            if words[index : index + size] == self._AROUND_CALLBACK:
                self.struct.words[index] = int(ffi.cast("uintptr_t", callback))
                return
        raise InputError("this libllama's context parameters are laid out in an unknown way")


class Context:
    """A context of `length` tokens. `watch` gets each node that `wants` picks, once computed."""

    BATCH = 64

    def __init__(
        self,
        model: Model,
        length: int,
        wants: Callable[[Node], bool],
        watch: Callable[[Node], None],
    ) -> None:
        self._raised: list[BaseException] = []

        def on_node(pointer: Any, asking: bool, _: Any) -> bool:
            if asking:
                return wants(Node(pointer))
            watch(Node(pointer))
            return True

        def on_error(_: Any, error: BaseException, __: Any) -> None:
            self._raised.append(error)

        self._callback = ffi.callback("bool(tensor *, bool, void *)", on_node, onerror=on_error)
        parameters = _ContextParameters()
        parameters.set_sizes(length, self.BATCH)
        parameters.set_callback(self._callback)
        _errors.clear()
        self._pointer = library().llama_init_from_model(model.pointer, parameters.struct)
        if not self._pointer:
            raise _failure("llama.cpp cannot make a context for it")
        library().llama_set_n_threads(self._pointer, _threads(), _threads())

    def clear(self) -> None:
        library().llama_memory_clear(library().llama_get_memory(self._pointer), False)

    def decode(self, tokens: list[int], positions: list[int] | None = None) -> None:
        """With no positions, llama.cpp goes on from what its cache holds."""
        ids = ffi.new("int32_t[]", tokens)
        places = ffi.NULL if positions is None else ffi.new("int32_t[]", positions)
        batch = ffi.new("batch *", {"n_tokens": len(tokens), "token": ids, "pos": places})
        _errors.clear()
        status = library().llama_decode(self._pointer, batch[0])
        library().llama_synchronize(self._pointer)
        if self._raised:
            raise self._raised.pop()
        if status:
            raise RuntimeError(str(_failure(f"llama_decode returned {status}")))

    def close(self) -> None:
        library().llama_free(self._pointer)


def _threads() -> int:
    """llama.cpp's default is four on any machine, and threads without a core spin."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return int(stated) if stated.isdigit() else max((os.cpu_count() or 1) // 2, 1)
