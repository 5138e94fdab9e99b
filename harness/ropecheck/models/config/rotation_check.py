"""Refuses a config that has no rotation, or none that can be read from it."""

import re

from ropecheck.core.errors import InputError
from ropecheck.models.config.architectures import lacks_rotation
from ropecheck.models.config.conventions import Conventions
from ropecheck.models.config.layer_keys import LayerKeys
from ropecheck.models.config.own_code import is_class_of, own_classes
from ropecheck.models.config.text_config import TextConfig
from ropecheck.models.keys import format_value
from ropecheck.models.model import DoesNotRotate


def require_rotation(config: TextConfig, conventions: Conventions) -> None:
    architecture = config.architecture
    _check_own_code(config)
    if architecture.no_rotation:
        raise DoesNotRotate(f"{architecture.name} does not rotate: {architecture.no_rotation}")
    if architecture.refusal:
        raise InputError(f"{architecture.name} cannot be checked: {architecture.refusal}")
    _read_switches(config)
    if not (architecture.pairing or conventions.pairing or config.mentions_rotation()):
        if lacks_rotation(architecture.name) and not _foreign_class(config):
            raise DoesNotRotate(f"{architecture.name} does not rotate")
        what = f"model_type {architecture.name} is not known to rotate"
        raise InputError(
            f"{what if architecture.name else 'no model_type is stated'}, and no key mentions "
            "a rotation; if the model has one, pass --pairing half or --pairing interleaved"
        )
    own_type = config.stated.get("model_type")
    is_wrapper = architecture.in_transformers and own_type not in (None, architecture.name)
    if is_wrapper and not config.base and not config.find("hidden_size"):
        raise InputError(
            f"model_type {own_type} keeps its text model in text_config: it is missing"
        )
    if (key := _table_of_sizes(config)) and not LayerKeys(config).states("hidden_size"):
        raise InputError(
            f"the model's sizes are under {config.label(key)}, which is not a known place for "
            "them; copy that table and the model_type into a config of their own"
        )


def _table_of_sizes(config: TextConfig) -> str | None:
    """A table that may hold the text model: it has a width, and is no other kind of model."""
    for name, table in config.stated.items():
        is_other_part = re.search("vision|visual|audio|encoder", name)
        if isinstance(table, dict) and "hidden_size" in table and not is_other_part:
            return name
    return None


def _foreign_class(config: TextConfig) -> str | None:
    """The class that auto_map names, if it is not named after the config's own model_type."""
    if config.is_overridden(("model_type",)):
        return None
    names = [config.architecture.name, *(str(level.get("model_type")) for level in config.levels)]
    classes = own_classes(config.stated)
    return None if any(is_class_of(each, names) for each in classes) else next(iter(classes), None)


def _check_own_code(config: TextConfig) -> None:
    name = config.architecture.name
    if not config.own_code:
        return
    if foreign := _foreign_class(config):
        raise InputError(
            f"auto_map runs the model's own code ({foreign}), which may not rotate as {name} "
            f"does. Look there; if it does, pass --set {config.label('auto_map')}=null"
        )
    if config.architecture.own_code_has_defaults:
        return
    config.warn(
        f"auto_map names the model's own code ({config.own_code}), which ropecheck does not run: "
        f"the config is read as transformers' {name} reads it"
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
