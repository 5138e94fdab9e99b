"""What the adapters share: declining a case, handing over a config, and finding a layer."""

import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropecheck import RopeSpec, Unsupported
from ropecheck.core.scalings import DynamicNTK, LongRope, Yarn
from ropecheck.core.spec import Pairing

Array = NDArray[Any]

TEXT_MODELS = ("text_config", "llm_config", "language_config")
# Engines list all that they do support in some errors.
_LONGEST_CAUSE = 200
_LAYER_NUMBER = re.compile(r"(?:^|\.)(?:layers|h|blocks)\.(\d+)\.")
_OTHER_PARTS = re.compile("indexer|vision|visual|audio")


def require_rotation_alone(spec: RopeSpec, operations: Iterable[str] = ("forward",)) -> None:
    """Decline an operation, a norm or a query scale that the adapter does not reach."""
    if spec.op not in operations:
        raise Unsupported(f"this adapter has no {spec.op} operation")
    if spec.is_fused:
        raise Unsupported("this adapter calls the rotation alone, with no norm or query scale")


def require_text_rotation(spec: RopeSpec, positions: Array) -> None:
    """Decline all but the forward rotation of a text model's attention."""
    require_rotation_alone(spec)
    if spec.part is not None:
        raise Unsupported(f"this adapter reaches the text model, not the {spec.part} part")
    if spec.exponents is not None or positions.dtype != np.int64:
        raise Unsupported("this adapter cannot pass exponents or fractional positions")
    if isinstance(spec.scaling, Yarn) and spec.scaling.formula != "published":
        raise Unsupported("this engine has only the published YaRN formula")


@contextmanager
def loading(engine: str) -> Iterator[None]:
    """An engine that cannot load a model does not support it. That is no fault of its rotation."""
    try:
        yield
    except Unsupported:
        raise
    except Exception as error:  # Engines refuse a config with asserts, KeyErrors and their own.
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:_LONGEST_CAUSE]
        raise Unsupported(f"{engine} cannot load this model: {cause}") from error


@contextmanager
def model_directory(config: str) -> Iterator[Path]:
    """A checkpoint that has this config.json and no weights."""
    with tempfile.TemporaryDirectory(prefix="ropecheck-") as directory:
        Path(directory, "config.json").write_text(config, "utf-8")
        yield Path(directory)


def names_architecture(config: dict[str, Any]) -> bool:
    if "model_config" in config:  # MLC's own layout, which no other engine reads
        return False
    return "model_type" in config or any(config.get(name) for name in TEXT_MODELS)


def model_config(spec: RopeSpec, positions: Array) -> str:
    """The model's config.json. A spec that comes from no model gets that of a one-layer Llama."""
    if names_architecture(published := spec.to_config()):
        return json.dumps(published)
    is_like_llama = (
        spec.pairing == spec.output_pairing == "half"
        and spec.rotary_dim == spec.head_dim
        and spec.direction == 1
        and spec.axes is None
    )
    if not is_like_llama:
        raise Unsupported("without --model, this adapter builds a Llama, which has another layout")
    config = spec.replace(config=None).to_config()
    if not isinstance(spec.scaling, DynamicNTK | LongRope):
        # These scalings do not read the context, so it can be as long as the case needs.
        needed = int(positions.max(initial=0)) + 1
        config["max_position_embeddings"] = max(config["max_position_embeddings"], needed)
    return json.dumps(
        config
        | {
            "model_type": "llama",
            "architectures": ["LlamaForCausalLM"],
            "num_hidden_layers": 1,
            "intermediate_size": spec.head_dim,
            "vocab_size": spec.head_dim,
            "rms_norm_eps": 1e-6,
        }
    )


def rotary_modules(named: Iterable[tuple[str, Any]], attributes: Iterable[str]) -> dict[int, Any]:
    """Each text layer's rotary module by layer, from all of a model's modules by dotted name."""
    endings = tuple(f".{attribute}" for attribute in attributes)
    found: dict[int, Any] = {}
    for name, module in named:
        number = _LAYER_NUMBER.search(name)
        if number and name.endswith(endings) and not _OTHER_PARTS.search(name):
            found.setdefault(int(number[1]), module)
    return found


def module_for(spec: RopeSpec, modules: dict[int, Any], engine: str) -> Any:
    """The rotary module of a layer of the spec's type."""
    if not modules:
        raise Unsupported(f"no rotary module was found in {engine}'s model")
    if spec.layer_type is None:
        return modules[min(modules)]
    if spec.layer_index is None:
        raise Unsupported(f"the config does not say which layers are {spec.layer_type}")
    if spec.layer_index not in modules:
        raise Unsupported(f"no rotary module was found in {engine}'s layer {spec.layer_index}")
    return modules[spec.layer_index]


def reordered(x: Array, spec: RopeSpec, given: Pairing, wanted: Pairing) -> Array:
    """`x` with the members of each rotated pair moved from one pairing's channels to another's."""
    result = x.copy()
    sources, targets = (spec.replace(pairing=pairing).channels() for pairing in (given, wanted))
    for source, target in zip(sources, targets, strict=True):
        result[..., target] = x[..., source]
    return result
