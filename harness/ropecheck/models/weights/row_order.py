"""Whether two copies of a model have the rows of Q and K in the order that their pairings need.

A converter that changes the pairing must move the rows with it. If it does not, every layer still
rotates perfectly, but turns the wrong channels together.
"""

from collections import Counter
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from ropecheck.core.arrays import Array
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.core.spec import RopeSpec
from ropecheck.models import Model
from ropecheck.models.weights.checkpoint import Checkpoint, Key, Role, open_checkpoint
from ropecheck.results import Finding

# The cosine of a row and its copy is above 0.9 even at two bits a weight.
_SAME_ROW = 0.7
# Rows of one head can be alike, so the expected row must be clearly worse than the best one.
_CLEARLY_WORSE = 0.2
# With fewer of a head's rows found in the other copy, the two are different weights.
_RELATED_SHARE = 0.4
_COLUMNS = 512

Order = Literal["right", "unpermuted", "permuted", "other"]
_EXPLANATIONS: dict[Order, str] = {
    "unpermuted": "are in the same order in both, though {first} pairs {pairings[0]} channels and "
    "{second} {pairings[1]} ones: the permutation is missing",
    "permuted": "were permuted, though both {first} and {second} pair {pairings[0]} channels",
    "other": "are not in the order that {second}'s {pairings[1]} pairing needs, given {first}",
}


class OrderCheck(NamedTuple):
    """`checked`, those of them that are `wrong`, and `unchecked` are matrices, as "layer 3 k"."""

    status: Literal["pass", "fail", "skip"]
    message: str
    checked: tuple[str, ...] = ()
    wrong: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()
    finding: Finding | None = None
    is_sampled: bool = False


class _Copy(NamedTuple):
    checkpoint: Checkpoint
    model: Model
    # A download of every head would take gigabytes. So one is read, another in each layer.
    one_head: bool = False

    def spec(self, layer: int) -> RopeSpec | None:
        """None if it does not rotate, or if its channels cannot be told."""
        if self.model.layers:
            return self.model.layers[layer] if layer < len(self.model.layers) else None
        layouts = {(spec.head_dim, spec.rotary_dim, spec.pairing) for spec in self.model.specs}
        return self.model.specs[0] if len(layouts) == 1 else None

    def has_rows(self, layer: int, tensor: Literal["q", "k"]) -> bool:
        roles: tuple[Role, ...] = (tensor, "qkv", "latent_k") if tensor == "k" else (tensor, "qkv")
        return any(Key(layer, role) in self.checkpoint.matrices for role in roles)

    def rotated_rows(self, layer: int, tensor: Literal["q", "k"], spec: RopeSpec) -> Array | None:
        """The rows that make each head's rotated block, of length 1; `[heads, rows, columns]`."""
        matrices, model = self.checkpoint.matrices, self.model
        start, stride, offset = 0, spec.head_dim, spec.rotary_offset
        if matrix := matrices.get(Key(layer, tensor)):
            if tensor == "q" and matrix.rows == 2 * model.q_heads * stride:
                stride *= 2  # each head is followed by its gate
            heads = matrix.rows // stride
        elif matrix := matrices.get(Key(layer, "qkv")):
            heads = model.q_heads if tensor == "q" else model.kv_heads
            start = 0 if tensor == "q" else model.q_heads * stride
        elif tensor == "k" and (matrix := matrices.get(Key(layer, "latent_k"))):
            start, stride, offset, heads = matrix.rows - spec.rotary_dim, spec.rotary_dim, 0, 1
        else:
            return None
        if not heads or not 0 <= start <= matrix.rows - heads * stride:
            return None
        if self.one_head:
            start, heads = start + layer % heads * stride, 1
        with naming(model.name):
            rows = np.nan_to_num(matrix.read(start, start + heads * stride, _COLUMNS))
        rows = rows.reshape(heads, stride, -1)[:, offset : offset + spec.rotary_dim]
        lengths = np.linalg.norm(rows.astype(np.float64), axis=2, keepdims=True)
        return np.asarray(rows / np.where(lengths > 0, lengths, 1), np.float32)


def check_order(
    first: str | Path, second: str | Path, first_model: Model, second_model: Model
) -> OrderCheck | None:
    """Compare every head of Q and K in each layer. None if either source has no weights."""
    try:
        copies = []
        for source, model in ((first, first_model), (second, second_model)):
            with naming(source):
                checkpoint = open_checkpoint(source)
            if checkpoint is None:
                return None
            copies.append(_Copy(checkpoint, model))
        is_remote = any(copy.checkpoint.is_remote for copy in copies)
        orders = _orders(*(copy._replace(one_head=is_remote) for copy in copies))
    except InputError as error:
        return OrderCheck("skip", f"the order of Q and K was not checked: {error}")
    check = _conclusion(orders, first_model, second_model)
    if check.status == "pass" and is_remote:
        message = f"{check.message} (from the hub, one head of each is read)"
        return check._replace(message=message, is_sampled=True)
    return check


