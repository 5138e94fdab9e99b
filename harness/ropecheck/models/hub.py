"""A repository on the Hugging Face hub, read from the local cache where the hub cannot be reached.

Every failure of the hub or of the connection is raised as an `InputError`.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from ropecheck.core.errors import InputError
from ropecheck.models.files import is_gguf_model_name

_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w./+-]+))?(?:@([\w./-]+))?")
# What llama.cpp's -hf and Ollama take from a repository that has several quantisations.
_DEFAULT_QUANTISATION = "Q4_K_M"
_TIMEOUT_SECONDS = 30


class Listing(NamedTuple):
    """A repository's files. If the hub could not list them, these are only the cached ones."""

    names: tuple[str, ...]
    is_complete: bool


class HubRepository:
    """`owner/name[:gguf][@revision]`, where `gguf` is a GGUF's file name or its quantisation."""

    def __init__(self, hub_id: str) -> None:
        match = _ID.fullmatch(hub_id)
        if match is None:
            raise InputError("no such file or directory")
        self.repository: str = match[1]
        self.gguf_choice: str | None = match[2]
        self.revision: str | None = match[3]

    @cached_property
    def listing(self) -> Listing:
        client = _client()
        try:
            with _hub_errors("no such file or directory, and Hugging Face did not list that id"):
                info = client.HfApi().model_info(
                    self.repository, revision=self.revision, timeout=_TIMEOUT_SECONDS
                )
                return Listing(tuple(sorted(file.rfilename for file in info.siblings)), True)
        except InputError:
            if cached := self._cached_names():
                return Listing(cached, is_complete=False)
            raise

    def gguf_model(self) -> str | None:
        """The GGUF file that the id means. None if the repository has none."""
        names = [name for name in self.listing.names if name.lower().endswith(".gguf")]
        models = list(filter(is_gguf_model_name, names))
        if self.gguf_choice in names:
            return self.gguf_choice
        if self.gguf_choice is None and len(models) < 2:
            return next(iter(models), None)
        wanted = re.escape(self.gguf_choice or _DEFAULT_QUANTISATION)
        pattern = re.compile(rf"(^|[-._/]){wanted}(-00001-of-\d+)?\.gguf$", re.IGNORECASE)
        matches = list(filter(pattern.search, models))
        if len(matches) == 1:
            return matches[0]
        if not models:
            raise InputError("the repository has no GGUF file")
        example = f"{self.repository}:{(matches or models)[0]}"
        raise InputError(f"name one of the repository's {len(models)} GGUF files, as {example}")

    def cached(self, name: str) -> Path | None:
        """The file in the local cache, if it is there."""
        path = _client().try_to_load_from_cache(self.repository, name, revision=self.revision)
        return Path(path) if isinstance(path, str) else None

    def download(self, name: str) -> Path:
        """Fetch a small file, such as a config, into the cache."""
        if not self.listing.is_complete and (path := self.cached(name)):
            return path
        with _hub_errors(f"Hugging Face did not send {name}"):
            return Path(_client().hf_hub_download(self.repository, name, revision=self.revision))

    def read(self, name: str, offset: int, size: int) -> bytes:
        """Up to `size` bytes of a file, without downloading the rest of it."""
        if path := self.cached(name):
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(size)
        client = _client()
        with _hub_errors(f"Hugging Face did not send {name}"):
            url = client.hf_hub_url(self.repository, name, revision=self.revision)
            span = {"Range": f"bytes={offset}-{offset + size - 1}", "Accept-Encoding": "identity"}
            headers = client.utils.build_hf_headers() | span
            reply = client.utils.get_session().get(url, headers=headers, timeout=_TIMEOUT_SECONDS)
            if reply.status_code == 416:  # The range starts past the end of the file.
                return b""
            client.utils.hf_raise_for_status(reply)
            content: bytes = reply.content
            return content if reply.status_code == 206 else content[offset : offset + size]

    def _cached_names(self) -> tuple[str, ...]:
        """Follows the hub client's documented cache layout. The client has no quick way to list."""
        folder = "--".join(["models", *self.repository.split("/")])
        root = Path(_client().constants.HF_HUB_CACHE, folder)
        revision = self.revision or "main"
        reference = root / "refs" / revision
        commit = reference.read_text("utf-8").strip() if reference.is_file() else revision
        snapshot = root / "snapshots" / commit
        files = (path for path in snapshot.rglob("*") if path.is_file())
        return tuple(sorted(path.relative_to(snapshot).as_posix() for path in files))


def is_hub_id(name: str) -> bool:
    """Whether `name` has the form of an id. A path that exists or a preset still wins over it."""
    match = _ID.fullmatch(name)
    return match is not None and not match[1].lower().endswith((".json", ".gguf"))


def _client() -> ModuleType:
    try:
        import huggingface_hub
    except ImportError:
        raise InputError(
            "no such file or directory; to read it as a Hugging Face id, "
            "pip install 'ropecheck[hub]'"
        ) from None
    module: ModuleType = huggingface_hub
    return module


@contextmanager
def _hub_errors(problem: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub's errors and its HTTP client's share no other base.
        # The client wraps a refusal in a FileNotFoundError that blames the connection.
        cause = (error.__cause__ if isinstance(error, FileNotFoundError) else None) or error
        text = " ".join(str(cause).split())[:300]
        raise InputError(f"{problem} ({type(cause).__name__}: {text})") from None
