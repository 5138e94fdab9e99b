"""RoPE in numpy. Nothing here imports the reference or the oracle, or shares their arithmetic."""

from rope_ports.cached import Rope, RopeConfig
from rope_ports.inplace import apply_rotary_emb, apply_rotary_emb_yarn
from rope_ports.numpy_port import port
from rope_ports.yarn import (
    compute_yarn_inv_freq,
    yarn_find_correction_dim,
    yarn_find_correction_range,
    yarn_get_mscale,
    yarn_get_mscale_full,
    yarn_linear_ramp_mask,
)

__all__ = [
    "Rope",
    "RopeConfig",
    "apply_rotary_emb",
    "apply_rotary_emb_yarn",
    "compute_yarn_inv_freq",
    "port",
    "yarn_find_correction_dim",
    "yarn_find_correction_range",
    "yarn_get_mscale",
    "yarn_get_mscale_full",
    "yarn_linear_ramp_mask",
]