def _orders(first: _Copy, second: _Copy) -> dict[str, Order | None]:
    layers = [
        layer
        for layer in sorted(first.checkpoint.layers & second.checkpoint.layers)
        if first.spec(layer) and second.spec(layer)
    ]
    tensors: tuple[Literal["q", "k"], ...] = ("q", "k")
    return {
        f"layer {layer} {tensor}": _order(first, second, layer, tensor)
        for layer in layers
        for tensor in tensors
        # A layer that shares an earlier one's keys has no K in either copy.
        if any(copy.has_rows(layer, tensor) for copy in (first, second))
    }


def by_pair(spec: RopeSpec) -> Array:
    """The rotated block's channels, counted from its start: all first members, then all second."""
    channels = np.arange(spec.head_dim) - spec.rotary_offset
    return np.concatenate([channels[members] for members in spec.channels()])


def with_other_pairing(spec: RopeSpec) -> RopeSpec:
    other = "half" if spec.pairing == "interleaved" else "interleaved"
    return spec.replace(pairing=other, output_pairing=other)


def _order(first: _Copy, second: _Copy, layer: int, tensor: Literal["q", "k"]) -> Order | None:
    ours, theirs = first.spec(layer), second.spec(layer)
    if not ours or not theirs or (ours.pairs, ours.direction) != (theirs.pairs, theirs.direction):
        return None
    rows, copied = (
        first.rotated_rows(layer, tensor, ours),
        second.rotated_rows(layer, tensor, theirs),
    )
    if rows is None or copied is None or rows.shape != copied.shape:
        return None
    # A head that was pruned to zeros has no order.
    heads = [
        _head_order(a @ b.T, ours, theirs) for a, b in zip(rows, copied, strict=True) if a.any()
    ]
    if faults := [order for order in heads if order not in (None, "right")]:
        return Counter(faults).most_common(1)[0][0]
    return "right" if all(heads) and (heads or first.one_head) else None


def _head_order(cosines: Array, ours: RopeSpec, theirs: RopeSpec) -> Order | None:
    """`cosines` has a row for each of our rows, and a column for each of the copy's."""
    best = cosines.max(axis=1)
    if np.mean(best > _SAME_ROW) < _RELATED_SHARE:
        return None

    def fits(spec: RopeSpec) -> bool:
        found, partner = best[by_pair(ours)], cosines[by_pair(ours), by_pair(spec)]
        return not np.any((found > _SAME_ROW) & (partner < found - _CLEARLY_WORSE))

    if fits(theirs):
        return "right"
    if fits(with_other_pairing(theirs)):
        return "permuted" if ours.pairing == theirs.pairing else "unpermuted"
    return "other"


def _conclusion(orders: dict[str, Order | None], first: Model, second: Model) -> OrderCheck:
    checked = tuple(name for name, order in orders.items() if order)
    unchecked = tuple(name for name, order in orders.items() if not order)
    faults = {name: order for name, order in orders.items() if order and order != "right"}
    if not checked:
        message = "the order of Q and K was not checked: no rows of the one are found in the other"
        return OrderCheck("skip", message, unchecked=unchecked)
    if not faults:
        message = f"Q and K are in the order that the pairing needs, in {len(checked)} matrices"
        return OrderCheck("pass", message, checked, unchecked=unchecked)
    ((commonest, _),) = Counter(faults.values()).most_common(1)
    pairings = (first.specs[0].pairing, second.specs[0].pairing)
    what = _EXPLANATIONS[commonest].format(first=first.name, second=second.name, pairings=pairings)
    where = f"{len(faults)} of {len(checked)} matrices, from {next(iter(faults))}"
    message = f"The rows of Q and K {what} ({where})."
    finding = order_finding(f"has rows of Q and K that {what} ({where})", second.specs[0])
    return OrderCheck("fail", message, checked, tuple(faults), unchecked, finding)


def order_finding(message: str, converted: RopeSpec) -> Finding:
    """`converted` is the rotation of the copy that is at fault."""
    places = "2i and 2i + 1" if converted.pairing == "interleaved" else "i and i + rotary_dim/2"
    fix = f"Convert it again, so that in each head of Q and K pair i has the rows {places}."
    return Finding(id="weight-order", message=message, fix=fix)
