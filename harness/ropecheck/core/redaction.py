"""Keeping the user's home directory and secrets out of results, since reports get published."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

Value = TypeVar("Value")

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|KEY|CREDENTIAL|COOKIE|WEBHOOK)S?(_|\d|$)"
    r"|(^|_)(PASS|PW|PAT|AUTH|AUTHORIZATION|DSN|JWT|BEARER)(_|$)",
    re.IGNORECASE,
)
_PASSWORD_IN_URL = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
# A shorter value would be found inside ordinary words and numbers.
_SHORTEST_SECRET = 6
# These hold ropecheck's own words and figures, which must survive a secret that equals one.
_FIXED_FIELDS = frozenset(
    ("id", "status", "verdict", "blame", "failure", "kind", "command", "contract", "dtype")
) | {"worst", "error_map", "frequencies", "started", "stage", "outcome"}


def redacted(value: Value) -> Value:
    """Text, or a struct of results, with `~` for the home directory and `$NAME` for a secret."""
    secrets, homes = dict(_secrets()), _homes()
    everything = json.dumps(msgspec.to_builtins(value))
    # A secret at the edge of a message that was cut short shows only its start or its end.
    ends = (end for each in secrets for end in (each[:_SHORTEST_SECRET], each[-_SHORTEST_SECRET:]))
    if not any(json.dumps(text)[1:-1] in everything for text in (*homes, *ends)):
        return value

    def clean(part: Any) -> Any:
        if isinstance(part, str):
            return _without_homes(_without_secrets(part, secrets), homes)
        if isinstance(part, msgspec.Struct):
            names = (name for name in part.__struct_fields__ if name not in _FIXED_FIELDS)
            changes = {name: clean(getattr(part, name)) for name in names}
            return msgspec.structs.replace(part, **changes)
        if isinstance(part, tuple):
            return getattr(type(part), "_make", tuple)(map(clean, part))
        return part

    cleaned: Value = clean(value)
    return cleaned


def _homes() -> list[str]:
    home = os.path.expanduser("~")  # noqa: PTH111 (`Path.home` raises for a user with no home)
    spellings = dict.fromkeys((os.path.normpath(home), os.path.realpath(home)))
    return [each for each in spellings if home.startswith("/") and each != "/"]


def _secrets() -> Iterator[tuple[str, str]]:
    """Each secret with the name of its variable, also as Python's `repr` would show it.

    A value with several lines, or a list with commas, also counts piece by piece.
    """
    for name, value in os.environ.items():
        is_path = value.startswith("/") and os.path.exists(value)  # noqa: PTH110
        is_count = value.isdecimal() and name.upper().endswith("TOKENS")
        texts = _PASSWORD_IN_URL.findall(value)
        if _SECRET_NAME.search(name) and not is_path and not is_count:
            texts += [value, *re.split(r"[\r\n,]", value)]
        for text in map(str.strip, texts):
            if len(text) >= _SHORTEST_SECRET:
                yield from ((text, name), (repr(text)[1:-1], name))


def _without_secrets(text: str, secrets: dict[str, str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        mask = f"${secrets[secret]}"
        text = text.replace(secret, mask)
        for length in range(len(secret) - 1, _SHORTEST_SECRET - 1, -1) if "…" in text else ():
            text = text.replace(f"{secret[:length]}…", f"{mask}…")
            text = text.replace(f"…{secret[-length:]}", f"…{mask}")
    return text


def _without_homes(text: str, homes: list[str]) -> str:
    for home in homes:
        if home in text:
            text = re.sub(rf"(?<![\w.~]){re.escape(home)}(?![\w-]|\.\w)", "~", text)
    return text
