"""Finding the worst elements of a tensor, and describing each with its exact bits."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.core.arrays import Array, bits
from ropecheck.judge.channels import damaged_elements
from ropecheck.judge.definition import exact_output, score_elements
from ropecheck.judge.stored import before_storing
from ropecheck.judge.ulp import UNBOUNDED_ULP, ulp_distance
from ropecheck.judge.yardstick import Scores, Yardstick
from ropecheck.results import Element, Number

WORST_KEPT = 5


class WorstToken(NamedTuple):
    """A token that may hold one of the worst elements. Finding those is slow, so it comes last.

    `observation`, `expected` and `yardstick` are copies of that token alone.
    """

    score: float
    token: int
    name: str
    observation: Observation
    expected: Array
    yardstick: Yardstick


def find_worst_tokens(
    observation: Observation, name: str, expected: Array, scores: Scores, count: int
) -> tuple[WorstToken, ...]:
    return tuple(
        WorstToken(
            score=float(scores.by_token[token[0]]),
            token=int(token[0]),
            name=name,
            observation=observation.take(token),
            expected=expected[token],
            yardstick=scores.yardstick.take(token),
        )
        for token in scores.worst_tokens(count)[:, None]
    )


def worst_elements(leads: Sequence[WorstToken]) -> tuple[Element, ...]:
    with np.errstate(all="ignore"):
        ranked = [(score, lead, place) for lead in leads for score, place in _rank_elements(lead)]
        ranked.sort(key=lambda entry: -entry[0])
        return tuple(_element(*entry) for entry in ranked[:WORST_KEPT])


def _rank_elements(lead: WorstToken) -> Iterator[tuple[float, tuple[int, int]]]:
    """The token's largest scores above 0, each with its head and channel."""
    seen = before_storing(
        lead.observation, lead.name, lead.yardstick.target, lead.yardstick.budget_profile
    )
    scores = score_elements(seen, lead.name, lead.yardstick).scores[0]
    if (damaged := damaged_elements(lead.observation, lead.name)) is not None:
        scores[damaged[0]] = np.inf
    for index in np.argsort(-scores, axis=None, kind="stable")[:WORST_KEPT].tolist():
        if scores.flat[index] > 0:
            yield float(scores.flat[index]), divmod(index, scores.shape[1])


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def number(value: Any) -> Number:
    """Nine digits tell any two float32 values apart. The hex is the bit pattern."""
    array = np.array(value)
    digits = 9 if array.itemsize == 4 else 5
    return Number(
        decimal=f"{float(array):.{digits}g}", hex=f"0x{int(bits(array)):0{2 * array.itemsize}x}"
    )


def _element(score: float, lead: WorstToken, place: tuple[int, int]) -> Element:
    observation, name, (head, channel) = lead.observation, lead.name, place
    layout = observation.spec.as_rotation()
    channels = range(layout.head_dim)
    pair, inputs = None, [channel]
    for part in layout.channels(output=True):
        if channel in channels[part]:
            pair = channels[part].index(channel)
            inputs = [channels[source][pair] for source in layout.channels()]
    positions = oracle.pair_positions(layout, observation.reported_positions)[0]
    got = observation.after[name]
    ulp = int(ulp_distance(got, lead.expected)[0, head, channel])
    return Element(
        tensor=cast(Literal["q", "k"], name),
        token=lead.token,
        position=positions[pair if layout.axes and pair else 0].item(),
        head=head,
        channel=channel,
        pair=pair,
        inputs=tuple(number(observation.before[name][0, head, source]) for source in inputs),
        got=number(got[0, head, channel]),
        expected=number(lead.expected[0, head, channel]),
        exact=f"{exact_output(observation, name)[0, head, channel]:.12g}",
        ulp=None if ulp == UNBOUNDED_ULP else ulp,
        score=finite(score),
    )
