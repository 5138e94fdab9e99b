"""Reading a model's rotations from its config. No framework is needed."""

from collections.abc import Sequence
from pathlib import Path

from ropecheck.files import naming
from ropecheck.models.model import Layer, Model, Source
from ropecheck.models.reading import read_model
from ropecheck.models.sources import find_document, preset_names
from ropecheck.spec import Pairing

__all__ = ["Layer", "Model", "Source", "load_model", "preset_names"]


def load_model(
    source: str | Path,
    *,
    overrides: Sequence[str] = (),
    pairing: Pairing | None = None,
    layer_type: str | None = None,
    seq_len: int | None = None,
) -> Model:
    """Read a config.json, a model directory, a GGUF file, a preset or a Hugging Face id.

    Args:
        overrides: `KEY=VALUE` texts, each a key of the config or a convention.
        pairing: which channels pair up, in place of the architecture's.
        layer_type: keep only this one.
        seq_len: the length that dynamic NTK and LongRoPE see.

    Raises:
        InputError: the source cannot be read, or something in it is not understood.
    """
    with naming(source):
        return read_model(find_document(source), overrides, pairing, layer_type, seq_len)
