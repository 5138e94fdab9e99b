"""Fixes for somebody who runs a model: the config key, GGUF key or server flag, with its value.

A finding's own fix speaks to the author of a kernel. Audits and diffs replace it with one of these.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import msgspec

from ropecheck.core.config_writer import transformers_style
from ropecheck.core.scalings import DynamicNTK, Linear, LongRope, Yarn
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.describe.formulas import scaling_formula
from ropecheck.diagnose.findings import Setting, kind_of
from ropecheck.diagnose.findings.scalings import SCALING_DROPPED
from ropecheck.results import Finding

# Where the user can change a setting: in config.json, in a GGUF's metadata, there or in llama.cpp's
# flags, or in a server of unknown kind.
SettingsFormat = Literal["config", "gguf", "llama.cpp", "server"]

_THETA_KEYS = ("theta", "base", "base_freq")
_WIDTH_KEYS = ("partial_rotary_factor", "rotary_pct", "rotary_dim", "qk_rope_head_dim")
_SCALING_KEYS = ("rope_parameters", "rope_scaling")
# A longer list, such as LongRoPE's factors, is not spelled out.
_MAX_LIST = 4


def in_users_terms(
    finding: Finding, spec: RopeSpec, where: SettingsFormat, architecture: str | None = None
) -> Finding:
    """`finding` with a fix that names the setting, if a setting can cause it.

    Args:
        spec: the right rotation of the layer that the finding is about.
        architecture: a GGUF's `Model.model_type`, which gives the prefix of its keys.
    """
    setting = kind_of(finding).setting
    if setting is None:
        return finding
    fix = setting_fix(setting, spec, where, architecture)
    if SCALING_DROPPED.matches(finding):
        fix += f" If the engine lacks this scaling, it has to be added. {scaling_formula(spec)}"
    return msgspec.structs.replace(finding, fix=fix)


def setting_fix(
    setting: Setting, spec: RopeSpec, where: SettingsFormat, architecture: str | None = None
) -> str:
    """Sentences that say how to give `setting` the value that it has in `spec`."""
    if where == "config":
        return _in_config(setting, spec)
    flags = _llama_cpp_flags(setting, spec)
    if where == "server":
        with_flags = flags and f"With llama-server, pass {flags}."
        parts = (_in_config(setting, spec), with_flags, "Remove any option that overrides it.")
        return " ".join(filter(None, parts))
    in_file = _in_gguf(setting, spec, (architecture or "ARCHITECTURE").removeprefix("GGUF "))
    if where == "gguf":
        return in_file
    if flags is None:
        return f"{in_file} Remove any --rope-* or --yarn-* flag that overrides it."
    return f"Run llama.cpp with {flags}, and remove any flag that contradicts that. {in_file}"


def _entries(config: Mapping[str, Any], parent: str = "") -> Iterator[tuple[str, Any]]:
    """Every value with its dotted path, those of the text model first."""
    for key, value in sorted(config.items(), key=lambda item: item[0] != "text_config"):
        yield parent + key, value
        if isinstance(value, dict):
            yield from _entries(value, f"{parent}{key}.")


def _in_config(setting: Setting, spec: RopeSpec) -> str:
    """With the keys that the model's own config uses, where it has them."""
    written = transformers_style(spec)
    entries = dict(_entries(spec.to_config()))
    if setting == "theta":
        own = [key for key in entries if key.endswith(_THETA_KEYS) and entries[key] == spec.theta]
        of_layer = [key for key in own if spec.layer_type and spec.layer_type in key]
        usual = "rope_local_base_freq" if _has_default_local_theta(spec, entries) else "rope_theta"
        key = [*of_layer, *own, usual][0]
        fix = f"In config.json, set {key} to {spec.theta:.10g}."
        if "rope_parameters" in key and "rope_theta" not in entries and not spec.layer_type:
            fix += " Engines built for transformers 4 need it at the top level too, as rope_theta."
        return fix
    if setting == "rotary_dim":
        key = next((key for key in entries if key.endswith(_WIDTH_KEYS)), _WIDTH_KEYS[0])
        value = spec.rotary_dim if key.endswith("dim") else spec.rotary_dim / spec.head_dim
        return f"In config.json, set {key} to {value:.10g}."
    if setting == "context":
        return f"In config.json, set max_position_embeddings to {_context(spec)}."
    key = next((key for key in entries if key.endswith(_SCALING_KEYS)), "rope_scaling")
    if f"{key}.{spec.layer_type}" in entries:
        key += f".{spec.layer_type}"
    elif spec.layer_type and spec.scaling is None and entries.get(key):
        return f"The config's {key} must not apply to {spec.layer_type} layers: check layer_types."
    keys = written["rope_scaling"]
    if "rope_parameters" in key:
        keys = (keys or {"rope_type": "default"}) | {"rope_theta": spec.theta}
    long = [name for name, each in (keys or {}).items() if _is_long_list(each)]
    shown = json.dumps(keys and {name: each for name, each in keys.items() if name not in long})
    lists = f", plus the model's lists {' and '.join(long)}" if long else ""
    return f"In config.json, set {key} to {shown}{lists}."


