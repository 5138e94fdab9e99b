"""From a canary's logits to the cosine and sine of each pair."""

from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.canary.design import Canary, CanaryLayer, by_pair
from ropecheck.canary.engines.protocol import LogitSource, NoAnswer
from ropecheck.canary.prompts import Prompt, signature_prompt
from ropecheck.canary.vocabulary import HEADS, Query
from ropecheck.core.arrays import Array, Floats
from ropecheck.core.errors import InputError


class Reading(NamedTuple):
    """q·k in every pair, for one query.

    Attributes:
        position: the query's. It is one past the prompt's if the query was decoded.
        values: complex `[head_dim / 2]`. In a right engine each is m² · exp(i · frequency ·
            distance), and 1 in the channels that do not rotate.
    """

    prompt: Prompt
    position: int
    values: Array

    @property
    def is_decoded(self) -> bool:
        return self.position > self.prompt.position


class KeysUnseen(Exception):
    """The query gave a key no attention at all, so the prompt shows nothing of the rotation."""


def require_canary(canary: Canary, source: LogitSource) -> None:
    """The signature's logits come from its embedding alone, whatever the rotation does."""
    logits = source.logits(signature_prompt(canary))[0]
    if not np.isfinite(logits).all():
        raise InputError("its logits are not finite, even for a prompt with no keys and no query")
    markers = np.array(canary.vocabulary.signature_markers)
    ranked = markers[np.argsort(-logits[markers], kind="stable")]
    if ranked.tolist() != canary.signature or logits[markers].min() <= 0:
        raise InputError(
            f"its logits are not those of this canary of {canary.name}: it has another model "
            "loaded, or it adds tokens or a chat template after the prompt"
        )


def read_prompt(
    canary: Canary, layer: CanaryLayer, source: LogitSource, prompt: Prompt
) -> list[Reading]:
    """The reading of the prompt's query and, if the source decoded the query again, of that one."""
    queries = (layer.tokens.wide,) if source.gives_all_logits else layer.tokens.narrow
    scores = np.zeros((2, len(layer.tokens.keys), HEADS))
    steps = len(scores)
    for query in queries:
        logits = source.logits(prompt.tokens(layer, query))
        if logits[0][query.token] <= 0:
            raise NoAnswer("the logits are not of the prompt's last token: it was cut", "refused")
        # The query is its own likeliest successor, unless the scores are far too large.
        repeats = len(logits) > 1 and np.argmax(logits[0]) == query.token
        steps = min(steps, 2 if repeats and not logits[1][query.token] <= 0 else 1)
        for step in range(steps):
            shown = np.ix_(query.keys, query.heads)
            scores[step][shown] = _scores(canary, query, logits[step], step + 1)
    readings = []
    for step in range(steps):
        position = prompt.position + step
        values = by_pair(scores[step]) / layer.gains / query_factor(layer, position)
        readings.append(Reading(prompt, position, values))
    return readings


def query_factor(layer: CanaryLayer, position: int) -> float:
    if layer.query_scale is None:
        return 1.0
    return float(oracle.query_factors(layer.query_scale, np.array([position]))[0])


def _scores(canary: Canary, query: Query, logits: Floats, queries: int) -> Floats:
    """`[keys, heads]`. Each of the `queries` so far has the score 0, and adds to the reference."""
    vocabulary = canary.vocabulary
    logits = _uncapped(logits, canary.text.get("final_logit_softcapping"))
    markers = logits[[[vocabulary.marker(key, head) for head in query.heads] for key in query.keys]]
    references = logits[[vocabulary.references[head] for head in query.heads]] / queries
    if (markers <= 0).all(axis=1).any():
        raise KeysUnseen
    scores = np.log(markers / references)
    return _uncapped(scores, canary.text.get("attn_logit_softcapping"))


def _uncapped(values: Floats, cap: float | None) -> Floats:
    return cap * np.arctanh(values / cap) if cap else values
