"""Loads a JSON config, as published or as edited by hand."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ropecheck.core.errors import InputError
from ropecheck.core.files import require_file
from ropecheck.models.document import Document
from ropecheck.models.keys import ROPE_KEY, format_value

MAX_CONFIG_BYTES = 16 << 20
# The json5 package is about a thousand times slower than json, so it gets only short texts that
# json has refused.
MAX_JSON5_CHARACTERS = 1 << 17


def read_json(name: str, path: Path) -> Document:
    """Comments, trailing commas and the rest of JSON5 are allowed, as is a Markdown code fence."""
    require_file(path, MAX_CONFIG_BYTES)
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data))
    if not text.strip():
        raise InputError("the file is empty")
    warnings: dict[str, str] = {}

    def table(entries: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        pairs = list(entries)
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
        if len(text) > MAX_JSON5_CHARACTERS:
            raise InputError(f"not valid JSON: {error}") from None
        import json5

        lines = ("" if line.startswith("```") else line for line in text.split("\n"))
        try:
            root = json5.loads("\n".join(lines), object_pairs_hook=table)
        except ValueError as lenient_error:
            problem = str(lenient_error).replace("<string>:", "line ", 1)
            raise InputError(f"not valid JSON: {problem}") from None
    if not isinstance(root, dict):
        raise InputError("not a model's config: it must be a JSON object")
    return Document(name, root, warnings=tuple(warnings.values()))
