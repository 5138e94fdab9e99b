"""Findings about M-RoPE, and about the rotations of image and video models."""

from ropecheck.diagnose.findings import FindingKind

TITLE = "Several position axes"

MROPE_FIRST_AXIS = FindingKind(
    id="mrope-first-axis",
    stage="positions",
    meaning="Every pair reads the first position axis.",
    causes="The port was tested on text, where all axes have the same position.",
    fix="Give each pair the position on its own axis. Text cannot show this: its axes agree.",
)
MROPE_LAYOUT = FindingKind(
    id="mrope-layout",
    stage="positions",
    meaning="Pairs are assigned to the axes in sections where the model interleaves them, or the "
    "reverse.",
    causes="The key mrope_interleaved is ignored.",
    fix="Follow mrope_interleaved in the config.",
)
MROPE_AXES = FindingKind(
    id="mrope-axes",
    stage="positions",
    meaning="Some pairs read the wrong position axis.",
    causes="mrope_section is hard-coded or misread, or the axes are in another order.",
    fix="`ropecheck spec` lists the axis of each pair.",
)
AXES_SWAPPED = FindingKind(
    id="axes-swapped",
    stage="positions",
    meaning="The axes of an image or a video are read in the wrong order.",
    causes="Height and width are exchanged.",
    fix="Look at the order of time, height and width, in the positions and in the tables.",
)
AXES_BANDS = FindingKind(
    id="axes-bands",
    stage="frequencies",
    meaning="The head is divided among the axes in bands of the wrong widths.",
    causes="The head is split evenly, or the remainder goes to another axis than in the model.",
    fix="Take each axis's width from the model: its frequencies depend on it too.",
)
AXES_ONE_LADDER = FindingKind(
    id="axes-one-ladder",
    stage="frequencies",
    meaning="One series of frequencies runs over the whole head, where the model starts a new one "
    "for each axis.",
    causes="Code for a text model's M-RoPE is reused in a vision tower.",
    fix="Give each axis its own frequencies, from that axis's width.",
)
