"""Splitting a config into its layer types."""

from typing import Any, TypeVar

from ropecheck.core.errors import InputError
from ropecheck.models.config.architectures import LayerRules
from ropecheck.models.config.layer_keys import LayerKeys
from ropecheck.models.config.text_config import ROPE_TABLES, TextConfig
from ropecheck.models.document import LayerPlan
from ropecheck.models.keys import TRANSFORMERS, KeyPath, format_value

T = TypeVar("T")

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
# A key of ropecheck's own, for an unknown architecture: "all", or the one layer type that rotates.
ROTATING_LAYERS = "rotating_layers"
MAX_LAYERS = 4096
MAX_LAYER_TYPES = 16
WITHOUT_ROTATION = ("linear_attention", "cross_attention", "mamba", "conv", "moe", "mlp")


def split_layers(config: TextConfig) -> list[LayerKeys]:
    """One view for each layer type, or a single one if all layers rotate alike."""
    flat, nested = _tables(config)
    if plan := layer_plan(config):
        _declared_type(config, [])
        return [
            LayerKeys(config, name, tables=flat if rules.scaled else (), rules=rules)
            if rules
            else LayerKeys(config, name, rotates=False)
            for name, rules in plan.types.items()
        ]
    if nested or config.architecture.layers:
        return _types_with_own_parameters(config, flat, nested)
    if is_nested(config.architecture.rope):
        raise InputError(
            f"{config.architecture.name} has rope parameters for each layer type, but "
            f"{config.label(*flat[0])} names none; nest it under one, such as full_attention"
        )
    if found := config.find("rope_scaling_layers"):
        return _partly_scaled(config, flat, found.to(list[int]))
    return _types_sharing_parameters(config, flat)


def layer_plan(config: TextConfig) -> LayerPlan | None:
    """A GGUF's layers, unless the user lists those of an unknown architecture."""
    return None if "no_rope_layers" in config.stated else config.document.layer_plan


def listed_types(config: TextConfig) -> list[str]:
    """The type of each layer, where the config lists them."""
    found = config.find("layer_types")
    return _within_limits(found.to(list[str])) if found else []


def _within_limits(values: list[T]) -> list[T]:
    if len(values) > MAX_LAYERS or len(set(values)) > MAX_LAYER_TYPES:
        raise InputError(f"past the limit of {MAX_LAYERS} layers of {MAX_LAYER_TYPES} types")
    return values


def is_nested(table: dict[str, Any]) -> bool:
    return any(isinstance(value, dict) for value in table.values())


def _tables(config: TextConfig) -> tuple[tuple[KeyPath, ...], str | None]:
    """The flat rope dicts, and the name of one that is nested by layer type."""
    tables: dict[str, dict[str, Any]] = {}
    for name in ROPE_TABLES:
        found = config.find(name)
        if found is None or not (table := found.to(dict[str, Any])):
            continue
        overridden = any(path[0] == name for path in config.overridden)
        if name in config.architecture.ignores and not overridden:
            if config.own_code:
                raise InputError(
                    f"{TRANSFORMERS} ignores {name} for {config.architecture.name}, but the "
                    f"model's own code ({config.own_code}) may not. Look there, and pass "
                    f"--set {config.label(name)}=null, or one of its keys with --set to apply it"
                )
            config.accept(name)
            config.warn(
                f"{TRANSFORMERS} ignores {name} for {config.architecture.name}, and that reading "
                "is taken; to apply it, pass one of its keys with --set"
            )
        elif table in tables.values():
            config.accept(name)
        else:
            tables[name] = table
    flat = tuple((name,) for name, table in tables.items() if not is_nested(table))
    if len(flat) == 2:
        config.accept("rope_parameters")
        config.warn(
            "rope_scaling and rope_parameters differ. The scaling is taken from rope_scaling, and "
            f"theta from either; {TRANSFORMERS} drops the whole of rope_parameters"
        )
    return flat, next((name for name, table in tables.items() if is_nested(table)), None)


