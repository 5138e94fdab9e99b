"""Findings about the base of the frequencies."""

from ropecheck.diagnose.findings import FindingKind

TITLE = "Theta"

THETA = FindingKind(
    id="theta",
    stage="frequencies",
    meaning="The frequencies come from another theta than the model's.",
    causes="Theta is hard-coded for another model, overridden by a flag, or rounded in a "
    "conversion.",
    fix="Use the model's theta.",
    quantity="theta",
    setting="theta",
)
THETA_DEFAULT = FindingKind(
    id="theta-default",
    stage="frequencies",
    meaning="The model's theta is lost, and the usual default of 10000 is used.",
    causes="The config has rope_theta under rope_parameters or text_config, where the port does "
    "not look.",
    fix="10000 is the usual default. Read theta from the config: it may be in rope_parameters.",
    quantity="theta",
    setting="theta",
)
THETA_OTHER_LAYER = FindingKind(
    id="theta-other-layer",
    stage="frequencies",
    meaning="A layer uses the theta or the scaling of another layer type.",
    causes="The model has separate settings for sliding and full attention, and the port keeps "
    "one table, or has the layer pattern wrong.",
    fix="Choose theta and the scaling by the layer's type.",
    quantity="theta",
    setting="theta",
)
FREQUENCIES_ZERO = FindingKind(
    id="frequencies-zero",
    stage="frequencies",
    meaning="No pair turns at any position.",
    causes="The rotation is never called, or its frequency buffer was never filled, as after "
    "loading on a meta device.",
    fix="See that the rotation is called, that its frequency table is filled before it is used, "
    "and that the result is stored.",
)
UNWANTED_ROTATION = FindingKind(
    id="unwanted-rotation",
    stage="frequencies",
    meaning="A layer that should have no rotation is rotated.",
    causes="The port ignores no_rope_layers, or rotates the global layers of a model that rotates "
    "only its sliding ones.",
    fix="Skip the rotation in the layers that the config leaves without one.",
)
