"""`auto_map`: a model that comes with its own code, which transformers runs in place of its own."""

import re
from collections.abc import Iterable
from typing import Any


def own_classes(level: dict[str, Any]) -> list[str]:
    """The model classes that a config's auto_map names, such as "modeling_x.XForCausalLM"."""
    table = level.get("auto_map")
    entries = table.items() if isinstance(table, dict) else ()
    return [str(target) for auto, target in entries if auto.startswith("AutoModel") and target]


def is_class_of(target: str, model_types: Iterable[str]) -> bool:
    """Whether a class is named after one of these models, as a copy of that model's code is."""
    stem = re.sub(r"For[A-Z]\w*$|(LMHead)?Model$", "", target.rpartition(".")[2])
    return _plain(stem) in {_plain(name.removesuffix("_text")) for name in model_types}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
