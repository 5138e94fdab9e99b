"""A config.json, as published or as edited by hand."""

import json
import re
from pathlib import Path
from typing import Any

from ropecheck.core.errors import InputError
from ropecheck.core.files import require_file
from ropecheck.models.document import Document
from ropecheck.models.keys import ROPE_KEY, format_value

MAX_CONFIG_BYTES = 16 << 20
# Strings are matched first, so that nothing inside one is taken for a comment or a comma.
_STRING = r'("(?:[^"\\\n]++|\\.)*+"?)'
_REMARKS = re.compile(rf"{_STRING}|//.*|```.*")
_LAST_COMMAS = re.compile(rf"{_STRING}|,(?=\s*+[}}\]])")


def read_json(name: str, path: Path) -> Document:
    """`//` comments, a Markdown fence and trailing commas are passed over."""
    require_file(path, MAX_CONFIG_BYTES)
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data))
    for extras in (_REMARKS, _LAST_COMMAS):
        text = extras.sub(lambda match: match[1] or " ", text)
    if not text.strip():
        raise InputError("the file is empty")
    warnings: dict[str, str] = {}

    def table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        last = dict(pairs)
        for key, value in pairs:
            if value is not last[key] and value != last[key] and ROPE_KEY.search(key):
                warnings[key] = (
                    f"{key} is given twice: the last, {format_value(last[key])}, is taken, "
                    "as in transformers"
                )
        return last

    try:
        root = json.loads(text, object_pairs_hook=table)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"not valid JSON ({place}): {error.msg.removesuffix(' at')}") from None
    if not isinstance(root, dict):
        raise InputError("not a model's config: it must be a JSON object")
    return Document(name, root, warnings=tuple(warnings.values()))
