"""The sequences of calls for a model: the fixed ones, those of `--search`, or that of `--calls`."""

from collections.abc import Iterable, Iterator
from functools import partial

from ropecheck.cases.for_model import grid_within, name_prefix, position_count, rotating_specs
from ropecheck.cases.limits import PositionLimits
from ropecheck.cases.operation import OperationRequest
from ropecheck.cases.search_steps import random_steps
from ropecheck.cases.sequence import CallSequence, ModelCalls
from ropecheck.cases.serving_steps import SCENARIOS, layer_steps
from ropecheck.cases.step_choices import Draws
from ropecheck.cases.steps import Step, format_steps, parse_steps
from ropecheck.core.files import naming
from ropecheck.models.model import Model
from ropecheck.options.settings import Settings

_PREFIX = "serving-"
CALLS_NAME = "given-calls"


def model_sequences(
    model: Model, settings: Settings, request: OperationRequest
) -> list[CallSequence]:
    """`request` converts the model's specs to the operation that the settings ask for."""
    by_type = _calls_by_type(model, settings, request)
    if settings.calls is not None:
        return _given(parse_steps(settings.calls), by_type)
    sequences = [sequence for calls in by_type for sequence in fixed_sequences(calls)]
    sequences += layer_sequences(by_type[0])
    if settings.search is not None:
        sequences += [_search(calls, settings.seed or 0) for calls in by_type]
    return [sequence for sequence in sequences if sequence.steps]


def _calls_by_type(model: Model, settings: Settings, request: OperationRequest) -> list[ModelCalls]:
    limits = PositionLimits(settings.max_position, settings.text_only)
    specs = [request.spec(spec) for spec in rotating_specs(model, query_scale=settings.query_scale)]
    of_type = {spec.layer_type: spec for spec in specs}
    layers = {
        index: of_type[spec.layer_type].replace(layer_index=index)
        for index, spec in enumerate(model.layers)
        if spec is not None and spec.layer_type in of_type
    }
    return [
        ModelCalls(
            spec=spec,
            dtype=settings.dtype or "float32",
            heads=(model.q_heads, model.kv_heads),
            end=position_count(model, spec, limits),
            fixed_heads=settings.heads == "model",
            max_tokens=settings.max_tokens,
            layers=layers,
            length_follows_calls=model.length == "call",
            has_images=spec.axes is not None and model.grid is None and not limits.text_only,
            grid=grid_within(model, limits),
        )
        for spec in specs
    ]


def _generates_text(calls: ModelCalls) -> bool:
    """No engine decodes with a vision tower, a backward kernel or a cache shift."""
    return calls.grid is None and calls.spec.op == "forward"


def _valid(steps: Iterable[Step], calls: ModelCalls) -> list[Step]:
    """Steps are written for a long context. Those that do not fit this one are dropped."""
    return [step for step in steps if calls.is_valid(step)]


def fixed_sequences(calls: ModelCalls) -> Iterator[CallSequence]:
    for scenario in SCENARIOS:
        if _generates_text(calls) or not scenario.generates:
            steps = _valid(scenario.steps(calls, Draws(scenario.name)), calls)
            name = name_prefix(calls.spec) + _PREFIX + scenario.name
            yield CallSequence(name, scenario.summary, calls, steps)


def layer_sequences(calls: ModelCalls) -> Iterator[CallSequence]:
    """One sequence for all layer types, since an engine goes back and forth between them."""
    if len(calls.layers) > 1:
        name = name_prefix(calls.spec.replace(layer_type=None)) + _PREFIX + "layers"
        yield CallSequence(name, "every layer in turn", calls, _valid(layer_steps(calls), calls))


def _search(calls: ModelCalls, seed: int) -> CallSequence:
    draw = partial(_draw, calls, seed)
    name = name_prefix(calls.spec) + _PREFIX + "search"
    return CallSequence(name, f"random requests from seed {seed}", calls, draw(0), draw)


def _draw(calls: ModelCalls, seed: int, number: int) -> list[Step]:
    draws = Draws(f"search {seed} {number}")
    return _valid(random_steps(calls, draws, generates=_generates_text(calls)), calls)


def _given(steps: list[Step], by_type: list[ModelCalls]) -> list[CallSequence]:
    for calls in by_type:
        for step in steps:
            if not calls.is_valid(step):
                with naming(f"--calls: in {format_steps([step])!r}"):
                    calls.require_valid(step)
    if all(step.layer is not None for step in steps):
        by_type = by_type[:1]
    return [
        CallSequence(name_prefix(calls.spec) + CALLS_NAME, "given by --calls", calls, steps)
        for calls in by_type
    ]
