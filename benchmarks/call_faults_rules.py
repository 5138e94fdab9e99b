"""Faults that show only in certain calls, drawn from rules. `call_faults.py` counts those caught.

A fault is a trigger, or two that must both hold, and a damage. Every number in a trigger is drawn.
A fault is kept only if a simulated server would set it off, and not in most of its calls. Nothing
here looks at the calls that ropecheck makes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from rope_ports import port as right
from ropecheck import RopeSpec
from ropecheck.core.arrays import Array
from ropecheck.models import Model

_BLOCKS = (4, 8, 16, 24, 32, 48, 64, 80, 96, 128, 160, 192, 256, 512, 1024, 2048)


class CallFacts(NamedTuple):
    """`positions` is `[rows, tokens]`. `streak` counts the one-token calls that end with this."""

    positions: Array
    q_heads: int
    kv_heads: int
    layer: int = 0
    has_zero: bool = False
    has_nan: bool = False
    previous: Array | None = None
    streak: int = 0

    @property
    def tokens(self) -> int:
        return int(self.positions.shape[1])

    @property
    def start(self) -> int:
        return int(self.positions[0, 0])

    def after(self, earlier: "CallFacts | None") -> "CallFacts":
        streak = (earlier.streak if earlier else 0) + 1 if self.tokens == 1 else 0
        return self._replace(previous=None if earlier is None else earlier.positions, streak=streak)


class Trigger(NamedTuple):
    text: str
    holds: Callable[[CallFacts], object]


def _log_uniform(random: Random, low: int, high: int) -> int:
    return int(math.exp(random.uniform(math.log(low), math.log(high + 1))))


def _of_shape(random: Random, model: Model) -> list[Trigger]:
    block, least = random.choice(_BLOCKS), _log_uniform(random, 2, 3000)
    rest = random.choice((0, 1, block - 1))
    heads, rows = random.randrange(2, model.q_heads), random.randint(2, 16)
    shards, elements = random.choice((2, 4, 8)), 2 ** random.randint(8, 17)
    return [
        Trigger(f"tokens % {block} == {rest}", lambda c: c.tokens % block == rest and c.tokens > 1),
        Trigger(f"a partial tile after {block}", lambda c: c.tokens > block and c.tokens % block),
        Trigger(f"tokens > {least}", lambda c: c.tokens > least),
        Trigger(f"{least} < tokens <= {2 * least}", lambda c: least < c.tokens <= 2 * least),
        Trigger(
            f"tokens > {least} and heads > {heads}",
            lambda c: c.tokens > least and c.q_heads > heads,
        ),
        Trigger(f"tokens · heads > {elements}", lambda c: c.tokens * c.q_heads > elements),
        Trigger(f"one of {shards} shards", lambda c: c.q_heads * shards == model.q_heads),
        Trigger(f"rows > {rows}", lambda c: len(c.positions) > rows),
    ]


def _of_order(random: Random, _: Model) -> list[Trigger]:
    steps, jump = _log_uniform(random, 2, 500), _log_uniform(random, 2, 4096)

    def same_shape(call: CallFacts) -> bool:
        return call.previous is not None and call.previous.shape == call.positions.shape

    def moved(call: CallFacts) -> int:
        return 0 if call.previous is None else call.start - int(call.previous[0, -1])

    return [
        Trigger(f"decoding step > {steps}", lambda c: c.streak > steps),
        Trigger(f"decoding step % {steps} == 0", lambda c: c.streak and not c.streak % steps),
        Trigger("the shape repeats", lambda c: c.tokens > 1 and same_shape(c) and moved(c) > 0),
        Trigger(f"the position falls by {jump}", lambda c: moved(c) <= -jump),
        Trigger("the call continues the last", lambda c: c.tokens > 1 and moved(c) == 1),
        Trigger(
            f"one token after {jump} or more",
            lambda c: c.tokens == 1 and c.previous is not None and c.previous.shape[1] >= jump,
        ),
    ]


def _of_positions(random: Random, model: Model) -> list[Trigger]:
    block, context = random.choice(_BLOCKS), model.specs[0].max_position or 4096
    far, rest = _log_uniform(random, 16, context - 1), random.choice((0, block - 1))

    def crosses(call: CallFacts) -> bool:
        return call.start % block > 0 and call.start % block + call.tokens > block

    return [
        Trigger(f"start >= {far}", lambda c: c.start >= far),
        Trigger(f"a prefill from {far} on", lambda c: c.tokens > 1 and c.start >= far),
        Trigger(f"decoding from {far} on", lambda c: c.tokens == 1 and c.start >= far),
        Trigger(f"start % {block} == {rest}", lambda c: c.start and c.start % block == rest),
        Trigger(f"crosses a page of {block}", crosses),
        Trigger("a position repeats", lambda c: (np.diff(c.positions) == 0).any()),
        Trigger("a position falls", lambda c: (np.diff(c.positions) < 0).any()),
    ]


def _of_values(random: Random, model: Model) -> list[Trigger]:
    layer, period = random.randrange(1, len(model.layers)), random.randint(2, 6)
    return [
        Trigger("an exact zero", lambda c: c.has_zero),
        Trigger("NaN in a token", lambda c: c.has_nan),
        Trigger(f"layer == {layer}", lambda c: c.layer == layer),
        Trigger(f"layer % {period} == {period - 1}", lambda c: c.layer % period == period - 1),
    ]


FAMILIES = {
    "shapes": _of_shape,
    "call order": _of_order,
    "positions": _of_positions,
    "values and layers": _of_values,
}
DAMAGES = ("k unrotated", "upper heads unrotated", "position + 1", "middle token", "one pair")


class Fault(NamedTuple):
    family: str
    triggers: Sequence[Trigger]
    damage: str

    def __str__(self) -> str:
        return f"{self.damage} when {' and '.join(each.text for each in self.triggers)}"

    def fires(self, call: CallFacts) -> bool:
        return all(trigger.holds(call) for trigger in self.triggers)

    def damaged(self, q: Array, k: Array, positions: Array, spec: RopeSpec) -> tuple[Array, Array]:
        """The outputs of a call that sets it off. q and k are `[tokens, heads, head_dim]`."""
        out_q, out_k = right(q, k, positions + (self.damage == "position + 1"), spec)
        if self.damage == "k unrotated":
            out_k = k.copy()
        elif self.damage == "upper heads unrotated":
            out_q[:, q.shape[1] // 2 :] = q[:, q.shape[1] // 2 :]
        elif self.damage == "middle token":
            out_q[len(q) // 2] = 0
        elif self.damage == "one pair":
            out_k[..., 0] *= -1
        return out_q, out_k


def server_traffic(random: Random, model: Model, requests: int = 600) -> Iterator[CallFacts]:
    """Requests with a cached prefix or none, chunked or not, then decoding with drafts or not."""
    context = model.specs[0].max_position or 4096
    for _ in range(requests):
        shards, rows = random.choice((1, 1, 2, 4, 8)), random.choice((1, random.randint(2, 32)))
        heads = model.q_heads // shards, max(model.kv_heads // shards, 1)
        prompt, chunk = _log_uniform(random, 1, 8192), random.choice((256, 512, 2048, 8192))
        start = random.choice((0, _log_uniform(random, 1, context - prompt - 700)))
        calls = [
            start + np.arange(at, min(at + chunk, prompt))[None] for at in range(0, prompt, chunk)
        ]
        tree = random.choice(((0,), (0,), (0,), (0, 1, 1, 2, 2), (0, 1, 2, 1, 2)))
        first = start + prompt + np.array(tree) + np.arange(rows)[:, None]
        calls += [first + step for step in range(_log_uniform(random, 1, 600))]
        for positions in calls:
            is_padded = positions.shape[1] > 1 and random.random() < 0.1
            layer = random.randrange(len(model.layers))
            yield CallFacts(positions, *heads, layer, random.random() < 0.1, is_padded)


def draw_faults(seed: int, model: Model, count: int) -> list[Fault]:
    """Distinct faults. A quarter of those drawn have two triggers, from different families."""
    random = Random(seed)
    traffic: list[CallFacts] = []
    for call in server_traffic(random, model):
        traffic.append(call.after(traffic[-1] if traffic else None))
    faults: dict[str, Fault] = {}
    while len(faults) < count:
        families = random.sample(list(FAMILIES), 2 if random.random() < 0.25 else 1)
        triggers = [random.choice(FAMILIES[family](random, model)) for family in families]
        family = families[0] if len(families) == 1 else "two at once"
        fault = Fault(family, triggers, random.choice(DAMAGES))
        if any(map(fault.fires, traffic)) and np.mean([*map(fault.fires, traffic[::50])]) < 0.5:
            faults.setdefault(str(fault), fault)
    return list(faults.values())
