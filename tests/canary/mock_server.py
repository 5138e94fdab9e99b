"""A server on loopback that answers as vLLM, mlx_lm.server or Ollama does, with a numpy engine."""

import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np


@dataclass
class Mock:
    """
    Attributes:
        prepare: what it does to a prompt's tokens.
        reply: a function of the path and the body. What it returns, if anything, is the answer.
    """

    engine: object
    kind: str = "vllm"
    most_logprobs: int = 20
    models: tuple = ("canary",)
    prepare: object = list
    decode: object = None
    reply: object = None
    requests: list = field(default_factory=list)

    def __post_init__(self):
        tokenizer = json.loads((self.engine.directory / "tokenizer.json").read_text("utf-8"))
        self.ids = tokenizer["model"]["vocab"]
        self.texts = list(self.ids)

    def answer(self, path, body):
        if self.reply and (special := self.reply(path, body)):
            return special
        if self.kind == "ollama":
            if path in ("/api/ps", "/api/tags"):
                return 200, {"models": [{"name": name} for name in self.models]}
            assert (path, body["raw"], body["truncate"]) == ("/api/generate", True, False)
            steps, count = self._generate(body["prompt"], body["top_logprobs"])
            return 200, {"logprobs": self._entries(steps), "prompt_eval_count": count}
        if path == "/v1/models":
            owner = {"owned_by": "vllm"} if self.kind == "vllm" else {}
            return 200, {"data": [{"id": name, **owner} for name in self.models]}
        if path != "/v1/completions":
            return 404, {"detail": "Not Found"}
        if self.kind == "mlx":
            if body["logprobs"] is not True:
                return 400, {"error": "logprobs must be of type bool"}
            steps, count = self._generate(body["prompt"], body["top_logprobs"])
            logprobs = {"content": self._entries(steps)}
        elif body["logprobs"] > self.most_logprobs:
            return 400, {"error": {"message": "too many logprobs"}}
        else:
            steps, count = self._generate(body["prompt"], body["logprobs"])
            logprobs = {"top_logprobs": steps}
        return 200, {"choices": [{"logprobs": logprobs}], "usage": {"prompt_tokens": count}}

    def _entries(self, steps):
        return [
            {"top_logprobs": [{"token": text, "logprob": value} for text, value in step.items()]}
            for step in steps
        ]

    def _generate(self, prompt, top):
        if isinstance(prompt, str):
            prompt = [self.ids[text] for text in re.findall("[A-Z][a-z]+|.", prompt)]
        tokens, steps = self.prepare(prompt), []
        for engine in (self.engine, self.decode or self.engine):
            logits = engine(tokens).astype(np.float64)
            logprobs = logits - np.logaddexp.reduce(logits)
            best = np.argsort(-logprobs)[: min(top, self.most_logprobs)]
            steps.append({self.texts[token]: logprobs[token] for token in best})
            tokens = [*tokens, best[0]]
        return steps, len(tokens) - 2


@contextmanager
def serving(mock):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = json.loads(content) if content else None
            mock.requests.append((self.path, body, self.headers))
            status, reply, *headers = mock.answer(self.path, body)
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
