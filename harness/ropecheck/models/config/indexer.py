"""A sparse attention's indexer: the attention's angles, in a head with a layout of its own."""

from msgspec.structs import replace

from ropecheck.core.errors import InputError
from ropecheck.core.scalings import require_range
from ropecheck.core.spec import Pairing
from ropecheck.models.config.architectures import Indexer
from ropecheck.models.config.conventions import Conventions
from ropecheck.models.config.geometry import MAX_HEADS
from ropecheck.models.config.text_config import TextConfig
from ropecheck.models.keys import TRANSFORMERS, KeyValue, format_value
from ropecheck.models.model import FieldSource, Layer, Model

INDEXER = "indexer"
_LAYOUT = ("head_dim", "rotary_offset", "pairing", "output_pairing")
# MiniMax M3's own config has the sizes in a dict.
_SPARSE_NAMES = {"head_dim": "sparse_index_dim", "n_heads": "sparse_num_index_heads"}


def has_indexer(config: TextConfig) -> bool:
    return config.architecture.indexer is not None and config.get(bool, True, "use_dsa")


def read_indexer(text: Model, config: TextConfig, conventions: Conventions) -> Model:
    """The indexer of the text model that was read from `config`."""
    indexer = config.architecture.indexer or Indexer()
    rotating = [layer for layer in text.layer_types if layer.spec]
    attention = next((each for each in rotating if each.layer_type == indexer.layer_type), None)
    attention = attention or rotating[0]
    assert attention.spec is not None

    head_dim = _size(config, indexer, "head_dim", indexer.head_dim)
    heads = _size(config, indexer, "n_heads", indexer.heads)
    require_range(heads.origin, heads.to(int), 1, MAX_HEADS)
    unrotated = head_dim.to(int) - attention.spec.rotary_dim
    if unrotated < 0:
        raise InputError(f"{head_dim.origin} is {head_dim.value}, too few for the rotated block")
    pairing, pairing_origin = _pairing(config, indexer, conventions)
    spec = attention.spec.replace(
        part=INDEXER,
        layer_type=None,
        head_dim=head_dim.to(int),
        rotary_offset=unrotated if indexer.rotates_last else 0,
        pairing=pairing,
        output_pairing=conventions.output_pairing,
    )
    sources = [
        FieldSource("head_dim", format_value(spec.head_dim), head_dim.origin),
        FieldSource("rotary_offset", format_value(spec.rotary_offset), config.default_origin),
        FieldSource("pairing", pairing, pairing_origin),
    ]
    if conventions.output_pairing:
        sources.append(
            FieldSource("output_pairing", conventions.output_pairing, "--set output_pairing")
        )
    sources += [source for source in attention.sources if source.field not in _LAYOUT]
    return replace(
        text,
        layer_types=(Layer(None, spec, tuple(sources)),),
        layers=(),
        q_heads=heads.to(int),
        kv_heads=1,
    )


def _size(config: TextConfig, indexer: Indexer, name: str, default: int) -> KeyValue:
    return (
        config.find("sparse_attention_config", _SPARSE_NAMES[name])
        or config.find(f"{indexer.prefix}_{name}")
        or KeyValue(default, config.default_origin)
    )


def _pairing(config: TextConfig, indexer: Indexer, conventions: Conventions) -> tuple[Pairing, str]:
    if conventions.pairing:
        return conventions.pairing, "--pairing"
    stated = config.find("indexer_rope_interleave")
    if stated is None:
        return indexer.pairing, config.default_origin
    pairing: Pairing = "interleaved" if stated.to(bool) else "half"
    if pairing != indexer.pairing:
        config.warn(f"{stated.origin} is taken; {TRANSFORMERS} ignores it")
    return pairing, stated.origin
