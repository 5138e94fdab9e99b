"""Finds the parts of a model that rotate, and reads one of them."""

import copy
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from ropecheck.core.errors import InputError
from ropecheck.core.spec import RopeSpec
from ropecheck.models.config.architectures import find_architecture
from ropecheck.models.config.conventions import CHOICES
from ropecheck.models.config.indexer import INDEXER, has_indexer
from ropecheck.models.config.overrides import parse_override
from ropecheck.models.config.reader import read_model
from ropecheck.models.config.text_config import TextConfig
from ropecheck.models.document import Document
from ropecheck.models.grid_part import read_grid_part
from ropecheck.models.keys import ROPE_KEY, KeyPath
from ropecheck.models.model import TEXT, Layer, Model
from ropecheck.models.read_options import ReadOptions
from ropecheck.models.vision import is_vision_only, vision_parts

_Reader = Callable[[Document, ReadOptions], Model]
_MAX_DEPTH = 4
_OTHER_MODALITY = re.compile(r"vision|visual|(?<![a-z])vit(?![a-z])|audio|speech")


def part_names(document: Document) -> tuple[str, ...]:
    """The default part comes first."""
    return tuple(_readers(document))


def read_other_parts(
    document: Document, main_part: str, options: ReadOptions
) -> dict[str, Model | InputError]:
    """Each part but `main_part`, or the error that reading it raised.

    The text model and its indexer share their keys, and so the overrides of those.
    """
    keys = [text for text in options.overrides if parse_override(text)[0] not in CHOICES]
    others: dict[str, Model | InputError] = {}
    for name in (name for name in part_names(document) if name != main_part):
        shares_keys = {name, main_part} == {TEXT, INDEXER}
        try:
            own_options = ReadOptions(keys if shares_keys else (), seq_len=options.seq_len)
            others[name] = read_part(document, name, own_options)
        except InputError as error:
            others[name] = error
    return others


def read_part(document: Document, asked: str | None, options: ReadOptions) -> Model:
    """The part called `asked`, or else the default one. The document is left as it is."""
    readers = _readers(document)
    name = asked or next(iter(readers))
    if name not in readers:
        raise InputError(f"no part is called {name}; it has {', '.join(readers)}")
    try:
        model = readers[name](replace(document, root=copy.deepcopy(document.root)), options)
    except InputError as error:
        others = [other for other in readers if other not in (TEXT, INDEXER)]
        if asked is None and others and name == TEXT:
            raise type(error)(f"{error} (--part also takes {', '.join(others)})") from None
        raise
    if name != TEXT:
        return replace(_labelled(model, name), parts=tuple(readers))
    has_unread_parts = len(readers) == 1 and _has_other_modality(document.root)
    return replace(model, parts=tuple(readers), has_unread_parts=has_unread_parts)


def _has_other_modality(level: dict[str, Any], depth: int = 1) -> bool:
    """Whether there is a vision or audio sub-config, or the name of a tower kept elsewhere."""
    for key, inner in level.items():
        is_model = isinstance(inner, dict) or key.endswith(("_tower", "_encoder"))
        if inner and is_model and _OTHER_MODALITY.search(key):
            return True
        if isinstance(inner, dict) and depth < _MAX_DEPTH and _has_other_modality(inner, depth + 1):
            return True
    return False


def _readers(document: Document) -> dict[str, _Reader]:
    """The default part comes first."""
    on_grids: dict[str, _Reader] = {
        part.name: partial(read_grid_part, name=part.name) for part in vision_parts(document.root)
    }
    if on_grids and is_vision_only(document.root):
        return on_grids
    config = TextConfig(document)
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
    is_own = architecture and architecture.in_transformers and architecture.name == model_type
    if architecture and is_own and not architecture.switch:
        return True
    return any(ROPE_KEY.search(key) and value for key, value in level.items())


def _name_of(path: KeyPath, text: KeyPath) -> str:
    """thinker_config.audio_config is called audio, and talker_config.text_config talker."""
    own = [key for depth, key in enumerate(path, 1) if path[:depth] != text[:depth]]
    words = [key.removesuffix("_config") for key in own if key != "text_config"]
    return ".".join(words or own)


def _read_at(path: KeyPath, document: Document, options: ReadOptions) -> Model:
    return read_model(replace(document, start=path), options)


def _labelled(model: Model, part: str) -> Model:
    def label(spec: RopeSpec | None) -> RopeSpec | None:
        return spec and spec.replace(part=part)

    layer_types = [
        Layer(layer.layer_type, label(layer.spec), layer.sources) for layer in model.layer_types
    ]
    layers = tuple(map(label, model.layers))
    return replace(model, part=part, layer_types=tuple(layer_types), layers=layers)
