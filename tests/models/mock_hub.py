"""A small Hugging Face hub on the loopback interface, for the real client to talk to."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "a" * 40


class MockHub(ThreadingHTTPServer):
    """`sent` counts the bytes of each file. A file in `dropping` is cut off halfway."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.sent, self.dropping = {}, {}, set()

    def add(self, repository, files, revision="main"):
        """Each file is bytes, or a value to be written as JSON."""
        self.repositories[repository, revision] = self.repositories[repository, COMMIT] = {
            name: content if isinstance(content, bytes) else json.dumps(content).encode()
            for name, content in files.items()
        }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        listing = re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/revision/(.+))?", path)
        file = re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        match = listing or file
        files = match and self.server.repositories.get((match[1], match[2] or "main"))
        if not files:
            self._reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif listing:
            siblings = [{"rfilename": name} for name in files]
            self._reply(200, json.dumps({"id": match[1], "siblings": siblings}).encode(), {})
        elif file[3] in files:
            self._send_file(file[3], files[file[3]])
        else:
            self._reply(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})

    do_HEAD = do_GET

    def _send_file(self, name, content):
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha1(content).hexdigest()}"'}
        status = 200
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            content = content[int(span[1]) : int(span[2]) + 1 if span[2] else None]
            status = 206 if content else 416
        if self.command == "GET":
            self.server.sent[name] = self.server.sent.get(name, 0) + len(content)
        self._reply(status, content, headers, is_dropped=name in self.server.dropping)

    def _reply(self, status, body, headers, is_dropped=False):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if is_dropped else body)

    def log_message(self, *_):
        pass
