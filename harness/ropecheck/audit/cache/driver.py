"""`ropecheck audit CACHE`: from saved keys to a run.

In layer 0 a key depends only on its token and its position, so any token that occurs twice shows
the rotation between the two. Later layers see the earlier tokens too, so their input repeats only
for as long as the prompt is one token over and over.
"""

from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ropecheck import oracle
from ropecheck.audit.cache import prompt
from ropecheck.audit.cache.conventions import reader_for
from ropecheck.audit.cache.formats import open_cache
from ropecheck.audit.cache.layers import CacheReader, Tokens, judge_layer
from ropecheck.audit.cache.saved import SavedCache, SavedLayer
from ropecheck.audit.cache.scope import unseen_in_cache
from ropecheck.audit.cache.weights import check_with_weights, open_weights
from ropecheck.audit.expectation import Expectation
from ropecheck.audit.explaining import with_causes
from ropecheck.audit.layers import Judged, skipped_layer
from ropecheck.audit.results import LayerKey, unchecked
from ropecheck.audit.scope import noise_notes, noise_scope, scope_phrases, unseen_notes
from ropecheck.audit.source import ORDER
from ropecheck.cases.for_model import rotating_specs
from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.core.float_mode import standard_mode
from ropecheck.models import load_model
from ropecheck.models.sources import ModelSource
from ropecheck.options.settings import Settings
from ropecheck.results import CaseResult, Run
from ropecheck.run.builder import RunBuilder

# A prompt that starts with fewer copies of one token shows too little of the later layers.
_SHORTEST_RUN = 8


@standard_mode()
def audit_cache(
    target: Any,
    model: ModelSource | None,
    settings: Settings,
    *,
    tokens: prompt.TokenSource | None = None,
) -> Run:
    """Judge saved keys against a model.

    Args:
        target: a llama.cpp slot or prompt cache, or keys in a file or in arrays.
        tokens: the prompt's ids. Without them, dumped keys must be those of one repeated token.
    """
    if model is None:
        raise InputError("a saved cache does not say which model it is of: give --model")
    read = partial(load_model, model, overrides=settings.overrides, layer_type=settings.layer_type)
    expected = read(pairing=settings.pairing)
    rotating_specs(expected)
    expectation = Expectation(expected, layer_type=settings.layer_type)
    cache = open_cache(target, expectation, settings.dtype, settings.stored_as)
    name = str(target) if isinstance(target, str | Path) else "in memory"
    with naming(name):
        known_ids = prompt.token_ids(cache, tokens)
        cache = prompt.within(cache, known_ids, settings.max_position)
    weights = open_weights(model, known_ids)
    # A converter may reorder K's rows for the other pairing. Only the weights can tell if it did.
    is_converted = cache.is_llama_cpp and expected.file_format != "gguf"
    any_pairing = settings.pairing is None and (is_converted or weights is not None)
    with naming(name):
        reader = reader_for(cache, expectation, known_ids, any_pairing=any_pairing)
    ids = np.zeros(reader.length, np.int64) if known_ids is None else known_ids
    repeating = {
        index: found
        for index, layer in cache.layers.items()
        if expectation.is_chosen(index) and (found := _repeating(index, layer, ids))
    }

    with RunBuilder(settings.replace(model=expected.name)) as builder:
        judged = _judge_layers(builder, reader, cache, repeating)
        results = [each.result for each in judged]
        if weights is not None and 0 in repeating:
            source = read() if settings.pairing else expected
            first = cache.layers[0], repeating[0], results[0]
            results += check_with_weights(weights, source, reader, *first)
        has_order = any(result.name == ORDER for result in results)
        if (pairing := reader.expectation.pairing) and not (is_converted or has_order):
            why = f"its keys pair {pairing} channels, and the weights do not show that they may"
            results.append(unchecked(ORDER, why, scope_flags=f"--pairing {pairing}"))
        has_weights = weights is not None
        unseen = list(unseen_in_cache(expected, cache, repeating, results, has_weights=has_weights))
        return builder.conclude(
            [_with_fixes(result, expectation, cache) for result in results],
            [each.record for each in judged],
            notes=[*unseen_notes(unseen), *noise_notes(judged)],
            scope=(*scope_phrases(unseen), *noise_scope(judged)),
            command="audit",
            port=f"{cache.kind} {name}",
            warnings=expected.warnings,
        )


def _repeating(index: int, layer: SavedLayer, ids: Array) -> Tokens | None:
    """The layer's tokens whose input depends on their id alone."""
    rows = np.argsort(layer.positions, kind="stable")
    if index > 0:
        run = int(np.argmax(np.append(ids != ids[0], True)))
        if run < min(_SHORTEST_RUN, len(ids)):
            return None
        rows = rows[layer.positions[rows] < run]
    return Tokens(rows, ids[layer.positions[rows]]) if rows.size else None


def _judge_layers(
    builder: RunBuilder, reader: CacheReader, cache: SavedCache, repeating: dict[int, Tokens]
) -> list[Judged]:
    judged = [judge_layer(builder, reader, i, cache.layers[i], repeating[i]) for i in repeating]
    if not any(reader.expectation.specs_of(index) != [None] for index in repeating):
        why = "no layer that rotates has an input that repeats; use a prompt of one repeated token"
        judged.append(skipped_layer(LayerKey(next(iter(cache.layers)), "rotation"), why))
    magnitude = max(map(oracle.magnitude, reader.expectation.model.specs), key=lambda m: abs(m - 1))
    return with_causes(builder, judged, magnitude)


def _with_fixes(result: CaseResult, expectation: Expectation, cache: SavedCache) -> CaseResult:
    """llama.cpp's user can set a flag. The author of an engine wants the findings' own fixes."""
    if not (result.findings and cache.is_llama_cpp):
        return result
    from ropecheck.diagnose.fixes import in_users_terms

    model = expectation.model
    spec = next(filter(None, expectation.specs_of(result.layer or 0)), model.specs[0])
    architecture = model.model_type if model.file_format == "gguf" else None
    findings = (in_users_terms(each, spec, "llama.cpp", architecture) for each in result.findings)
    return msgspec.structs.replace(result, findings=tuple(findings))
