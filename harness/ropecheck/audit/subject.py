"""`Subject`: which engine runs which target, and the model that it is held to."""

import dataclasses
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ropecheck.audit.engine import Request
from ropecheck.audit.expectation import Expectation
from ropecheck.audit.opening import is_function
from ropecheck.audit.targets import as_engine_takes_it, is_named, usual_engine
from ropecheck.cases.for_model import rotating_specs
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.core.spec import Pairing
from ropecheck.models import TEXT, Model, load_model
from ropecheck.models.sources import ModelSource
from ropecheck.options.settings import Settings


class Subject(NamedTuple):
    """
    Attributes:
        name: the target's. It is empty for a function that loads a model of its own.
        source: where the model was read: `--model`, or else the target's own config.
        own: what the target's own config says, if that is another one and can be read.
    """

    request: Request
    name: str
    expectation: Expectation
    source: ModelSource
    is_own_source: bool
    own: Model | None

    @property
    def model(self) -> Model:
        return self.expectation.model

    @property
    def is_live(self) -> bool:
        """Whether it exists only in this process."""
        target = self.request.target
        return callable(self.request.engine) or not (target is None or is_named(target))


def subject_of(target: Any, engine: Any, source: ModelSource | None, settings: Settings) -> Subject:
    if isinstance(target, str) and not target.strip():
        raise InputError("TARGET is empty")
    if target is None and (engine is None or not is_function(engine)):
        raise InputError("audit needs a TARGET, unless --engine is a function")
    name = "" if target is None else str(target) if is_named(target) else type(target).__name__
    with naming(name) if name else nullcontext():
        engine = usual_engine(target) if engine is None else engine
        if not is_function(engine) and is_named(target):
            target = as_engine_takes_it(target, engine)
        own_config = _own_config(target)
    stated = own_config if source is None else source
    if stated is None:
        raise InputError(f"{name or 'a function'} has no config of its own: give --model")
    read = partial(load_model, stated, pairing=settings.pairing, layer_type=settings.layer_type)
    model = read(overrides=settings.overrides)
    if engine == "transformers" and model.writes_halves:
        model = read(overrides=("output_pairing=half", *settings.overrides))
    if model.part != TEXT:
        raise InputError(f"{model.name}: only a text model has a key cache to audit")
    head_dim = rotating_specs(model)[0].head_dim
    own = None if source is None else _if_readable(own_config)
    expectation = Expectation(model, _engine_pairing(engine, model, own), settings.layer_type)
    request = Request(engine, target, head_dim, settings.device, settings.dtype)
    return Subject(request, name, expectation, stated, source is None, own)


def _own_config(target: Any) -> ModelSource | None:
    if target is None:
        return None
    if isinstance(target, str | Path):
        return _config_beside(target)
    if hasattr(getattr(target, "config", None), "to_dict"):
        config: dict[str, Any] = target.config.to_dict()
        return config
    arguments = getattr(target, "args", None)  # mlx-lm's name for it
    return vars(arguments) if dataclasses.is_dataclass(arguments) else None


def _config_beside(target: str | Path) -> str | Path | None:
    """A file of weights has its config beside it, and an ONNX graph may lie a folder deeper."""
    path = Path(target).expanduser()
    if path.is_file() and path.suffix.lower() in (".onnx", ".safetensors"):
        folders = [path.parent, *([path.parent.parent] if path.parent.name == "onnx" else [])]
        return next((folder for folder in folders if (folder / "config.json").exists()), None)
    return target


def _if_readable(config: ModelSource | None) -> Model | None:
    """A target whose config is broken may still run, and then the audit shows what it does."""
    try:
        return None if config is None else load_model(config)
    except InputError:
        return None


def _engine_pairing(engine: Any, model: Model, own: Model | None) -> Pairing | None:
    """The pairing of the cached keys, where it is meant to differ from the model's."""
    if own is None or not own.specs or own.file_format == model.file_format:
        return None
    return "half" if engine == "transformers" and own.writes_halves else own.specs[0].pairing
