"""`ropecheck audit`: from a model in an engine to a run."""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

import msgspec

from ropecheck.audit.cache import audit_cache, is_saved_cache
from ropecheck.audit.engine import Loaded
from ropecheck.audit.opening import is_function, open_engine
from ropecheck.audit.passes import Passes
from ropecheck.audit.progress import Progress
from ropecheck.audit.scope import (
    Unseen,
    asked_scope,
    noise_notes,
    noise_scope,
    scope_phrases,
    unseen_in_engine,
    unseen_notes,
)
from ropecheck.audit.softmax import check_scales
from ropecheck.audit.source import check_source
from ropecheck.audit.subject import Subject, subject_of
from ropecheck.audit.targets import is_named
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.models.sources import ModelSource
from ropecheck.options.audit import AUDIT
from ropecheck.options.settings import Settings, settings_for
from ropecheck.results import CaseResult, Run
from ropecheck.run.builder import RunBuilder

_FOR_AN_ENGINE = ("device", "python", "engine_args", "skip", "max_tokens", "seed")
_NOT_FOR_A_CANARY = (*_FOR_AN_ENGINE, "dtype", "stored_as")


def audit_model(
    target: Any = None,
    *,
    engine: str | Callable[..., Any] | None = None,
    model: ModelSource | None = None,
    tokens: str | Path | Sequence[int] | None = None,
    contract: str = "rounding",
    **settings: Any,
) -> Run:
    """Check every layer's rotation in a model as an engine runs it, as `ropecheck audit` does.

    Args:
        target: a path or a Hugging Face id; or a loaded model of transformers or mlx-lm, or an
            onnxruntime session. A loaded one is run in this process, and left unchanged.
            Or a saved key cache, as a file or as arrays. With `canary=`, a URL or a file of logits.
        engine: as `--engine` takes it, or the function itself. By default the target decides.
        model: what to judge against, as `load_model` takes it. By default the config.json that
            the target was loaded from.
        tokens: for a cache of dumped keys, the prompt's token ids or a text file of them.
        settings: the other options of `ropecheck audit`, such as `dtype` and `max_position`.

    Raises:
        InputError: the engine is missing, or the target cannot be loaded or has no key cache.
    """
    options = settings_for(AUDIT, contract=contract, **settings)
    return run_audit(target, engine, model, options, tokens=tokens)


def run_audit(
    target: Any,
    engine: Any,
    model: ModelSource | None,
    settings: Settings,
    progress: Progress | None = None,
    tokens: str | Path | Sequence[int] | None = None,
) -> Run:
    """Audit a canary, a saved cache, or else a model in an engine."""
    tokens = settings.tokens if tokens is None else tokens
    if settings.canary is not None:
        from ropecheck.canary.driver import run_canary_audit

        _reject(settings, "--canary", _NOT_FOR_A_CANARY, model=model, tokens=tokens)
        return run_canary_audit(settings.canary, target, engine, settings, progress)
    # A model of MLX is a mapping of arrays too, but it can be called.
    if not callable(target) and is_saved_cache(target):
        _reject(settings, "a saved cache", _FOR_AN_ENGINE, engine=engine)
        return audit_cache(target, model, settings, tokens=tokens)
    if tokens is not None:
        raise InputError("--tokens is for a saved cache, and TARGET is not one")
    return _audit_engine(subject_of(target, engine, model, settings), settings, progress)


def _reject(settings: Settings, source: str, names: tuple[str, ...], **arguments: object) -> None:
    """An option that changed nothing would let the user believe that it had been tested."""
    given = [name for name in names if name in settings.changed()]
    given += [name for name, value in arguments.items() if value is not None]
    if flags := ", ".join(str(AUDIT.options[name].flag) for name in given):
        raise InputError(f"{source} has no use for {flags}; leave it out")


def _audit_engine(subject: Subject, settings: Settings, progress: Progress | None) -> Run:
    in_process = settings.in_process or subject.is_live
    with (
        RunBuilder(settings.replace(model=subject.model.name)) as builder,
        naming(subject.name) if subject.name else nullcontext(),
        closing(open_engine(subject.request, settings, in_process=in_process)) as opened,
    ):
        passes = Passes(subject, opened, builder, progress)
        passes.run()
        return _conclude(subject, opened.loaded, passes, builder)


def _conclude(subject: Subject, loaded: Loaded, passes: Passes, builder: RunBuilder) -> Run:
    results = [each.result for each in (*passes.rotations, *passes.sequences)] + passes.mishaps
    unseen = passes.unseen
    if passes.readings:
        call, lone = passes.readings[0]
        scales = list(check_scales(subject.expectation, lone))
        others = [*scales, *check_source(subject, loaded.token, lone, call.seq_len)]
        results += [each for each in others if isinstance(each, CaseResult)]
        unseen = [
            *unseen_in_engine(subject, loaded, lone),
            *([] if scales else [Unseen("the softmax scale")]),
            *(each for each in others if isinstance(each, Unseen)),
            *unseen,
        ]
    notes = [*unseen_notes(unseen), *noise_notes(passes.rotations)]
    if any(each.failed for each in results):
        results = [_with_users_fixes(subject, each) for each in results]
        notes += _notes_on_failure(subject)
    scope = (*asked_scope(builder.settings), *scope_phrases(unseen), *noise_scope(passes.rotations))
    return builder.conclude(
        results,
        [each.record for each in passes.rotations],
        notes=notes,
        command="audit",
        port=loaded.name + (f" with {subject.name}" if subject.name else ""),
        warnings=subject.model.warnings,
        scope=tuple(dict.fromkeys(scope)),
    )


def _with_users_fixes(subject: Subject, result: CaseResult) -> CaseResult:
    """Where a setting can cause a finding, its fix names the config key or the flag."""
    from ropecheck.diagnose.fixes import in_users_terms

    own_specs = [] if result.layer is None else subject.expectation.specs_of(result.layer)
    spec = next(filter(None, own_specs), None)
    if spec is None or not result.findings or is_function(subject.request.engine):
        return result
    where: Any = "llama.cpp" if subject.request.engine == "llama.cpp" else "config"
    architecture = (subject.own or subject.model).model_type
    findings = tuple(in_users_terms(each, spec, where, architecture) for each in result.findings)
    return msgspec.structs.replace(result, findings=findings)


def _notes_on_failure(subject: Subject) -> list[str]:
    if is_named(subject.request.target) or not (subject.is_own_source and is_named(subject.source)):
        return []
    return [
        f"The model was judged against the config in {subject.source}. If you changed its rotation "
        "on purpose, give that change as overrides=, or the config that you mean as model=."
    ]