def _has_default_local_theta(spec: RopeSpec, entries: Mapping[str, Any]) -> bool:
    """Gemma 3's config may leave out the theta of its sliding layers, which is not rope_theta."""
    return _is_sliding(spec) and str(entries.get("model_type")).startswith("gemma3")


def _is_long_list(value: object) -> bool:
    return isinstance(value, list) and len(value) > _MAX_LIST


def _context(spec: RopeSpec) -> int:
    length: int = transformers_style(spec)["max_position_embeddings"]
    return length


def _is_sliding(spec: RopeSpec) -> bool:
    return "sliding" in (spec.layer_type or "")


def _in_gguf(setting: Setting, spec: RopeSpec, architecture: str) -> str:
    scaling, suffix = spec.scaling, "_swa" if _is_sliding(spec) else ""
    keys: dict[str, object]
    if setting == "theta":
        keys = {f"rope.freq_base{suffix}": f"{spec.theta:.10g}"}
    elif setting == "rotary_dim":
        keys = {f"rope.dimension_count{suffix}": spec.rotary_dim}
    elif setting == "context":
        keys = {"context_length": spec.max_position or _context(spec)}
    elif scaling is None and suffix:
        return "Convert the model again: its sliding layers must have no scaling."
    elif scaling is None:
        keys = {"rope.scaling.type": "none"}
    elif isinstance(scaling, Linear | Yarn):
        keys = {"rope.scaling.type": scaling.kind, "rope.scaling.factor": f"{scaling.factor:.8g}"}
        if isinstance(scaling, Yarn):
            keys["rope.scaling.original_context_length"] = scaling.original_max_position
            keys |= {f"rope.scaling.yarn_{name}": beta for name, beta in _betas(scaling).items()}
    elif isinstance(scaling, DynamicNTK):
        limit = scaling.original_max_position
        return f"A GGUF cannot express dynamic NTK, so keep the context within {limit} tokens."
    else:
        tensors = "the tensor rope_freqs"
        if isinstance(scaling, LongRope):
            tensors = "the tensors rope_factors_short and rope_factors_long"
        return (
            f"Convert the model again with a current converter: a GGUF holds {scaling.kind} "
            f"scaling in {tensors}."
        )
    assignments = ", ".join(f"{architecture}.{key} = {value}" for key, value in keys.items())
    return f"The GGUF must have {assignments}."


def _betas(yarn: Yarn) -> dict[str, str]:
    """Those that are not at their default."""
    usual = Yarn(yarn.factor, yarn.original_max_position)
    return {
        name: f"{getattr(yarn, name):g}"
        for name in ("beta_fast", "beta_slow")
        if getattr(yarn, name) != getattr(usual, name)
    }


def _llama_cpp_flags(setting: Setting, spec: RopeSpec) -> str | None:
    """None where no flag sets it. The flags do not reach sliding layers that have their own."""
    scaling = spec.scaling
    if _is_sliding(spec) or setting == "rotary_dim":
        return None
    if setting == "theta":
        return f"--rope-freq-base {spec.theta:.10g}"
    if setting == "context":
        return f"--ctx-size {spec.max_position or _context(spec)}"
    if not isinstance(scaling, Linear | Yarn):
        return None if scaling else "--rope-scaling none"
    flags = f"--rope-scaling {scaling.kind} --rope-scale {scaling.factor:.8g}"
    if isinstance(scaling, Yarn):
        flags += f" --yarn-orig-ctx {scaling.original_max_position}"
        for name, beta in _betas(scaling).items():
            flags += f" --yarn-{name.replace('_', '-')} {beta}"
    return flags