def _types_with_own_parameters(
    config: TextConfig, flat: tuple[KeyPath, ...], nested: str | None
) -> list[LayerKeys]:
    architecture, listed = config.architecture, listed_types(config)
    if flat and not (architecture.layers and architecture.flat_scaling and not architecture.rope):
        raise InputError(
            f"{config.label(*flat[0])} does not say which layer types it scales; nest it under "
            "one in rope_parameters"
        )
    tables: dict[str, Any] = {}
    for name, value in config.values[nested].items() if nested else ():
        if isinstance(value, dict) or (value is None and name in [*listed, "full_attention"]):
            tables[name] = value
    # transformers leaves a plain rope_type and a theta beside the layer types in some configs.
    if nested and config.values[nested].get("rope_type") == "default":
        config.accept(nested, "rope_type")
    if nested and all("rope_theta" in table for table in tables.values() if table):
        config.accept(nested, "rope_theta")
    names = _within_limits(list(dict.fromkeys([*architecture.layers, *tables])))
    present = listed or architecture.layer_types
    layers = []
    for name in names:
        rules = architecture.layers.get(name, LayerRules())
        own = (nested, name) if nested and tables.get(name) is not None else None
        layers.append(
            LayerKeys(
                config,
                name,
                rotates=own is not None or name in architecture.layers,
                tables=(*(flat if rules.scaled else ()), *([own] if own else [])),
                own_table=own,
                index=listed.index(name) if name in listed else None,
                rules=rules,
            )
        )
    if not set(present) & set(names):
        return layers
    for layer in layers:
        if layer.layer_type not in present:
            for path in (*layer.tables, (layer.top_name("rope_theta"),)):
                config.accept(*path)
    absent = [name for name in dict.fromkeys(present) if name not in names]
    if unexplained := [name for name in absent if name not in WITHOUT_ROTATION]:
        raise InputError(
            f"layer_types has {unexplained[0]}, but no rope parameters are given for it"
        )
    return [layer for layer in layers if layer.layer_type in present] + [
        LayerKeys(config, name, rotates=False) for name in absent
    ]


def _partly_scaled(
    config: TextConfig, flat: tuple[KeyPath, ...], scaled: list[int]
) -> list[LayerKeys]:
    """Molmo 2 lists the layers that its scaling applies to."""
    count, unscaled = config.find("num_hidden_layers"), LayerRules(scaled=False)
    layers = [LayerKeys(config, "scaled", tables=flat)] if scaled else []
    if count is None or len(set(scaled)) < count.to(int):
        # The empty first table stands for "no scaling", and theta unrotated comes from the others.
        layers.append(LayerKeys(config, "unscaled", tables=(("",), *flat), rules=unscaled))
    if not scaled:
        for table in flat:
            config.accept(*table)
    return layers


def _types_sharing_parameters(config: TextConfig, flat: tuple[KeyPath, ...]) -> list[LayerKeys]:
    """The layers of a model with one set of rope parameters, which some layers may not use."""
    architecture = config.architecture
    names, mask = listed_types(config), rotation_mask(config)
    if mask:
        if len(names) != len(mask) or len(set(zip(names, mask, strict=True))) > len(set(names)):
            names = [_name_for(config, value, mask) for value in mask]
    else:
        rotating = architecture.rotating or _declared_type(config, names)
        if architecture.windowless_rotates and config.is_null("sliding_window"):
            rotating = None
        if not names or (architecture.mask_key and rotating not in names):
            names = list(architecture.layer_types)
        mask = [name == rotating if rotating else name not in WITHOUT_ROTATION for name in names]
    own_theta = architecture.mask_holds_theta and config.find(str(architecture.mask_key))
    rules = LayerRules(keys={"layer_theta": str(architecture.mask_key)} if own_theta else {})
    if len(set(mask)) <= 1 and all(mask):
        return [LayerKeys(config, tables=flat, index=0 if own_theta else None, rules=rules)]
    first_layers = {name: names.index(name) for name in dict.fromkeys(names)}
    return [
        LayerKeys(config, name, bool(mask[index]), flat, index=index, rules=rules)
        for name, index in first_layers.items()
    ]


def _declared_type(config: TextConfig, names: list[str]) -> str | None:
    """The only layer type that rotates, if the user has said so."""
    found = None if config.architecture.pairing else config.find(ROTATING_LAYERS)
    if found is None or found.value == "all":
        return None
    if found.value not in names:
        choices = " or ".join(["all", *dict.fromkeys(names)])
        raise InputError(f"{found.origin} must be {choices}, got {format_value(found.value)}")
    return found.to(str)


def rotation_mask(config: TextConfig, count: int | None = None) -> list[float]:
    """For each layer, zero if it does not rotate. Empty where the config does not say.

    Where it gives only an interval and no `count` is given, there is one entry of each kind.
    """
    architecture = config.architecture
    key = architecture.mask_key if architecture.in_transformers else "no_rope_layers"
    if key is None:
        return []
    interval = config.find("no_rope_layer_interval") if key == "no_rope_layers" else None
    if (found := config.find(key)) and found.value:
        values = _within_limits(found.to(list[float]))
        return values if architecture.mask_holds_theta else [float(bool(v)) for v in values]
    if interval is None:
        return []
    every = max(interval.to(int), 1)
    if count is not None:
        return [0.0 if number % every == 0 else 1.0 for number in range(1, count + 1)]
    stated_count = config.find("num_hidden_layers")
    if every == 1:
        return [0.0]
    return [1.0] if stated_count and stated_count.to(int) < every else [1.0, 0.0]


def _name_for(config: TextConfig, value: float, mask: list[float]) -> str:
    rotating, unrotated = config.architecture.layer_types or ("rope", "nope")
    if not value:
        return unrotated
    return rotating if len(set(mask) - {0}) == 1 else f"theta_{value:.10g}"
