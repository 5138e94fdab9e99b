"""JSON over HTTP, to one address. It follows no redirect and uses no proxy."""

import json
import os
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from ropecheck.canary.engines.protocol import NoAnswer
from ropecheck.core.errors import InputError

API_KEY_VARIABLE = "ROPECHECK_API_KEY"
_MAX_REPLY_BYTES = 1 << 24
_MAX_MESSAGE = 300
# Users give a server's root, or any of the paths that they know it by.
_KNOWN_PATHS = ("/completions", "/completion", "/chat", "/generate", "/v1", "/api")


class Endpoint:
    """
    Attributes:
        url: the server's root. It holds nothing secret.
        model: the name after `#`, which picks one of the server's models.
    """

    def __init__(self, url: str, timeout: float) -> None:
        try:
            parts = urlsplit(url.strip())
            self._port = parts.port
        except ValueError:
            raise InputError("the URL's host or port cannot be read") from None
        if "@" in parts.netloc or parts.query:
            raise InputError(
                f"the URL must have no user, password or query; put a key in {API_KEY_VARIABLE}"
            )
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InputError(f"{url}: expected a URL such as http://localhost:8080")
        self._root = parts.path.rstrip("/")
        for path in _KNOWN_PATHS:
            self._root = self._root.removesuffix(path)
        self._host, self._timeout = parts.hostname, timeout
        self._connection = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self.url = f"{parts.scheme}://{parts.netloc}{self._root}"
        self.model = unquote(parts.fragment) or None
        self._key = os.environ.get(API_KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{API_KEY_VARIABLE} has characters that an HTTP header cannot hold")

    def request(self, path: str, body: object = None) -> Any:
        """The reply to a POST of `body`, or to a GET if there is none."""
        status, text = self._exchange(path, body)
        if 300 <= status < 400:
            raise NoAnswer(f"it redirects ({status}); give the server's own URL", "lost")
        if status in (401, 403):
            advice = "check" if self._key else "put its API key in"
            raise NoAnswer(f"it denies access ({status}); {advice} {API_KEY_VARIABLE}", "lost")
        if status != 200:
            raise NoAnswer(f"{path} answered {status}: {self._message(text)}", "refused")
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise NoAnswer(f"{path} did not answer in JSON", "refused") from None

    def without_key(self, text: str) -> str:
        """For anything that the server said and that goes into a report."""
        return text.replace(self._key, "[API key]") if self._key else text

    def _exchange(self, path: str, body: object) -> tuple[int, str]:
        headers = {"Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        try:
            with closing(self._connection(self._host, self._port, timeout=self._timeout)) as server:
                server.request(method, quote(self._root + path, "/%:@"), data, headers)
                reply = server.getresponse()
                content = reply.read(_MAX_REPLY_BYTES + 1)
        except TimeoutError:
            reason = f"it gave no answer in {self._timeout:g} s; raise --timeout"
            raise NoAnswer(reason, "lost") from None
        except (HTTPException, ConnectionResetError, BrokenPipeError):
            # This is also how mlx_lm.server rejects a request.
            raise NoAnswer("it closed the connection without an HTTP answer", "refused") from None
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or str(error)
            raise NoAnswer(f"it cannot be reached: {reason}", "lost") from None
        if len(content) > _MAX_REPLY_BYTES:
            raise NoAnswer(f"its answer is longer than {_MAX_REPLY_BYTES:,} bytes", "lost")
        return reply.status, content.decode(errors="replace")

    def _message(self, text: str) -> str:
        """What the body of an error says, without the JSON around it."""
        try:
            said = json.loads(text)
        except (ValueError, RecursionError):
            said = text
        for key in ("error", "detail", "message"):
            said = said.get(key, said) if isinstance(said, dict) else said
        return " ".join(self.without_key(str(said)).split())[:_MAX_MESSAGE]
