"""Whether a config has a rotation to read."""

from ropecheck.core.errors import InputError
from ropecheck.models.config.architectures import lacks_rotation
from ropecheck.models.config.conventions import Conventions
from ropecheck.models.config.text_config import TextConfig
from ropecheck.models.keys import format_value
from ropecheck.models.model import DoesNotRotate


def require_rotation(config: TextConfig, conventions: Conventions) -> None:
    architecture = config.architecture
    if architecture.no_rotation:
        raise DoesNotRotate(f"{architecture.name} does not rotate: {architecture.no_rotation}")
    if architecture.refusal:
        raise InputError(f"{architecture.name} cannot be checked: {architecture.refusal}")
    _read_switches(config)
    if not (architecture.pairing or conventions.pairing or config.mentions_rotation()):
        if lacks_rotation(architecture.name):
            raise DoesNotRotate(f"{architecture.name} does not rotate")
        what = f"model_type {architecture.name} is not known to rotate"
        raise InputError(
            f"{what if architecture.name else 'no model_type is stated'}, and no key speaks of "
            "a rotation; if the model has one, pass --pairing half or --pairing interleaved"
        )
    own_type = config.stated.get("model_type")
    is_wrapper = architecture.in_transformers and own_type not in (None, architecture.name)
    if is_wrapper and not config.base and not config.find("hidden_size"):
        raise InputError(
            f"model_type {own_type} keeps its text model in text_config: it is missing"
        )


def _read_switches(config: TextConfig) -> None:
    if switch := config.architecture.switch:
        found = config.find(switch.key)
        value = found.to(type(switch.on)) if found else switch.default
        if value != switch.on:
            raise DoesNotRotate(
                f"{switch.key} is {format_value(value)}, so this model does not rotate"
            )
    for name in ("rotary", "use_rope", "use_rotary_pos_emb"):
        if not isinstance(config.values.get(name), dict):
            found = config.find(name)
            if found and not found.to(bool):
                raise DoesNotRotate(f"{name} is false, so this model does not rotate")
    if config.values.get("use_mrope") is False:
        config.accept("use_mrope")
    # A sparse attention's indexer is a part of its own.
    config.accept("indexer_rope_interleave")
