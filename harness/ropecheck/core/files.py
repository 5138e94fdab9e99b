"""Reading users' files and writing ours, with errors that name the file."""

import os
import re
import shutil
import stat
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ropecheck.core.errors import InputError

MAX_TOML_BYTES = 1 << 20
_LFS_POINTER = b"version https://git-lfs."
# What is left of a Markdown code block when its text is pasted whole.
_FENCE = re.compile(r"^```\w*[ \t]*$", re.MULTILINE)


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Turn an OS or value error into an `InputError` that starts with `source`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{source}: not UTF-8 text; save it as UTF-8") from error
    except RecursionError as error:
        raise InputError(f"{source}: nested too deeply") from error
    except (ValueError, OverflowError) as error:
        raise InputError(f"{source}: {error}") from error
    except SystemError as error:
        # msgspec 0.21 raises this for an integer that no float can hold.
        if not isinstance(error.__cause__, OverflowError):
            raise
        raise InputError(f"{source}: {error.__cause__}") from error


def require_file(path: Path, limit: int) -> None:
    """Refuse anything but a regular file of at most `limit` bytes. Call it under `naming`."""
    found = path.stat()
    if not stat.S_ISREG(found.st_mode):
        raise InputError("not a regular file")
    if found.st_size > limit:
        raise InputError(f"{found.st_size:,} bytes is past the limit of {limit:,}")
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError("a git-LFS pointer, not the file itself: run `git lfs pull`")


def read_toml(path: Path) -> dict[str, Any]:
    with naming(path):
        require_file(path, MAX_TOML_BYTES)
        return tomllib.loads(_FENCE.sub("", path.read_text(encoding="utf-8-sig")))


def write_atomically(path: Path, data: bytes | str) -> None:
    """Replace `path` with `data` in one step, keeping its permissions."""
    content = data.encode(errors="replace") if isinstance(data, str) else data
    with naming(path):
        if path.exists() and not path.is_file():
            # A device or pipe such as /dev/stdout must be written to, never replaced.
            with suppress(BrokenPipeError):  # its reader has all that it wants
                path.write_bytes(content)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".ropecheck-{os.urandom(8).hex()}.tmp")
        try:
            if target.exists():
                draft.touch(mode=0o600)  # until it is written and has the old file's permissions
            draft.write_bytes(content)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
