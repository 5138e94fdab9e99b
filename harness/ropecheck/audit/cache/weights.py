"""What the model's weights add: layer 0's input, and so the magnitude and the order of K's rows."""

from pathlib import Path

import numpy as np

from ropecheck import oracle
from ropecheck.audit.cache.layers import CacheReader, Tokens
from ropecheck.audit.cache.saved import SavedLayer
from ropecheck.audit.first_key import KeyCheck, check_first_key, is_plain
from ropecheck.audit.results import checked, unchecked
from ropecheck.audit.source import MAGNITUDE, ORDER
from ropecheck.cases.positions import on_every_axis
from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.diagnose.findings.saved_cache import MAGNITUDE_REAPPLIED
from ropecheck.models import Model
from ropecheck.models.sources import ModelSource
from ropecheck.models.weights.checkpoint import Checkpoint, Key, open_checkpoint
from ropecheck.results import CaseResult

# The mean of so many keys has an eighth of the noise that quantisation gives one.
_AVERAGED_KEYS = 64
_NO_MATCH = "layer 0's key could not be reproduced from the model's weights and the token's id"


def open_weights(source: ModelSource, token_ids: Array | None) -> Checkpoint | None:
    """None if the model comes without weights, or the tokens are not known."""
    if token_ids is None or not isinstance(source, str | Path):
        return None
    with naming(source):
        checkpoint = open_checkpoint(source)
    embedding = checkpoint and checkpoint.matrices.get(Key(None, "embedding"))
    if embedding and token_ids.max() >= embedding.rows:
        raise InputError(
            f"the token ids do not fit: {token_ids.max():,} is past the {embedding.rows:,} tokens "
            f"of {source}"
        )
    return checkpoint


def check_with_weights(
    checkpoint: Checkpoint,
    source: Model,
    reader: CacheReader,
    layer: SavedLayer,
    tokens: Tokens,
    rotation: CaseResult,
) -> list[CaseResult]:
    """The results for the magnitude and the order. None are due if the architecture is unusual.

    Args:
        source: the model as its weights are stored, whatever pairing the user declared.
        layer, tokens, rotation: layer 0's. Unless it passed, only position 0 shows the input.
    """
    rotates_right = rotation.status == "pass"
    rows, token = tokens.rows[layer.positions[tokens.rows] == 0], int(tokens.ids[0])
    if rotates_right:
        ids, counts = np.unique(tokens.ids, return_counts=True)
        token = int(ids[counts.argmax()])
        rows = tokens.rows[tokens.ids == token][:_AVERAGED_KEYS]
    spec = source.layers[0] if source.layers else source.specs[0]
    if spec is None or not rows.size:
        return []
    keys, found = reader.keys(layer, rows), KeyCheck()
    for _, cached in reader.specs(0, keys):
        back = -on_every_axis(layer.positions[rows], cached)
        key = oracle.exact_rotation(cached, keys, back)[:, 0].mean(axis=0)
        if not np.isfinite(key).all() or not key.any():
            continue
        at_length = spec.replace(seq_len=cached.seq_len)
        check = check_first_key(checkpoint, source, token, key, at_length, cached)
        if check.gain is not None and (found.gain is None or check.distance < found.distance):
            found = check
    if found.gain is None:
        is_due = is_plain(source) and rotates_right
        return [unchecked(name, _NO_MATCH) for name in (MAGNITUDE, ORDER)] if is_due else []
    results = [checked(ORDER, "Layer 0's key against the one that the weights give.", found.order)]
    if found.magnitude_is_known and not any(map(MAGNITUDE_REAPPLIED.matches, rotation.findings)):
        description = f"Layer 0's key is {found.gain:.4g} times the one that the weights give."
        results.insert(0, checked(MAGNITUDE, description, found.magnitude))
    return results
