"""From the sections of a llama.cpp state file to the layers of a model."""

from functools import partial
from pathlib import Path

import numpy as np

from ropecheck.audit.cache.llama_state import Section, StateFile, StoredTensor
from ropecheck.audit.cache.saved import SavedCache, SavedLayer
from ropecheck.audit.expectation import Expectation
from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError
from ropecheck.core.spec import RopeSpec
from ropecheck.core.storage import BLOCK_STEPS

# So many channels of the values are enough to show whether two inputs were the same.
_VALUE_CHANNELS = 256
# llama.cpp multiplies quantised keys by a Hadamard matrix only if a head is a multiple of this.
_SMALLEST_HADAMARD = 64


def read_llama_cpp_cache(path: Path, expectation: Expectation) -> SavedCache:
    file, model = StateFile(path), expectation.model

    def has_values(width: int) -> bool:
        return not _is_latent(width, model.specs[0], model.kv_heads)

    sections = [file.section(has_values)]
    own = [i for i in range(len(model.layers)) if i not in expectation.sharing_layers]
    rotating = [index for index in own if model.layers[index] is not None]
    if own and len(sections[0].keys) not in (len(own), len(rotating)) and not file.is_at_end:
        sections.append(file.section(has_values))
    counts = [len(section.keys) for section in sections]
    layers = {}
    for section, indices in zip(sections, _layer_indices(counts, own, expectation), strict=True):
        for place, index in enumerate(indices):
            spec = next(filter(None, expectation.specs_of(index)), model.specs[0])
            layers[index] = _layer(section, place, spec, model.kv_heads)
    return SavedCache(file.kind, dict(sorted(layers.items())), file.token_ids, is_llama_cpp=True)


def _is_latent(width: int, spec: RopeSpec, kv_heads: int) -> bool:
    """Multi-head latent attention caches one head: the latent, and then the rotated block."""
    return spec.rotary_offset > 0 and width != kv_heads * spec.head_dim


def _layer_indices(counts: list[int], own: list[int], expectation: Expectation) -> list[list[int]]:
    """The model's index of each layer in each section. `own` are those with keys of their own."""
    specs = expectation.model.layers
    if not specs:
        return [list(range(counts[0]))]
    rotating = [index for index in own if specs[index] is not None]
    sliding = [i for i in own if (spec := specs[i]) and "sliding" in (spec.layer_type or "")]
    # Where all layers rotate alike, the model does not say which slide: each period ends in a full.
    period = max(len(own) // counts[0], 1)
    periodic = [index for index in own if (index + 1) % period]
    splits = [[own], [rotating]]
    splits += [[sorted({*own} - {*last}), last] for last in (sliding, rotating)]
    if len({*specs}) == 1:
        splits.append([sorted({*own} - {*periodic}), periodic])
    for split in splits:
        if list(map(len, split)) == counts:
            return split
    raise InputError(
        f"it holds {sum(counts)} layers, but the model has {len(own)}; is --model the right one?"
    )


def _layer(section: Section, place: int, spec: RopeSpec, kv_heads: int) -> SavedLayer:
    keys = section.keys[place]
    head_dim = keys.width if _is_latent(keys.width, spec, kv_heads) else spec.head_dim
    if keys.width % head_dim:
        raise InputError(
            f"a token's keys have {keys.width} channels, but the model's head_dim is {head_dim}; "
            "is --model the right one?"
        )
    stored_as, hadamard_sizes = None, [section.hadamard or 0]
    if keys.type.is_quantised:
        stored_as = keys.type.name
        if stored_as not in BLOCK_STEPS:
            raise InputError(f"its keys are {stored_as}, whose precision is not known")
        # It is the largest power of two that divides a head. An environment variable turns it off.
        if section.hadamard is None and head_dim % _SMALLEST_HADAMARD == 0:
            hadamard_sizes.insert(0, head_dim & -head_dim)
    if any(size & (size - 1) or (size and head_dim % size) for size in hadamard_sizes):
        raise InputError("its Hadamard matrix does not fit a head; is --model the right one?")
    return SavedLayer(
        section.positions,
        partial(_read, keys, keys.width, head_dim),
        partial(_read_values, section.values[place]) if section.values else None,
        stored_as,
        tuple(hadamard_sizes),
        states_type=True,
    )


def _read_values(values: StoredTensor, rows: Array) -> Array:
    width = min(values.width, _VALUE_CHANNELS)
    return _read(values, width, width, rows)


def _read(tensor: StoredTensor, width: int, head_dim: int, rows: Array) -> Array:
    """The first `width` channels of those cells."""
    used = width if tensor.rows.ndim == 3 else tensor.type.bytes_for(width)
    stored = np.ascontiguousarray(tensor.rows[:, :used][rows]).reshape(len(rows), -1)
    return tensor.type.decode(stored).reshape(len(rows), -1, head_dim)
