"""A server: finding out how to ask it, and turning its top logprobs back into logits."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from ropecheck.canary.design import Canary
from ropecheck.canary.engines.dialects import OLLAMA, OPENAI, Dialect, Steps
from ropecheck.canary.engines.endpoint import Endpoint
from ropecheck.canary.engines.protocol import NoAnswer
from ropecheck.canary.prompts import signature_prompt
from ropecheck.canary.vocabulary import FILLER, NARROW_LOGPROBS
from ropecheck.core.arrays import Array, Floats
from ropecheck.core.errors import InputError
from ropecheck.core.narrowing import fits

_NAMES = {"llamacpp": "llama-server", "vllm": "vLLM", "sglang": "SGLang"}
# A tokenizer may put a BOS token and a space before a text.
_MOST_ADDED = 2
_NO_LOGPROBS = "it returns no logprobs; start it with them enabled"


class Server:
    """`context` is the number of positions that the audit needs.

    Attributes:
        has_bfloat16_logprobs: every logprob so far was a bfloat16 number.
    """

    generates = True

    def __init__(self, canary: Canary, endpoint: Endpoint, context: int) -> None:
        self._vocabulary, self._endpoint, self._context = canary.vocabulary, endpoint, context
        self._ids = {text: token for token, text in enumerate(self._vocabulary.spellings)}
        self._signature = signature_prompt(canary)
        # How many tokens the server puts before a text. They stand in for the first fillers.
        self._added = 0
        self._model: str | None = None
        self.has_bfloat16_logprobs = True
        kind, dialects = self._identify()
        self.name = f"{kind} at {endpoint.url}"
        self._dialect, self._top = self._negotiate(dialects)
        self.is_ollama = self._dialect is OLLAMA
        self.gives_all_logits = self._top > NARROW_LOGPROBS

    def logits(self, tokens: Array) -> list[Floats]:
        steps, count = self._ask(self._dialect, tokens, self._top)
        if count is not None and count != len(tokens):
            did = "cuts the prompt" if count < len(tokens) else "adds tokens or a chat template"
            reason = f"it {did}: it counted {count:,} tokens in a prompt of {len(tokens):,}"
            raise NoAnswer(reason, "refused")
        if not steps:
            raise NoAnswer(_NO_LOGPROBS, "refused")
        return [self._as_logits(step) for step in steps]

    def _get(self, path: str, key: str) -> list[dict[str, Any]] | None:
        """The list under `key`, if the server has such a page."""
        try:
            reply = self._endpoint.request(path)
        except NoAnswer as problem:
            if problem.kind == "lost":
                raise
            return None
        found = reply.get(key) if isinstance(reply, dict) else None
        return (
            [each for each in found if isinstance(each, dict)] if isinstance(found, list) else None
        )

    def _identify(self) -> tuple[str, Sequence[Dialect]]:
        # Only Ollama has this page. llama-server imitates its /api/tags.
        if self._get("/api/ps", "models") is not None:
            names = [str(each.get("name")) for each in self._get("/api/tags", "models") or []]
            self._model = self._choose(names)
            return "Ollama", [OLLAMA]
        # mlx_lm.server lists every model on the disk, with no owner, and would load the one named.
        served = [each for each in self._get("/v1/models", "data") or [] if each.get("owned_by")]
        self._model = self._endpoint.model
        if not served:
            return "the server", OPENAI
        self._model = self._choose([str(each.get("id")) for each in served])
        return _NAMES.get(str(served[0]["owned_by"]), "the server"), OPENAI

    def _choose(self, names: list[str]) -> str:
        if self._endpoint.model:
            return self._endpoint.model
        likely = [name for name in names if "canary" in name.lower()] or names
        if len(likely) != 1:
            listed = self._endpoint.without_key(", ".join(likely[:10])) or "no model"
            raise InputError(f"it has {listed}; name the canary, as in {self._endpoint.url}#NAME")
        return likely[0]

    def _negotiate(self, dialects: Sequence[Dialect]) -> tuple[Dialect, int]:
        """The first way of asking that gives logprobs: all that a wide query shows, or else ten."""
        vocabulary = self._vocabulary
        tokens = self._signature
        wide = len(vocabulary.markers) + len(vocabulary.references) + 2
        refusals, has_answered = [], False
        for dialect, top in product(dialects, (wide, NARROW_LOGPROBS)):
            if top == wide and not dialect.takes_ids:
                continue
            try:
                steps, count = self._ask(dialect, tokens, top)
            except NoAnswer as problem:
                if problem.kind == "lost":
                    raise
                refusals.append(problem)
                continue
            has_answered = True
            # Where logprobs are keyed by text, plain tokens that print alike count as one.
            if steps and len(steps[0]) >= top - (top == wide):
                if count and not dialect.takes_ids and 0 < count - len(tokens) <= _MOST_ADDED:
                    self._added = count - len(tokens)
                return dialect, top
            if steps and top != wide:
                raise InputError(f"it returns {len(steps[0])} logprobs, and a canary needs {top}")
        if has_answered:
            raise InputError(_NO_LOGPROBS)
        raise refusals[min(1, len(refusals) - 1)]

    def _ask(self, dialect: Dialect, tokens: Array, top: int) -> tuple[Steps, int | None]:
        prompt: list[int] | str = tokens.tolist()
        if not dialect.takes_ids:
            prompt = "".join(self._vocabulary.spellings[token] for token in tokens[self._added :])
        body = dialect.body(prompt, top, self._context)
        if self._model is not None:
            body["model"] = self._model
        reply = self._endpoint.request(dialect.path, body)
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            steps, count = dialect.read(reply)
            numbers = [[(token, _number(value)) for token, value in step] for step in steps]
            return numbers, None if count is None else int(count)
        raise NoAnswer(f"{dialect.path} did not answer with a completion", "refused")

    def _as_logits(self, step: Sequence[tuple[int | str, float]]) -> Floats:
        """Every plain token has the logit 0, so any that is listed shows what to subtract."""
        logprobs = np.array([logprob for _, logprob in step], np.float32)
        self.has_bfloat16_logprobs &= fits(logprobs[np.isfinite(logprobs)], "bfloat16")
        named, plain = {}, []
        for token, logprob in step:
            if isinstance(token, str):
                number = token.removeprefix("token_id:")
                token = int(number) if number.isdecimal() else self._ids.get(token.strip(), FILLER)
            if token in self._vocabulary.named:
                named[token] = logprob
            else:
                plain.append(logprob)
        logits = np.zeros(self._vocabulary.size)
        logits[list(named)] = list(named.values())
        # Keys, and queries that are not in the prompt, have the logit 0 as well.
        zero = max(plain, default=min(named.values(), default=0))
        logits[list(named)] -= zero
        return logits if np.isfinite(zero) else logits * np.nan


def _number(logprob: Any) -> float:
    """JSON has no NaN, so servers write null."""
    return np.nan if logprob is None else float(logprob)
