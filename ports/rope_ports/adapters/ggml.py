"""ggml as a port: its rope operators on the CPU, called through cffi.

    micromamba create -y -p .ggml -c conda-forge --no-deps 'llama.cpp=9222=cpu*'
    ROPECHECK_GGML=.ggml ropecheck run --port ggml --contract budget --reference iterated

ggml computes the angles and the rotation. This file turns a spec into the best arguments that the
operator can take. llama.cpp's converter and loader do not always pass those: `--port llama.cpp`
checks them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rope_ports.adapters.common import Array, require_rotation_alone
from ropecheck import RopeSpec, Unsupported
from ropecheck.core.ggml import (
    NUMPY_TYPES,
    ffi,
    find_library,
    open_cpu_backend,
    open_library,
    text_of,
)
from ropecheck.core.scalings import DynamicNTK, Linear, Llama3, LongRope, Proportional, Yarn
from ropecheck.core.spec import section_axes

# The values of GGML_ROPE_TYPE_* in ggml.h.
_NORMAL, _NEOX, _MROPE, _IMROPE = 0, 2, 8, 40
_AXES = 4
_STILL = 1e30  # the divisor of a pair that must not turn

ffi.cdef("""
    typedef struct context context;
    typedef struct graph graph;
    typedef struct { size_t size; void *memory; bool no_alloc; } arena;

    context *ggml_init(arena);
    void ggml_free(context *);
    tensor *ggml_new_tensor(context *, int, int, const int64_t *);
    void *ggml_get_data(const tensor *);
    graph *ggml_new_graph(context *);
    void ggml_build_forward_expand(graph *, tensor *);
    int ggml_graph_compute_with_ctx(context *, graph *, int);

    typedef tensor *plain(context *, tensor *, tensor *, tensor *, int, int, int,
                          float, float, float, float, float, float);
    typedef tensor *multi(context *, tensor *, tensor *, tensor *, int, int *, int, int,
                          float, float, float, float, float, float);
    plain ggml_rope_ext, ggml_rope_ext_back;
    multi ggml_rope_multi, ggml_rope_multi_back;
    tensor *ggml_rope_set_truncate(tensor *, bool);
""")


# Opened on import, so that a missing library is one error and not one for each case.
_base = open_library(find_library("libggml-base"), "ggml_version")
_cpu = open_cpu_backend()


class _Scaling(NamedTuple):
    """The operators' last arguments, in their order and under their names."""

    n_ctx_orig: int
    freq_base: float
    freq_scale: float = 1.0
    ext_factor: float = 0.0
    attn_factor: float = 1.0
    beta_fast: float = 0.0
    beta_slow: float = 0.0


def version() -> str:
    return text_of(_base.ggml_version())


def port(q: Array, k: Array, positions: Array, spec: RopeSpec) -> tuple[Array, Array]:
    """q and k are `[tokens, heads, head_dim]`, in float32 or float16."""
    require_rotation_alone(spec, ("forward", "backward"))
    if spec.exponents is not None:
        raise Unsupported("this adapter cannot pass exponents")
    rows = position_rows(q, positions, spec)
    layout, (scaling, divisors) = _layout(spec), _scaling(spec)
    operator = "ggml_rope_ext" if spec.axes is None else "ggml_rope_multi"
    if (spec.direction < 0) != (spec.op == "backward"):
        operator += "_back"
    arguments = (spec.rotary_dim, *layout, *scaling)
    truncate = not isinstance(spec.scaling, Yarn) or spec.scaling.truncate

    def rotate(x: Array) -> Array:
        # It rotates the start of a head, so an engine cuts off what comes before the block.
        before, rest = np.split(x, [spec.rotary_offset], axis=-1)
        result = _compute(operator, [rest, rows, divisors], arguments, truncate=truncate)
        return np.concatenate((before, result), axis=-1)

    return rotate(q), rotate(k)


def position_rows(x: Array, positions: Array, spec: RopeSpec) -> Array:
    """The positions as the operators take them. It declines a case that they cannot."""
    if x.dtype.name not in ("float32", "float16"):
        raise Unsupported(f"ggml's rope does not take {x.dtype.name} on the CPU")
    if spec.output_pairing != spec.pairing:
        raise Unsupported("ggml's rope writes each pair where it read it")
    if (positions.astype(np.int32) != positions).any():
        raise Unsupported("ggml's positions are int32")
    if spec.axes is not None:
        # llama.cpp leaves the fourth row zero too, for text and for images.
        positions = np.pad(positions, ((0, _AXES - spec.axis_count), (0, 0)))
    return positions.astype(np.int32).ravel()


def replay(parameters: bytes, x: Array, rows: Array, divisors: Array | None) -> Array:
    """Run a rope node that has these `op_params`, as another graph had it, on other inputs."""
    _, rotary_dim, mode = np.frombuffer(parameters, np.int32)[:3].tolist()
    has_axes = bool(mode & _MROPE)
    if rotary_dim > x.shape[-1] or len(rows) != len(x) * (_AXES if has_axes else 1):
        raise Unsupported("the rope node takes other channels or axes than the model's config has")
    operator = "ggml_rope_multi" if has_axes else "ggml_rope_ext"
    layout = ([0] * _AXES, mode) if has_axes else (mode,)
    # The operator only checks these against the shapes. Then `parameters` replace them.
    arguments = (rotary_dim, *layout, *_Scaling(0, 1))
    return _compute(operator, [x, rows, divisors], arguments, parameters)


