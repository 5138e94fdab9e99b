"""`Subject`: which engine runs which target, and the model that it is held to."""

import dataclasses
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ropecheck.audit.engine import EngineRequest
from ropecheck.audit.expectation import Expectation
from ropecheck.audit.opening import is_function
from ropecheck.audit.targets import as_engine_takes_it, is_named, usual_engine
from ropecheck.cases.for_model import rotating_specs
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.core.spec import Pairing
from ropecheck.models import TEXT, Model, load_model
from ropecheck.models.files import is_gguf
from ropecheck.models.hub import is_hub_id
from ropecheck.models.sources import ModelSource
from ropecheck.options.settings import Settings


class Subject(NamedTuple):
    """
    Attributes:
        name: the target's. It is empty for a function that loads a model of its own.
        source: where the model was read: `--model`, or else the target's own config.
        is_own_source: the target is judged against its own config and weights.
        own: what the target's own config says, if that is another one and can be read.
    """

    request: EngineRequest
    name: str
    expectation: Expectation
    source: ModelSource
    is_own_source: bool
    own: Model | None

    @property
    def model(self) -> Model:
        return self.expectation.model

    @property
    def is_own_conversion(self) -> bool:
        """Whether a converted file is judged against itself, which checks the engine alone."""
        return self.is_own_source and self.model.file_format == "gguf"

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
    if settings.max_position == 1:
        raise InputError("--max-position 1 leaves only position 0, where nothing is rotated")
    name = "" if target is None else str(target) if is_named(target) else type(target).__name__
    is_same = is_named(target) and is_named(source) and _is_same_path(target, source)
    with naming(name) if name else nullcontext():
        engine = usual_engine(target) if engine is None else engine
        if not is_function(engine) and is_named(target):
            target = as_engine_takes_it(target, engine)
        if settings.engine_args is not None and engine != "llama.cpp":
            raise InputError("--engine-args is for llama.cpp; set another engine up yourself")
        stated = _stated_config(target, engine) if source is None else source
    read = partial(load_model, stated, pairing=settings.pairing, layer_type=settings.layer_type)
    model = read(overrides=settings.overrides)
    if engine == "transformers" and model.writes_halves:
        model = read(overrides=("output_pairing=half", *settings.overrides))
    if model.part != TEXT:
        raise InputError(f"{model.name}: only a text model has a key cache to audit")
    head_dim = rotating_specs(model)[0].head_dim
    is_own = source is None or is_same or (is_named(target) and _is_same_path(target, source))
    own = None if is_own else _if_readable(_own_config(target))
    expectation = Expectation(model, _engine_pairing(engine, model, own), settings.layer_type)
    request = EngineRequest(
        engine, target, head_dim, settings.device, settings.dtype, settings.engine_args
    )
    return Subject(request, name, expectation, stated, is_own, own)


def _is_same_path(target: Any, source: Any) -> bool:
    """Whether both name one GGUF file, or its folder."""
    if not is_named(source):
        return False
    one, other = (Path(path).expanduser().resolve() for path in (target, source))
    return one == other and (is_gguf(one) or (one.is_dir() and usual_engine(one) == "llama.cpp"))


def _stated_config(target: Any, engine: Any) -> ModelSource:
    """What to judge against without `--model`. It is never the engine's own reading of a config."""
    if target is None:
        raise InputError("a function has no config of its own: give --model")
    if not is_named(target):
        return _config_on_disk(target)
    if engine == "llama.cpp" or is_gguf(Path(target).expanduser()):
        raise InputError(
            "a converted file always agrees with itself: give --model with the original that it "
            "was converted from, or with this file to check the engine alone"
        )
    if (config := _config_beside(target)) is None:
        raise InputError("it has no config.json: give --model with the original")
    return config


def _config_on_disk(model: Any) -> ModelSource:
    """The config that a model of transformers was loaded from, or else was built with."""
    config = getattr(model, "config", None)
    if config is None or not hasattr(config, "to_dict"):
        raise InputError("it does not say where it was loaded from: give model= with that folder")
    location: str = getattr(config, "name_or_path", "")
    if not location:
        built_with: dict[str, Any] = config.to_dict()
        return built_with
    if Path(location).exists():
        return location
    if not is_hub_id(location):
        raise InputError(f"it was loaded from {location}, which is not there: give model=")
    commit = getattr(config, "_commit_hash", None)
    return f"{location}@{commit}" if commit else location


def _own_config(target: Any) -> ModelSource | None:
    """The config as the target has it, which tells the order of its weights."""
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
