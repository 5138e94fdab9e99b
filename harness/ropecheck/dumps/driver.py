"""`ropecheck judge`: from tensors that were dumped around a rotation to a run."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ropecheck.cases.case import MAX_ELEMENTS, MAX_TOKENS, require_size
from ropecheck.cases.for_model import rotating_specs
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import context, require_reach, spec_for_call
from ropecheck.cases.selection import settings_model
from ropecheck.core.arrays import FORMATS, Array, numpy_dtype
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.core.float_mode import standard_mode
from ropecheck.core.narrowing import fits, sixteen_bit_type
from ropecheck.core.spec import RopeSpec
from ropecheck.dumps.fitting import observation_of
from ropecheck.dumps.matching import Match, match_tensors
from ropecheck.dumps.reading import RawFormat, read_dump, tensors_within
from ropecheck.models.model import Model
from ropecheck.options.commands import JUDGE
from ropecheck.options.settings import Settings, settings_for
from ropecheck.ports.call.frameworks import to_numpy
from ropecheck.results import Run
from ropecheck.run.observations import judge_observations

_POSITION_NAMES = ("positions", "position_ids", "pos")


def judge_tensors(
    before: Any,
    after: Any,
    positions: Any,
    *,
    model: str | Path,
    shape: Sequence[int] | None = None,
    contract: str = "rounding",
    **settings: Any,
) -> Run:
    """Judge tensors from before and after a model's rotation, as `ropecheck judge` does.

    Args:
        before, after: each a file, `FILE:NAME`, an array, or a dict of arrays.
        positions: a file, `START:STOP`, or the numbers.
        shape: that of a file of raw values, whose type is the setting `dtype`.
        settings: the fields of `Settings`, such as `layout` and `layer_type`.
    """
    chosen = settings_for(JUDGE, model=str(model), contract=contract, **settings)
    return run_judge(chosen, [(before, after)], positions, shape)


@standard_mode()
def run_judge(
    settings: Settings,
    dumps: Sequence[tuple[Any, Any]],
    positions: Any,
    shape: Sequence[int] | None = None,
) -> Run:
    """Each of `dumps` is a before and an after."""
    model = settings_model(settings)
    if model is None:
        raise InputError("judge needs --model")
    spec = _only_spec(model).replace(op=settings.op or "forward")
    raw, at = RawFormat(shape, settings.dtype), _positions(positions)
    observations, notes = [], []
    for before, after in dumps:
        matches, passed_over = match_tensors(_tensors(before, raw), _tensors(after, raw))
        if others := [name for name in passed_over if name not in _POSITION_NAMES]:
            notes.append(f"These were taken for no q or k, and not judged: {', '.join(others)}.")
        for match in matches:
            with naming(match.name):
                observation, note = _observe(match, at, spec, settings)
            if model.length == "call":
                observation = replace(observation, spec=spec_for_call(spec, observation.positions))
            observations.append(observation)
            if note and note not in notes:
                notes.append(note)
    outputs = (str(after) if isinstance(after, str | Path) else "in memory" for _, after in dumps)
    return judge_observations(
        observations,
        settings,
        subject=", ".join(dict.fromkeys(outputs)),
        notes=[*notes, *_notes_on_reach(observations, spec)],
        warnings=model.warnings,
    )


def _notes_on_reach(observations: Sequence[Observation], spec: RopeSpec) -> list[str]:
    farthest = max(np.abs(each.positions).max() for each in observations)
    if spec.exponents is not None or not 0 < farthest < context(spec) // 2:
        return []
    return [
        f"The positions reach {farthest:,} in a context of {context(spec):,}. A fault in the slow "
        "pairs or in the scaling may show only further on."
    ]


def _only_spec(model: Model) -> RopeSpec:
    specs = rotating_specs(model)
    if len(specs) > 1:
        names = " or ".join(str(spec.layer_type) for spec in specs)
        raise InputError(f"{model.name} has several rotations: give --layer-type {names}")
    return specs[0]


def _tensors(source: Any, raw: RawFormat) -> dict[str, Array]:
    if isinstance(source, str | Path):
        return read_dump(source, raw)
    tensors = {name or "tensor": tensor for name, tensor in tensors_within(source)}
    if not tensors:
        raise InputError(f"a {type(source).__name__} is no file, array or dict of arrays")
    return tensors


def _positions(source: Any) -> Any:
    if not isinstance(source, str | Path):
        as_array = to_numpy(source)
        return source if as_array is None else as_array
    if span := re.fullmatch(r"\s*(-?\d{1,12})\s*:\s*(-?\d{1,12})\s*", str(source)):
        start, stop = int(span[1]), int(span[2])
        if not 1 <= stop - start <= MAX_TOKENS:
            raise InputError(f"positions {source}: expected 1 to {MAX_TOKENS:,} from START to STOP")
        require_reach(start, stop - 1)
        return np.arange(start, stop)
    with naming("--positions, which is a file or START:STOP"):
        tensors = read_dump(source, RawFormat())
        named = [name for name in _POSITION_NAMES if name in tensors] or list(tensors)
        if len(named) > 1:
            raise InputError(f"{source} has {', '.join(named)}; pick one as FILE:NAME")
    return tensors[named[0]]


def _observe(
    match: Match, positions: Any, spec: RopeSpec, settings: Settings
) -> tuple[Observation, str | None]:
    """The observation, and a note if it is not in the type that was saved."""
    if match.before.size > MAX_ELEMENTS // 2:
        raise InputError(
            f"{match.before.size:,} elements is past the limit of {MAX_ELEMENTS // 2:,}"
        )
    if match.before.shape != match.after.shape:
        shapes = (list(tensor.shape) for tensor in (match.before, match.after))
        raise InputError("its shape is {} before and {} after".format(*shapes))
    saved = [_as_floats(tensor, settings.dtype) for tensor in (match.before, match.after)]
    dtype, note = _computed_type(saved, settings.dtype)
    with np.errstate(over="ignore"):
        before, after = ({match.role: x.astype(numpy_dtype(dtype), copy=False)} for x in saved)
    observation = observation_of(before, after, positions, spec, settings.layout or "thd")
    require_size(observation.tokens, observation.before[match.role].shape[1], spec.head_dim)
    if not fits(saved[0], dtype):
        form = FORMATS[dtype]
        observation = replace(observation, input_error=form.roundoff, input_noise=form.smallest)
    return replace(observation, name=match.name), note


def _as_floats(tensor: Array, dtype: str | None) -> Array:
    """numpy has no bfloat16, so its bits are often saved as 16-bit integers."""
    if tensor.dtype.name in ("uint16", "int16") and dtype in ("bfloat16", "float16"):
        return tensor.view(numpy_dtype(dtype))
    if tensor.dtype.name not in (*FORMATS, "float64"):
        hint = "; if those are the bits of floats, give --dtype" if tensor.itemsize == 2 else ""
        raise InputError(f"it is {tensor.dtype}, which is no float type{hint}")
    return tensor


def _computed_type(saved: list[Array], stated: str | None) -> tuple[str, str | None]:
    """The type to judge the input and the output in, and a note on how it was found."""
    before, after = saved
    if stated is not None:
        if after.dtype.name != "float64" and not fits(after, stated):
            raise InputError(f"its outputs are not {stated} values, as --dtype says")
        return stated, None
    dtype = sixteen_bit_type(saved)
    if dtype and not before.dtype.name == after.dtype.name == dtype:
        wide = max(before.dtype, after.dtype, key=lambda each: each.itemsize)
        return dtype, (
            f"The values were saved as {wide}, but all are {dtype} values, and were judged as "
            "such. --dtype float32 turns that off."
        )
    if before.dtype == after.dtype and before.dtype.name in FORMATS:
        narrow = sixteen_bit_type([after]) if after.itemsize > 2 and np.any(after) else None
        return before.dtype.name, narrow and (
            f"The outputs are all {narrow} values, and the inputs are not. If the rotation is "
            f"meant to run in that type, give --dtype {narrow}."
        )
    dtype = after.dtype.name if after.dtype.name in FORMATS else "float32"
    return dtype, f"The inputs are {before.dtype} and the outputs {after.dtype}: judged as {dtype}."
