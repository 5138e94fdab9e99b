"""`ropecheck audit --canary`: from an engine that has a canary loaded to a run."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ropecheck.audit.results import unchecked
from ropecheck.audit.scope import scope_phrases, unseen_in_model
from ropecheck.canary.collecting import Progress, collect
from ropecheck.canary.config import requiring_keys
from ropecheck.canary.design import Canary, CanaryLayer
from ropecheck.canary.engines.endpoint import Endpoint
from ropecheck.canary.engines.function import LogitFunction
from ropecheck.canary.engines.logits_file import LogitsFile
from ropecheck.canary.engines.protocol import LogitSource, NoAnswer
from ropecheck.canary.engines.server import Server
from ropecheck.canary.folder import Manifest, listed_tokens, read_manifest
from ropecheck.canary.judging import judge_series, series_of
from ropecheck.canary.precision import slow_pairs
from ropecheck.canary.prompts import Prompt, plan
from ropecheck.canary.readings import require_canary
from ropecheck.canary.series import DECODING, Series
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.core.float_mode import standard_mode
from ropecheck.options.settings import Settings
from ropecheck.results import CaseResult, Run
from ropecheck.run.builder import RunBuilder

# A server needs room in its context for the tokens that it generates.
_GENERATED = 4
_BARE_ADDRESS = re.compile(r"[\w.-]+:\d+(/.*)?")
_CONFIGURED = (
    "The engine chooses its frequencies by the context that it is configured for, and not by each "
    "prompt's length. That is a common convention, so it was judged as length=configured."
)


def run_canary_audit(
    directory: str | Path,
    target: str | Path | None,
    engine: str | Callable[..., Any] | None,
    settings: Settings,
    progress: Progress | None = None,
) -> Run:
    """Read the canary in `directory` back from `target`, a URL or a file, or else from `engine`.

    Raises:
        InputError: the engine cannot be reached, or does not run this canary on the prompts given.
    """
    if (target is None) == (engine is None):
        raise InputError(
            "--canary needs one of a URL, a file of logits or --engine file.py:function"
        )
    manifest = read_manifest(Path(directory))
    with naming(directory), requiring_keys():
        canary = Canary(manifest.model, manifest.config, settings.overrides)
        _reject_conventions(canary, settings)
        layers = _chosen_layers(canary, settings.layer_type)
    end = min(canary.context, settings.max_position or canary.context)
    source, prompts, gaps = _open(canary, manifest, target, engine, end, settings.timeout)
    if isinstance(source, LogitsFile) and settings.max_position:
        # A file has only the listed prompts, which may end well before the limit.
        settings = settings.replace(max_position=1 + max(each.position for each in prompts))
    prompts = [prompt for prompt in prompts if canary.layer(prompt.layer) in layers]

    with RunBuilder(settings.replace(model=canary.name)) as builder, np.errstate(all="ignore"):
        with _reporting(source.name):
            require_canary(canary, source)
            readings, missed = collect(canary, source, prompts, progress)
        with standard_mode():
            series, is_configured = series_of(canary, readings)
            records = judge_series(builder, canary, source, series)
        results = [*(record.result for record in records), *missed, *gaps]
        if source.generates and not any(result.failed for result in results):
            results += _undecoded(series)
        slow = _slow_pairs(series)
        return builder.conclude(
            results,
            records,
            notes=[*slow, *([_CONFIGURED] if is_configured else [])],
            command="audit",
            port=source.name,
            warnings=canary.expected.warnings,
            scope=tuple(_scope(canary, source, series, settings, has_slow_pairs=bool(slow))),
        )


@contextmanager
def _reporting(name: str) -> Iterator[None]:
    with naming(name):
        try:
            yield
        except NoAnswer as problem:
            raise InputError(str(problem)) from problem


def _reject_conventions(canary: Canary, settings: Settings) -> None:
    """How an engine lays out its channels, or where it puts the magnitude, cancels in q·k."""
    keys = {text.partition("=")[0].strip() for text in settings.overrides}
    layouts = [
        {(spec.head_dim, spec.rotary_dim, spec.rotary_offset, spec.pairing) for spec in model.specs}
        for model in (canary.model, canary.expected)
    ]
    if settings.pairing or "mscale_in" in keys or layouts[0] != layouts[1]:
        raise InputError(
            "a canary shows q·k, whatever the engine's pairing and conventions are; leave them out"
        )


def _chosen_layers(canary: Canary, layer_type: str | None) -> list[CanaryLayer]:
    layers = [layer for layer in canary.layers if layer_type in (None, layer.kind)]
    if not layers:
        kinds = ", ".join(sorted({layer.kind for layer in canary.layers}))
        raise InputError(f"it has no layer type {layer_type}, only {kinds}")
    return layers


def _open(
    canary: Canary,
    manifest: Manifest,
    target: str | Path | None,
    engine: str | Callable[..., Any] | None,
    end: int,
    timeout: float,
) -> tuple[LogitSource, list[Prompt], list[CaseResult]]:
    """The source, its prompts, and a result for the positions that it cannot be asked about."""
    if engine is not None:
        return LogitFunction(canary, engine), plan(canary, end), []
    assert target is not None
    if isinstance(target, str) and "://" in target:
        endpoint = Endpoint(target, timeout)
        prompts = plan(canary, end, generated=_GENERATED)
        with _reporting(endpoint.url):
            return Server(canary, endpoint, end), prompts, []
    if not Path(target).exists() and _BARE_ADDRESS.fullmatch(str(target)):
        raise InputError(f"{target}: no such file; for a server, write http://{target}")
    source = LogitsFile(canary, Path(target), listed_tokens(canary, manifest.prompts))
    plan(canary, end)  # It refuses an end that leaves too few prompts.
    listed = 1 + max(prompt.position for prompt in manifest.prompts)
    gaps = []
    if listed < end:
        reason = f"the canary lists prompts of up to {listed:,} tokens only"
        gaps.append(unchecked("unlisted positions", reason, scope_flags=f"--max-position {listed}"))
    return source, [prompt for prompt in manifest.prompts if prompt.position < end], gaps


def _undecoded(series: Sequence[Series]) -> list[CaseResult]:
    if any(each.label == DECODING for each in series):
        return []
    return [unchecked(DECODING, "the server did not generate the likeliest token and then another")]


def _slow_pairs(series: Sequence[Series]) -> list[str]:
    """A note for each layer type that has some."""
    notes = []
    for kind in dict.fromkeys(each.layer.kind for each in series):
        of_type = [each for each in series if each.layer.kind == kind]
        if slow := slow_pairs(of_type):
            where = f" of the {kind} layers" if len(of_type) < len(series) else ""
            which = f"Pairs {slow[0]} to {slow[-1]}" if len(slow) > 1 else f"Pair {slow[0]}"
            verb = "are" if len(slow) > 1 else "is"
            distance = max(int((each.positions - each.starts).max()) for each in of_type)
            notes.append(
                f"{which}{where} {verb} too slow to read at this precision: the turn over "
                f"{distance:,} positions is within the noise. Only a gross fault would show."
            )
    return notes


def _scope(
    canary: Canary,
    source: LogitSource,
    series: Sequence[Series],
    settings: Settings,
    *,
    has_slow_pairs: bool,
) -> Iterator[str]:
    if series:
        yield f"q·k to within {max(each.allowance for each in series):.2g}"
    if has_slow_pairs:
        yield "without the slowest pairs"
    if settings.max_position and settings.max_position < canary.context:
        yield f"positions below {settings.max_position:,}"
    if settings.layer_type:
        yield f"{settings.layer_type} only"
    if any(spec.axes for spec in canary.model.specs):
        yield "text only"
    yield from scope_phrases(list(unseen_in_model(canary.model)))
    if not source.generates:
        yield "prefill only"
