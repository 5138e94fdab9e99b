"""Naming single elements, with every bit of their values."""

import math
from typing import Any

import numpy as np

from ropecheck import oracle
from ropecheck.arrays import bits
from ropecheck.measure.scores import Block
from ropecheck.measure.ulp import UNBOUNDED_ULP
from ropecheck.results import Element, Number


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def number(value: Any) -> Number:
    """Nine digits tell any two float32 values apart. The hex is the bit pattern."""
    array = np.array(value)
    digits = 9 if array.itemsize == 4 else 5
    return Number(
        decimal=f"{float(array):.{digits}g}", hex=f"0x{int(bits(array)):0{2 * array.itemsize}x}"
    )


def element(block: Block, first_token: int, index: tuple[int, int, int], score: float) -> Element:
    """The element at `index`, which is (token, head, output channel) in the block."""
    token, head, channel = index
    spec, case = block.spec, block.trial.case
    channels = range(spec.head_dim)
    pair, inputs, exact = None, [channel], float(block.inputs[index])
    positions = oracle.pair_positions(spec, case.positions[..., token : token + 1])[0]
    for member, part in enumerate(spec.channels(output=True)):
        if channel in channels[part]:
            pair = channels[part].index(channel)
            inputs = [channels[source][pair] for source in spec.channels()]
            exact = float(block.exact[member, token, head, pair])
    q_heads, ulp = case.q.shape[1], int(block.ulps[index])
    return Element(
        tensor="q" if head < q_heads else "k",
        token=first_token + token,
        position=int(positions[pair or 0 if spec.axes else 0]),
        head=head if head < q_heads else head - q_heads,
        channel=channel,
        pair=pair,
        inputs=tuple(number(block.inputs[token, head, source]) for source in inputs),
        got=number(block.outputs[index]),
        expected=number(block.references[index]),
        exact=f"{exact:.12g}",
        ulp=None if ulp == UNBOUNDED_ULP else ulp,
        score=finite(score),
    )
