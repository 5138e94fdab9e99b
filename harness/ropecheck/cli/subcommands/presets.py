"""`ropecheck presets`."""

import click

from ropecheck.models import load_model, preset_names
from ropecheck.render.model import show_presets
from ropecheck.render.text import console


@click.command()
def presets() -> None:
    """List the bundled models."""
    show_presets(map(load_model, preset_names()), console())
