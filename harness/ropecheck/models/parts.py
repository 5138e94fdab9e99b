"""The parts of a model that rotate, and reading one of them."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from ropecheck.errors import InputError
from ropecheck.models.architectures import find_architecture
from ropecheck.models.config import ROPE_KEY, Config, Document
from ropecheck.models.found import KeyPath
from ropecheck.models.grid_part import read_grid_part
from ropecheck.models.indexer import INDEXER, has_indexer
from ropecheck.models.model import TEXT, Layer, Model
from ropecheck.models.reading import read_model
from ropecheck.models.request import Request
from ropecheck.models.vision import is_vision_only, vision_parts
from ropecheck.spec import RopeSpec

_Reader = Callable[[Document, Request], Model]
_MAX_DEPTH = 4


def part_names(document: Document) -> tuple[str, ...]:
    """The default part comes first."""
    return tuple(_readers(document))


def read_part(document: Document, name: str | None, request: Request) -> Model:
    """The part called `name`, or else the default one. The document is left as it is."""
    readers = _readers(document)
    default = next(iter(readers))
    if name is None and default != TEXT and len(readers) > 1:
        raise InputError(f"has the parts {', '.join(readers)}; pick one with --part")
    name = name or default
    if name not in readers:
        raise InputError(f"no part is called {name}; it has {', '.join(readers)}")
    try:
        model = readers[name](replace(document, root=copy.deepcopy(document.root)), request)
    except InputError as error:
        others = [other for other in readers if other not in (TEXT, INDEXER)]
        if name == TEXT and others:
            raise type(error)(f"{error} (--part also takes {', '.join(others)})") from None
        raise
    return replace(model if name == TEXT else _labelled(model, name), parts=tuple(readers))


def _readers(document: Document) -> dict[str, _Reader]:
    on_grids: dict[str, _Reader] = {
        part.name: partial(read_grid_part, name=part.name) for part in vision_parts(document.root)
    }
    if on_grids and is_vision_only(document.root):
        return on_grids
    config = Config(document)
    readers: dict[str, _Reader] = {TEXT: read_model}
    if has_indexer(config):
        readers[INDEXER] = partial(read_model, indexer=True)
    readers |= on_grids
    for path in _other_models(document.root, (), config.base):
        readers.setdefault(_name_of(path, config.base), partial(_read_at, path))
    return readers


def _other_models(level: dict[str, Any], path: KeyPath, text: KeyPath) -> Iterator[KeyPath]:
    """The sub-configs, beside the text model and vision towers, that have a rotation."""
    for key, inner in level.items():
        here = (*path, key)
        if not isinstance(inner, dict) or here == text or len(here) > _MAX_DEPTH:
            continue
        if ROPE_KEY.search(key) or "vision" in key or is_vision_only(inner):
            continue
        if here != text[: len(here)] and _rotates(inner):
            yield here
        yield from _other_models(inner, here, text)


def _rotates(level: dict[str, Any]) -> bool:
    model_type = level.get("model_type")
    if not isinstance(model_type, str):
        return False
    architecture = find_architecture(model_type)
    if architecture and architecture.no_rotation:
        return False
    if architecture and architecture.name == model_type and not architecture.switch:
        return True
    return any(ROPE_KEY.search(key) and value for key, value in level.items())


def _name_of(path: KeyPath, text: KeyPath) -> str:
    """thinker_config.audio_config is called audio, and talker_config.text_config talker."""
    own = [key for depth, key in enumerate(path, 1) if path[:depth] != text[:depth]]
    words = [key.removesuffix("_config") for key in own if key != "text_config"]
    return ".".join(words or own)


def _read_at(path: KeyPath, document: Document, request: Request) -> Model:
    return read_model(replace(document, start=path), request)


def _labelled(model: Model, part: str) -> Model:
    def label(spec: RopeSpec | None) -> RopeSpec | None:
        return spec and spec.replace(part=part)

    layer_types = [
        Layer(layer.layer_type, label(layer.spec), layer.sources) for layer in model.layer_types
    ]
    layers = tuple(map(label, model.layers))
    return replace(model, part=part, layer_types=tuple(layer_types), layers=layers)
