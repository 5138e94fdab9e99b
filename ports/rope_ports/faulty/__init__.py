"""Ports with known faults, to show that ropecheck catches and names each.

Try one: `ropecheck run --port rope_ports.faulty:pairing_swapped`. Every name in `FAULTS` and
`VISION_FAULTS` is a port of this module, and `build` makes one with other parameters or with
several faults.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from rope_ports.faulty import calls, layout, operations, positions, scalings, vision
from rope_ports.faulty.stages import Port, Stages


class Fault(NamedTuple):
    """`finding` is the id that names it. `model` shows it where the bundled cases cannot."""

    inject: Callable[..., None]
    finding: str
    model: str | None = None


_FAULTS = (
    Fault(layout.pairing_swapped, "pairing"),
    Fault(layout.evens_first, "output-order"),
    Fault(layout.backwards, "direction"),
    Fault(layout.applied_twice, "applied-twice"),
    Fault(layout.partial_lost, "partial-lost"),
    Fault(layout.partial_twice, "partial-twice"),
    Fault(layout.exponent_by_head_dim, "exponent-divisor"),
    Fault(layout.proportional_as_partial, "proportional-as-partial"),
    Fault(layout.block_at_wrong_end, "block-offset"),
    Fault(layout.width_padded, "width-padded"),
    Fault(layout.tail_unrotated, "tail-unrotated"),
    Fault(layout.k_unrotated, "k-unrotated"),
    Fault(layout.overwrites_x0, "in-place-overwrite"),
    Fault(calls.view_as_dense, "view-as-dense"),
    Fault(calls.changes_input, "input-changed"),
    Fault(calls.skips_negative, "unwritten"),
    Fault(calls.large_calls, "large-call"),
    Fault(calls.very_large_calls, "large-call", "gpt-oss-20b"),
    Fault(calls.races, "run-to-run"),
    Fault(calls.first_row_positions, "batch-positions"),
    Fault(calls.positions_as_dense, "positions-as-dense"),
    Fault(calls.heads_as_time, "heads-as-time"),
    Fault(calls.cache_omits_theta, "stale-cache"),
    Fault(calls.cache_omits_width, "stale-cache"),
    Fault(calls.dynamic_sticks, "stale-length"),
    Fault(positions.token_index, "token-index"),
    Fault(positions.off_by_one, "position-offset"),
    Fault(positions.positions_as_int32, "positions-int32"),
    Fault(positions.table_clamped, "table-short"),
    Fault(positions.table_wrapped, "table-short"),
    Fault(positions.table_unrotated, "table-short"),
    Fault(positions.positions_narrow, "positions-narrow"),
    Fault(positions.frequencies_narrow, "frequencies-narrow"),
    Fault(positions.tables_narrow, "tables-narrow"),
    Fault(positions.cos_sin_swapped, "cos-sin-swapped"),
    Fault(positions.first_axis_only, "mrope-first-axis"),
    Fault(positions.axes_in_sections, "mrope-layout"),
    Fault(scalings.theta_default, "theta-default"),
    Fault(scalings.theta_off, "theta"),
    Fault(scalings.theta_of_other_layer, "theta-other-layer", "gemma-3-27b"),
    Fault(scalings.frequencies_zero, "frequencies-zero"),
    Fault(scalings.scaling_dropped, "scaling-dropped"),
    Fault(scalings.wrong_factor, "scaling-factor"),
    Fault(scalings.dynamic_below_trained, "dynamic-below-trained"),
    Fault(scalings.longrope_early, "longrope-switch"),
    Fault(scalings.longrope_one_table, "longrope-one-table"),
    Fault(scalings.longrope_swapped, "longrope-swapped"),
    Fault(scalings.longrope_loses_m, "magnitude-missing"),
    Fault(scalings.m_missing, "magnitude-missing"),
    Fault(scalings.m_twice, "magnitude-twice"),
    Fault(scalings.yarn_scaled_base, "yarn-formula"),
    Fault(scalings.attention_factor_ignored, "attention-factor-ignored"),
    Fault(scalings.mscale_ignored, "mscale-ignored"),
    Fault(scalings.truncate_ignored, "yarn-truncate"),
    Fault(scalings.ramp_clamped, "yarn-ramp-clamped"),
    Fault(scalings.ramp_from_extended, "yarn-ramp-length"),
    Fault(scalings.betas_swapped, "yarn-betas-swapped"),
    Fault(scalings.ramp_reversed, "yarn-ramp-reversed"),
    Fault(scalings.factor_from_lengths, "yarn-factor-ratio"),
    Fault(operations.backward_turns_forwards, "direction"),
    Fault(operations.shift_applies_m, "magnitude-twice"),
    Fault(operations.norm_missing, "norm-missing"),
    Fault(operations.norm_after, "norm-order"),
    Fault(operations.norm_without_weight, "norm-weight"),
    Fault(operations.norm_eps_off, "norm-eps"),
    Fault(operations.query_scale_missing, "query-scale-missing"),
    Fault(operations.query_scale_off, "query-scale"),
)
FAULTS = {fault.inject.__name__: fault for fault in _FAULTS}
# These show only on a model of images or video, the last only if its positions are fractional.
_VISION_FAULTS = (
    Fault(vision.axes_swapped, "axes-swapped"),
    Fault(vision.bands_miscut, "axes-bands"),
    Fault(vision.one_ladder, "axes-one-ladder"),
    Fault(vision.positions_truncated, "positions-whole"),
)
VISION_FAULTS = {fault.inject.__name__: fault for fault in _VISION_FAULTS}
_INJECTIONS = {name: fault.inject for name, fault in (FAULTS | VISION_FAULTS).items()}
_INJECTIONS["reduction_float32"] = positions.reduction_float32


def build(**faults: dict[str, Any]) -> Port:
    """A port with these faults, such as `build(table_wrapped={"rows": 512}, backwards={})`."""
    stages = Stages()
    for name, parameters in faults.items():
        _INJECTIONS[name](stages, **parameters)
    return stages.port()


def __getattr__(name: str) -> Port:
    if name not in _INJECTIONS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return build(**{name: {}})
