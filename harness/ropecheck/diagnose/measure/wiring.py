"""Which channels a port pairs up, and where it puts the results."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from ropecheck.cases.operation import drawn_norm
from ropecheck.core.arrays import Array
from ropecheck.core.scalings import Linear, LongRope, Proportional
from ropecheck.core.spec import Pairing, RopeSpec
from ropecheck.diagnose.describe.wording import spans
from ropecheck.diagnose.experiments.prober import Prober
from ropecheck.diagnose.findings.conventions import OUTPUT_ORDER
from ropecheck.diagnose.findings.pairs import PAIRING
from ropecheck.diagnose.findings.unknown import Description
from ropecheck.diagnose.findings.width import (
    BLOCK_OFFSET,
    PARTIAL_LOST,
    PARTIAL_TWICE,
    PROPORTIONAL_AS_PARTIAL,
    ROTARY_DIM,
)
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import About, Cause, Guess, cause, on_spec

_OTHER: dict[Pairing | None, Pairing] = {"half": "interleaved", "interleaved": "half"}
# Large enough that the sine of a slow pair does not vanish in float16.
_BASIS = 1024.0


def measure_links(prober: Prober) -> Array:
    """`[input, output]`: whether a basis vector in one channel ever shows in the other."""
    # Of 1, 2 and 61 in a row, one has a position other than 0 however the port reads them.
    size = prober.spec.head_dim
    positions = np.array([1, 61] if prober.reading == "given" else [1, 2, 61])
    x = np.repeat(np.eye(size) * _BASIS, len(positions), axis=0)
    y, _ = prober.rows(x, np.tile(positions, size))
    y = y.reshape(size, len(positions), size)
    # A NaN in a table comes out whatever goes in, so such an output is taken to be wired as due.
    as_due = np.isnan(y).any(axis=1) & allowed_links(prober.spec.as_rotation())
    return np.asarray((np.abs(y) > 0).any(axis=1) | as_due)


def allowed_links(spec: RopeSpec) -> Array:
    links, channels = np.eye(spec.head_dim, dtype=bool), np.arange(spec.head_dim)
    for source in spec.channels():
        links[channels[source], channels[source]] = False
    for source, target in product(spec.channels(), spec.channels(output=True)):
        links[channels[source], channels[target]] = True
    return links


def wirings(start: Guess, links: Array | None) -> list[Guess]:
    """The pairings, widths and offsets that allow every measured link, the cheapest first."""
    spec = start.behaviour.spec
    widths = {spec.head_dim, spec.rotary_dim**2 // spec.head_dim, spec.rotary_dim // 2}
    offsets = {0, spec.head_dim - spec.rotary_dim}
    if isinstance(spec.scaling, Proportional):
        widths.add(2 * spec.scaling.turning_pairs(spec.rotary_dim))
    if links is not None and (turned := np.flatnonzero(links.sum(axis=1) > 1)).size:
        low, partner = int(turned[0]), int(np.flatnonzero(links[turned[0]])[-1])
        widths |= {int(turned[-1]) + 1 - low, 2 * (partner - low)}
        offsets.add(low)
    guesses = [start]
    for causes in (
        _propose_pairings(spec),
        _propose_widths(spec, widths),
        _propose_offsets(spec, offsets),
    ):
        options = list(causes)
        guesses += [more for guess in guesses for more in guess.each(options)]
    if links is not None:
        guesses = [g for g in guesses if not (links & ~allowed_links(g.behaviour.spec)).any()]
    distinct = {g.behaviour: g for g in sorted(guesses, key=lambda guess: -guess.cost)}
    return sorted(distinct.values(), key=lambda guess: guess.cost)


def _members(pairing: Pairing | None, spec: RopeSpec) -> str:
    return "2i and 2i + 1" if pairing == "interleaved" else f"i and i + {spec.pairs}"


def _propose_pairings(spec: RopeSpec) -> Iterator[Cause]:
    other, stored = _OTHER[spec.pairing], _OTHER[spec.output_pairing]
    swapped = (
        f"uses {other} pairing (channels {_members(other, spec)}); the model has {spec.pairing} "
        f"pairing ({_members(spec.pairing, spec)})"
    )
    fix = f"Pair them as the model does. If the weights are permuted to suit: --pairing {other}"

    def swap(behaviour: Behaviour) -> Behaviour:
        pairing = _OTHER[behaviour.spec.pairing]
        return behaviour.on(pairing=pairing, output_pairing=pairing)

    def swap_input(behaviour: Behaviour) -> Behaviour:
        now = behaviour.spec
        return behaviour.on(pairing=_OTHER[now.pairing], output_pairing=now.pairing)

    yield cause(PAIRING, swapped, swap, fix=fix)
    yield cause(
        PAIRING, f"{swapped}, and stores its results as {spec.pairing}", swap_input, 1.1, fix=fix
    )
    yield Cause(
        OUTPUT_ORDER.finding(
            f"rotates the right pairs, but stores the results at {_members(stored, spec)}. "
            "q and k are reordered alike, so q·k is unchanged",
            f"If that is meant, declare it: --set output_pairing={stored} for a model, or "
            "output_pairing in a suite.",
        ),
        on_spec(output_pairing=stored),
    )


def _resized_spec(spec: RopeSpec, width: int, **changes: Any) -> RopeSpec:
    """The spec at another width. Lists with an entry for each pair are cut or extended."""

    def fitted(values: tuple[Any, ...]) -> tuple[Any, ...]:
        return (values + values[-1:] * width)[: width // 2]

    scaling = spec.scaling
    if isinstance(scaling, LongRope):
        short, long = fitted(scaling.short_factor), fitted(scaling.long_factor)
        scaling = msgspec.structs.replace(scaling, short_factor=short, long_factor=long)
    fields = {
        "rotary_offset": min(spec.rotary_offset, changes.get("head_dim", spec.head_dim) - width),
        "axes": spec.axes and fitted(spec.axes),
        "scaling": scaling,
        "exponents": spec.exponents and fitted(spec.exponents),
    }
    return spec.replace(rotary_dim=width, **fields | changes)


def resized(behaviour: Behaviour, width: int, **changes: Any) -> Behaviour:
    """The same, but rotating `width` channels."""
    return behaviour.replace(spec=_resized_spec(behaviour.spec, width, **changes))


def at_width(spec: RopeSpec, width: int, head_dim: int) -> RopeSpec:
    """The spec for a probe with another head size. The model's config is dropped."""
    norm = spec.norm and drawn_norm(spec.norm.order, head_dim, spec.norm.eps)
    other = _resized_spec(spec, width, head_dim=head_dim, norm=norm, config=None)
    if other.axes is None:
        return other
    # The last axis stays in use, so that the positions keep their shape.
    return other.replace(axes=(*other.axes[:-1], spec.axis_count - 1))