def _layout(spec: RopeSpec) -> tuple[int] | tuple[list[int], int]:
    """The mode, and before it the sections if there are axes."""
    if spec.axes is None:
        return (_NEOX if spec.pairing == "half" else _NORMAL,)
    if spec.pairing != "half":
        raise Unsupported("ggml_rope_multi has only the half pairing")
    sections = [spec.axes.count(axis) for axis in range(_AXES)]
    if spec.axes == section_axes(sections, interleaved=False):
        return sections, _MROPE
    if spec.axes == section_axes(sections[:3], interleaved=True):
        return sections, _IMROPE
    raise Unsupported("ggml_rope_multi takes up to four axes in runs, or three dealt in turn")


def _scaling(spec: RopeSpec) -> tuple[_Scaling, Array | None]:
    """The arguments, and a divisor of each pair's frequency if the scaling needs them."""
    plain = _Scaling(0, spec.theta)
    dim, length = spec.rotary_dim, spec.seq_len or 0
    match scaling := spec.scaling:
        case Linear():
            return plain._replace(freq_scale=1 / scaling.factor), None
        case DynamicNTK() if length > scaling.original_max_position and dim > 2:
            stretch = 1 + scaling.factor * (length / scaling.original_max_position - 1)
            return plain._replace(freq_base=spec.theta * stretch ** (dim / (dim - 2))), None
        case Yarn():
            return _yarn(spec.theta, scaling), None
        case Llama3():
            return plain, _llama3_divisors(spec, scaling).astype(np.float32)
        case LongRope():
            table, m = scaling.short_factor, scaling.short_mscale
            if length > scaling.original_max_position:
                table, m = scaling.long_factor, scaling.long_mscale
            growth = math.log(max(scaling.factor, 1), scaling.original_max_position)
            m = m or scaling.attention_factor or math.sqrt(1 + growth)
            return plain._replace(attn_factor=m), np.array(table, np.float32)
        case Proportional():
            divisors = np.full(spec.pairs, _STILL, np.float32)
            divisors[: scaling.turning_pairs(dim)] = 1
            return plain._replace(freq_scale=1 / scaling.factor), divisors
    return plain, None


def _yarn(theta: float, yarn: Yarn) -> _Scaling:
    if yarn.formula != "published":
        raise Unsupported("ggml has only the published YaRN formula")
    if yarn.original_max_position >= 2**31:
        raise Unsupported("ggml's original context length is an int32")
    growth = 0.1 * math.log(max(yarn.factor, 1))
    m = 1 + growth
    if yarn.mscale and yarn.mscale_all_dim:
        m = (1 + growth * yarn.mscale) / (1 + growth * yarn.mscale_all_dim)
    return _Scaling(
        n_ctx_orig=yarn.original_max_position,
        freq_base=theta,
        freq_scale=1 / yarn.factor,
        ext_factor=1.0,
        # The operator multiplies this by 1 + 0.1 · ln(factor) itself.
        attn_factor=(yarn.attention_factor or m) / (1 + 0.1 * math.log(yarn.factor)),
        beta_fast=yarn.beta_fast,
        beta_slow=yarn.beta_slow,
    )


def _llama3_divisors(spec: RopeSpec, scaling: Llama3) -> Array:
    wavelengths = math.tau * spec.theta ** (np.arange(spec.pairs) / spec.pairs)
    turns = scaling.original_max_position / wavelengths
    low, high = scaling.low_freq_factor, scaling.high_freq_factor
    kept = np.clip((turns - low) / (high - low), 0, 1) if high > low else turns > low
    return np.asarray(1 / (kept + (1 - kept) / scaling.factor))


def _compute(
    operator: str,
    inputs: list[Any],
    arguments: tuple[Any, ...],
    parameters: bytes = b"",
    truncate: bool = True,
) -> Array:
    """Run one operator on arrays, some of which may be None. The result is like the first."""
    x = inputs[0]
    # Room for the inputs, the result, the graph and the operator's scratch space.
    size = x.nbytes + sum(array.nbytes for array in inputs if array is not None) + (1 << 20)
    context = _base.ggml_init((size, ffi.NULL, False))

    def contents(tensor: Any, like: Array) -> Array:
        memory = ffi.buffer(_base.ggml_get_data(tensor), like.nbytes)
        return np.ndarray(like.shape, like.dtype, memoryview(memory))

    def tensor_of(array: Array | None) -> Any:
        if array is None:
            return ffi.NULL
        kind = NUMPY_TYPES[array.dtype.name]
        tensor = _base.ggml_new_tensor(context, kind, array.ndim, array.shape[::-1])
        contents(tensor, array)[...] = array
        return tensor

    try:
        result = getattr(_base, operator)(context, *map(tensor_of, inputs), *arguments)
        ffi.memmove(result.op_params, parameters, len(parameters))
        # ggml 1.0 has this function. 0.12 always truncates YaRN's ramp.
        if not truncate and hasattr(_base, "ggml_rope_set_truncate"):
            _base.ggml_rope_set_truncate(result, False)
        graph = _base.ggml_new_graph(context)
        _base.ggml_build_forward_expand(graph, result)
        if status := _cpu.ggml_graph_compute_with_ctx(context, graph, 1):
            raise RuntimeError(f"ggml_graph_compute_with_ctx returned {status}")
        return contents(result, x).copy()
    finally:
        _base.ggml_free(context)
