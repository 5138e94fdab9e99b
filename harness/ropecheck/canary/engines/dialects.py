"""How each kind of server is asked for logprobs, and where its reply has them."""

from collections.abc import Callable
from typing import Any, NamedTuple

# Each step's likeliest tokens, as an id or as text, with their logprobs.
Steps = list[list[tuple[int | str, float]]]
Body = dict[str, Any]

_STEPS = 2


class Dialect(NamedTuple):
    """
    Attributes:
        body: the request, from the prompt, the number of logprobs and the context that is needed.
        read: from the reply to its steps and the number of tokens in the prompt, if it says.
    """

    path: str
    takes_ids: bool
    body: Callable[[list[int] | str, int, int], Body]
    read: Callable[[Any], tuple[Steps, int | None]]


def _openai_body(prompt: list[int] | str, top: int, _context: int) -> Body:
    return {"prompt": prompt, "max_tokens": _STEPS, "temperature": 0, "logprobs": top}


def _mlx_body(prompt: list[int] | str, top: int, context: int) -> Body:
    return _openai_body(prompt, top, context) | {"logprobs": True, "top_logprobs": top}


def _ollama_body(prompt: list[int] | str, top: int, context: int) -> Body:
    """Without `raw` it applies a template, and without `truncate` it cuts a prompt silently."""
    options = {"num_predict": _STEPS, "temperature": 0, "repeat_penalty": 1, "num_ctx": context}
    switches = {"raw": True, "stream": False, "truncate": False, "shift": False, "logprobs": True}
    return {"prompt": prompt, "top_logprobs": top, "options": options, **switches}


def _from_entries(steps: list[Any]) -> Steps:
    return [
        [(each.get("id", each.get("token")), each["logprob"]) for each in step["top_logprobs"]]
        for step in steps
        if step.get("top_logprobs")
    ]


def _read_openai(reply: Any) -> tuple[Steps, int | None]:
    """llama-server and mlx_lm.server list entries as chat does. vLLM and SGLang give dicts."""
    logprobs = reply["choices"][0].get("logprobs") or {}
    steps = _from_entries(logprobs.get("content") or [])
    steps = steps or [list(step.items()) for step in logprobs.get("top_logprobs") or [] if step]
    return steps, (reply.get("usage") or {}).get("prompt_tokens")


def _read_ollama(reply: Any) -> tuple[Steps, int | None]:
    return _from_entries(reply.get("logprobs") or []), reply.get("prompt_eval_count")


OLLAMA = Dialect("/api/generate", False, _ollama_body, _read_ollama)
# In the order in which they are tried.
OPENAI = (
    Dialect("/v1/completions", True, _openai_body, _read_openai),
    Dialect("/v1/completions", False, _mlx_body, _read_openai),
    Dialect("/v1/completions", False, _openai_body, _read_openai),
)