def _propose_widths(spec: RopeSpec, widths: set[int]) -> Iterator[Cause]:
    scaling, due = spec.scaling, spec.rotary_dim
    for width in sorted({width - width % 2 for width in widths} - {due}):
        what = f"rotates {width} of the {spec.head_dim} channels; the model rotates {due}"
        if isinstance(scaling, Proportional) and width == 2 * scaling.turning_pairs(due):
            yield cause(
                PROPORTIONAL_AS_PARTIAL,
                f"runs proportional RoPE as a plain rotation of the first {width} channels",
                _as_partial,
                fix=f"Pair the channels and divide the exponent as for all {due}, and give the "
                f"pairs from {width // 2} on frequency zero.",
            )
        elif width == spec.head_dim:
            yield cause(
                PARTIAL_LOST,
                f"{what}: the partial rotary factor is lost",
                lambda behaviour: resized(behaviour, behaviour.spec.head_dim),
                fix=f"Rotate only rotary_dim = {due} channels, and pass the others through.",
            )
        elif width == due**2 // spec.head_dim // 2 * 2:
            yield cause(
                PARTIAL_TWICE,
                f"{what}: the partial rotary factor is applied twice",
                lambda b: resized(b, b.spec.rotary_dim**2 // b.spec.head_dim // 2 * 2),
                fix=f"rotary_dim = {due} already includes the factor.",
            )
        else:
            change = partial(resized, width=width)
            named = cause(ROTARY_DIM, what, change, 1.2, fix=f"Use rotary_dim = {due}.")
            yield named._replace(about=_same_block(spec))


def _same_block(spec: RopeSpec) -> About:
    block = attrgetter("head_dim", "rotary_dim", "rotary_offset")
    return lambda seen: block(seen.spec) == block(spec)


def _as_partial(behaviour: Behaviour) -> Behaviour:
    scaling = behaviour.spec.scaling
    if not isinstance(scaling, Proportional):
        return behaviour
    width = 2 * scaling.turning_pairs(behaviour.spec.rotary_dim)
    return resized(
        behaviour, width, scaling=None if scaling.factor == 1 else Linear(scaling.factor)
    )


def _propose_offsets(spec: RopeSpec, offsets: set[int]) -> Iterator[Cause]:
    def moved(offset: int) -> Cause:
        return cause(
            BLOCK_OFFSET,
            f"rotates the block that starts at channel {offset}; the model's starts at channel "
            f"{spec.rotary_offset}",
            on_spec(rotary_offset=offset),
            fix=f"Rotate channels {spec.rotary_offset} to "
            f"{spec.rotary_offset + spec.rotary_dim - 1}.",
        )._replace(about=_same_block(spec))

    return map(moved, sorted(offsets - {spec.rotary_offset}))


def describe_links(spec: RopeSpec, links: Array) -> Description:
    """Describe links between channels that no known pairing allows."""
    allowed = allowed_links(spec)
    strays = np.flatnonzero((links & ~allowed).any(axis=1)).tolist()
    got, due = (
        spans("channel", np.flatnonzero(side[strays[0]]).tolist()) for side in (links, allowed)
    )
    return Description(
        f"the wiring is wrong: the input in {spans('channel', strays)} reaches outputs that it "
        f"should not: channel {strays[0]} shows in {got}, and belongs in {due}",
        "wiring",
    )
