"""Small key caches of a simulated engine, as arrays and as llama.cpp's state files."""

import struct

import numpy as np

import rope_ports
from ropecheck import load_model
from ropecheck.audit.cache import audit_cache
from ropecheck.options.settings import Settings

LAYERS, HEADS, HEAD_DIM, VOCABULARY = 3, 2, 64, 16
CONFIG = {"model_type": "llama", "hidden_size": HEADS * HEAD_DIM, "num_attention_heads": HEADS}
CONFIG |= {"num_hidden_layers": LAYERS, "max_position_embeddings": 4096, "rope_theta": 1e5}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}
PROMPT = np.random.default_rng(0).integers(0, VOCABULARY, 96)
REPEATED = np.full(96, 7)
_F16 = 1


def inputs(ids, layer, width=HEAD_DIM, heads=HEADS):
    """What goes into the rotation. Past layer 0 it depends on the earlier tokens too."""
    generator = np.random.default_rng(layer)
    table = generator.standard_normal((VOCABULARY, heads, width), np.float32)
    has_context = np.cumsum(ids != ids[0]) > 0
    context = generator.standard_normal((len(ids), heads, width), np.float32)
    return table[ids] + bool(layer) * has_context[:, None, None] * context


def keys(ids, config=CONFIG, x=None, **changes):
    """`[layers, tokens, heads, head_dim]`. `changes` are to the spec that the engine uses."""
    rotated = []
    for layer, spec in enumerate(load_model(config).layers):
        given = inputs(ids, layer) if x is None or layer else x
        at = np.arange(len(ids))
        if spec is not None:
            at = at if spec.axes is None else np.tile(at, (spec.axis_count, 1))
            given = rope_ports.port(given, given, at, spec.replace(**changes))[1]
        rotated.append(given)
    return np.array(rotated)


def audited(target, model=CONFIG, tokens=None, **settings):
    return audit_cache(target, model, Settings(contract="rounding", **settings), tokens=tokens)


def findings(run):
    return {finding.id for case in run.cases for finding in case.findings}


def statuses(run):
    return {case.name: case.status for case in run.cases}


def _words(*numbers):
    return np.array(numbers, "<i4").tobytes()


def section(k, v, positions, *, is_newer=False, is_transposed=False, has_axes=False):
    """Of float16 `[layers, tokens, heads, width]`. `v` is None for a latent cache."""
    data = _words(1, len(positions))
    for position in positions:
        data += _words(position, 1, *[position] * (2 + is_newer) * has_axes, 0)
    data += _words(is_transposed, len(k), *[0, 0] * is_newer)
    for rows in k if v is None or is_transposed else (*k, *v):
        data += _words(_F16) + struct.pack("<Q", 2 * rows[0].size) + rows.astype("<f2").tobytes()
    for rows in v if is_transposed else ():
        columns = rows.reshape(len(rows), -1).T
        data += _words(_F16, 2, len(columns)) + columns.astype("<f2").tobytes()
    return data


def state_file(path, ids, *sections, version=2):
    if version in (9, 11):
        head = b"nsgg" + _words(version, len(ids), *ids, 5) + b"llama"
    else:
        words = [-1, 1, len(ids), *ids, 0] if version == 4 else ids
        head = b"qsgg" + _words(version, len(words), *words)
    path.write_bytes(head + b"".join(sections))
    return path


def slot(path, ids, k, version=2, **layout):
    """Its cells are not in order of position, as after a context shift."""
    v = np.array([inputs(ids, layer)[..., ::-1] for layer in range(len(k))])
    order = np.roll(np.arange(len(ids)), 5)
    body = section(k[:, order], v[:, order], order, is_newer=version in (4, 11), **layout)
    return state_file(path, ids, body, version=version)
