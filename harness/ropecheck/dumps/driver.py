"""`ropecheck judge`: from tensors that were dumped around a rotation to a run."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ropecheck.cases.case import MAX_TOKENS, require_size
from ropecheck.cases.for_model import rotating_specs
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import context, require_reach, spec_for_call
from ropecheck.cases.selection import settings_model
from ropecheck.core.arrays import FORMATS, Array, numpy_dtype
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.core.float_mode import standard_mode
from ropecheck.core.narrowing import fits
from ropecheck.core.spec import RopeSpec
from ropecheck.dumps.dtypes import as_floats, computed_type
from ropecheck.dumps.fitting import observation_of
from ropecheck.dumps.matching import Match, match_tensors
from ropecheck.dumps.reading import (
    MAX_TENSOR_ELEMENTS,
    RawFormat,
    read_dump,
    split_name,
    tensors_within,
)
from ropecheck.models.model import Model
from ropecheck.options.commands import JUDGE
from ropecheck.options.settings import Settings, settings_for
from ropecheck.ports.call.frameworks import to_numpy
from ropecheck.results import Run
from ropecheck.run.observations import judge_observations
from ropecheck.run.scope import model_phrases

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
    scope = model_phrases(model, checks_query_scale=False)
    if settings.layer_type is not None:
        scope.append(f"{settings.layer_type} layers only")
    for before, after in dumps:
        matches, passed_over = match_tensors(_tensors(before, raw), _tensors(after, raw))
        _require_two_sides(before, after, matches)
        if others := [name for name in passed_over if name not in _POSITION_NAMES]:
            notes.append(f"These are neither q nor k, and were not judged: {', '.join(others)}.")
        for match in matches:
            with naming(match.name):
                observation, note = _observe(match, at, spec, settings)
            _require_described(model, spec, observation)
            dtype = observation.before[match.role].dtype
            if (
                dtype.itemsize < max(match.before.itemsize, match.after.itemsize)
                and dtype.itemsize == 2
            ):
                scope.append(f"judged as {dtype.name}")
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
        notes=notes,
        scope=list(dict.fromkeys([*_scope(observations, spec), *scope])),
        warnings=model.warnings,
    )


def _require_two_sides(before: Any, after: Any, matches: Sequence[Match]) -> None:
    """A tensor that is compared with itself would look like a port that does not rotate."""
    if not isinstance(before, str | Path) or not isinstance(after, str | Path):
        return
    if split_name(before)[0].samefile(split_name(after)[0]):
        for match in matches:
            if match.name == match.name_after:
                raise InputError(
                    f"{match.name} of {before} is both --before and --after; pick each as FILE:NAME"
                )


def _require_described(model: Model, spec: RopeSpec, observation: Observation) -> None:
    beyond = model.beyond_context
    if beyond is not None and observation.positions.max() >= context(spec):
        raise InputError(
            f"{model.name} has {beyond.value}, which cannot be checked. Dump a shorter prompt, "
            f"or, if the engine does not apply it, pass --set {beyond.origin}=false"
        )


def _scope(observations: Sequence[Observation], spec: RopeSpec) -> Iterator[str]:
    """What the dump does not reach."""
    roles = {role for each in observations for role in each.before}
    if len(roles) == 1 and len(observations) == 1:
        yield "one tensor only"
    elif len(roles) == 1:
        yield "queries only" if "q" in roles else "keys only"
    positions = np.concatenate([each.positions.ravel() for each in observations])
    if spec.exponents is None and (positions.min() > 0 or positions.max() < context(spec) - 1):
        yield f"positions {positions.min():,} to {positions.max():,} of {context(spec):,}"
    if spec.axes and all((each.positions == each.positions[0]).all() for each in observations):
        yield "text only"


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
    if match.before.size > MAX_TENSOR_ELEMENTS:
        raise InputError(
            f"{match.before.size:,} elements is past the limit of {MAX_TENSOR_ELEMENTS:,}"
        )
    if match.before.shape != match.after.shape:
        shapes = (list(tensor.shape) for tensor in (match.before, match.after))
        raise InputError("its shape is {} before and {} after".format(*shapes))
    saved = [as_floats(tensor, settings.dtype) for tensor in (match.before, match.after)]
    is_quantised = settings.stored_as is not None and match.role == "k"
    dtype, note = computed_type(saved[0], saved[1], settings.dtype, is_quantised=is_quantised)
    with np.errstate(over="ignore"):
        before, after = ({match.role: x.astype(numpy_dtype(dtype), copy=False)} for x in saved)
    observation = observation_of(before, after, positions, spec, settings.layout or "thd")
    require_size(observation.tokens, observation.before[match.role].shape[1], spec.head_dim)
    if not fits(saved[0], dtype):
        form = FORMATS[dtype]
        observation = replace(observation, input_error=form.roundoff, input_noise=form.smallest)
    return replace(observation, name=match.name), note
