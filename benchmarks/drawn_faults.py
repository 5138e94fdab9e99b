"""Randomly drawn models and fault parameters, such that the fault changes the model's results."""

import math
from collections.abc import Callable
from random import Random
from typing import Any

Config = dict[str, Any]
THETAS = (5e4, 1e5, 1.5e5, 5e5, 1e6, 5e6, 1e7)
_SCALED = ("linear", "llama3", "yarn", "dynamic", "longrope")

# What a model needs for each fault to show. Any other fault shows on any model.
_NEEDS: dict[str, Config] = {
    "evens_first": {"pairing": "interleaved"},
    **{
        name: {"share": (0.25, 0.5), "kinds": ("plain", "linear", "llama3", "yarn")}
        for name in ("partial_lost", "partial_twice", "exponent_by_head_dim", "block_at_wrong_end")
    },
    "proportional_as_partial": {"kinds": ("proportional",)},
    "width_padded": {"heads": (48, 80, 96), "share": (1,)},
    "tail_unrotated": {"heads": (20, 40, 72, 88), "share": (1,), "kinds": ("plain", "yarn")},
    **{name: {"kinds": ("yarn", "longrope")} for name in ("changes_input", "m_twice")},
    **{name: {"kinds": ("dynamic",)} for name in ("dynamic_sticks", "dynamic_below_trained")},
    **{name: {"kinds": ("sections", "dealt")} for name in ("first_axis_only",)},
    "axes_in_sections": {"kinds": ("dealt",)},
    "theta_of_other_layer": {"kinds": ("layers",)},
    "scaling_dropped": {"kinds": _SCALED},
    "wrong_factor": {"kinds": ("linear", "llama3", "yarn")},
    "heads_as_time": {"kinds": ("plain", "linear", "llama3", "yarn")},
    **{
        name: {"kinds": ("yarn",), "keys": {"llama_4_scaling_beta": 0.1}}
        for name in ("query_scale_missing", "query_scale_off")
    },
    **{
        name: {"kinds": ("longrope",)}
        for name in ("longrope_early", "longrope_one_table", "longrope_swapped", "longrope_loses_m")
    },
    **{
        name: {"kinds": ("yarn",)}
        for name in (
            *("m_missing", "yarn_scaled_base", "ramp_from_extended"),
            *("betas_swapped", "ramp_reversed", "shift_applies_m"),
        )
    },
    "attention_factor_ignored": {"kinds": ("yarn",), "keys": {"attention_factor": 1.05}},
    "mscale_ignored": {"kinds": ("yarn",), "keys": {"mscale": 1, "mscale_all_dim": 0.8}},
    "truncate_ignored": {"kinds": ("yarn",), "keys": {"truncate": False}},
    "ramp_clamped": {"kinds": ("yarn",), "thetas": (1e4, 1.2e4), "originals": (131072, 262144)},
    "factor_from_lengths": {"kinds": ("yarn",), "stretch": (1, 3)},
}
_NARROW = ("bfloat16", "float16")
_PARAMETERS: dict[str, Callable[[Random], Config]] = {
    "large_calls": lambda draw: {"grid": draw.choice((64, 128, 256, 1024, 32768))},
    "races": lambda draw: {"share": draw.choice((0.002, 0.02, 0.3))},
    "off_by_one": lambda draw: {"shift": draw.choice((1, 1, -1, 2))},
    **dict.fromkeys(
        ("table_clamped", "table_wrapped", "table_unrotated"),
        lambda draw: {"rows": draw.choice((512, 1000, 2048, 3000, 4096))},
    ),
    "positions_narrow": lambda draw: {"kind": draw.choice((*_NARROW, "tf32"))},
    "frequencies_narrow": lambda draw: {"kind": draw.choice(_NARROW)},
    "tables_narrow": lambda draw: {"kind": draw.choice(_NARROW)},
    "theta_off": lambda draw: {"by": draw.choice((-0.5, 1e-4, 1e-2, 0.25, 9))},
    "wrong_factor": lambda draw: {"times": draw.choice((0.375, 0.75, 1.5, 3))},
    "longrope_one_table": lambda draw: {"long": draw.random() < 0.5},
}


def parameters(draw: Random, fault: str) -> Config:
    return _PARAMETERS[fault](draw) if fault in _PARAMETERS else {}


def compatible(first: str, second: str) -> bool:
    """Whether one model can be drawn for both faults."""
    return first != second and not (first in _NEEDS and second in _NEEDS)


def model(draw: Random, *faults: str) -> tuple[Config, str]:
    """A config and its pairing."""
    needs: Config = {key: v for fault in faults for key, v in _NEEDS.get(fault, {}).items()}
    kind = draw.choice(needs.get("kinds", ("plain", "plain", *_SCALED, "sections", "dealt")))
    head = draw.choice(needs.get("heads", (64, 96, 128, 128)))
    share = draw.choice(needs.get("share", (1, 1, 1, 0.5)))
    original = draw.choice(needs.get("originals", (4096, 8192, 32768)))
    factor = draw.choice((4, 8, 16, 32, 40))
    pairs = int(head * share) // 2
    config: Config = {
        "head_dim": head,
        "hidden_size": 8 * head,
        "num_attention_heads": 8,
        "num_key_value_heads": draw.choice((1, 2, 8)),
        "partial_rotary_factor": share,
        "rope_theta": draw.choice(needs.get("thetas", THETAS)),
        "max_position_embeddings": original * draw.choice(needs.get("stretch", (factor,))),
    }
    scaling: Config = {"rope_type": kind, "factor": factor}
    lengths = {"original_max_position_embeddings": original}
    sections = [pairs - 2 * (pairs // 3 - 1), pairs // 3 - 1, pairs // 3 - 1]
    match kind:
        case "plain":
            scaling = {}
        case "yarn":
            scaling |= lengths | needs.get("keys", {})
        case "llama3":
            scaling |= lengths | {"low_freq_factor": 1, "high_freq_factor": 4}
        case "dynamic":
            config["max_position_embeddings"] = original
        case "longrope":
            scaling |= lengths | {
                name: sorted(round(math.exp(draw.uniform(0, top)), 3) for _ in range(pairs))
                for name, top in (("short_factor", 1), ("long_factor", 4))
            }
        case "proportional":
            del config["partial_rotary_factor"]
            scaling = {"rope_type": kind, "partial_rotary_factor": draw.choice((0.25, 0.5))}
        case "sections" | "dealt":
            scaling = {"rope_type": "default", "mrope_section": sections}
            scaling["mrope_interleaved"] = kind == "dealt"
        case "layers":
            del config["partial_rotary_factor"]
            config |= {"model_type": "gemma3_text", "rope_local_base_freq": draw.choice((1e4, 2e4))}
            scaling = {"rope_type": "linear", "factor": 8}
    pairing = needs.get("pairing") or draw.choice(("half", "interleaved"))
    return config | {"rope_scaling": scaling or None}, pairing
