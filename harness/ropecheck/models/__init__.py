"""Reading a model's rotations from its config. No framework is needed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ropecheck.core.files import naming
from ropecheck.core.spec import Pairing
from ropecheck.models.model import TEXT, DoesNotRotate, FieldSource, Layer, Model
from ropecheck.models.parts import read_part
from ropecheck.models.read_options import ReadOptions
from ropecheck.models.sources import ModelSource, find_document, preset_names, source_name

__all__ = ["TEXT", "DoesNotRotate", "FieldSource", "Layer", "Model", "load_model", "preset_names"]


def load_model(
    source: ModelSource,
    *,
    overrides: Sequence[str] = (),
    pairing: Pairing | None = None,
    layer_type: str | None = None,
    seq_len: int | None = None,
    part: str | None = None,
) -> Model:
    """Read a config, a model directory, a GGUF file, a preset or a Hugging Face id.

    A config may also be given as a dict.

    Args:
        overrides: `KEY=VALUE` texts, each a key of the config or a convention.
        pairing: which channels pair up, in place of the architecture's.
        layer_type: keep only this one.
        seq_len: the length that dynamic NTK and LongRoPE see.
        part: `text`, `indexer`, `vision` and so on. The default is `text`, or the only part.

    Raises:
        InputError: the source cannot be read, or something in it is not understood. It is a
            `DoesNotRotate` if the model is known to have no rotation.
    """
    with naming_model(source_name(source)):
        options = ReadOptions(overrides, pairing, layer_type, seq_len)
        return read_part(find_document(source), part, options)


@contextmanager
def naming_model(source: str | Path) -> Iterator[None]:
    """As `naming`, but a `DoesNotRotate` stays one."""
    with naming(source):
        try:
            yield
            return
        except DoesNotRotate as error:
            reason = str(error)
    raise DoesNotRotate(f"{source}: {reason}")
