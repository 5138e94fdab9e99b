"""What a port was seen to do, and the few questions that every part of a diagnosis asks of it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.arrays import Array, bits, same_bits
from ropecheck.calls import PortFailure
from ropecheck.cases.case import Case
from ropecheck.diagnose.behaviour import Behaviour, agrees, misfits
from ropecheck.measure.trial import Trial
from ropecheck.measure.verdict import is_rounding
from ropecheck.profile import Profile
from ropecheck.runners.protocol import Output
from ropecheck.runners.traits import Traits
from ropecheck.spec import RopeSpec

SAMPLE_ELEMENTS = 1 << 17


class Seen(NamedTuple):
    """One call: its distinct outputs, the dense one first, or how it failed."""

    case: Case
    outputs: Sequence[Output] = ()
    failure: PortFailure | None = None

    @property
    def got(self) -> tuple[Array, Array]:
        return self.outputs[0].q, self.outputs[0].k


class Earlier(NamedTuple):
    """A call that the port has had."""

    name: str
    spec: RopeSpec
    load: Callable[[], Case]


class Port(NamedTuple):
    """`call(case, thorough)` raises as a runner does. `profile` sets the budget."""

    call: Callable[[Case, bool], list[Output]]
    restart: Callable[[], bool]
    traits: Traits
    profile: Profile

    def observe(self, case: Case, *, thorough: bool = True) -> Seen:
        """Raises `Unsupported`, and a timeout: a port that hangs is not worth waiting for again."""
        try:
            return Seen(case, self.call(case, thorough))
        except PortFailure as failure:
            if failure.kind == "timeout":
                raise
            return Seen(case, (), failure)


def sample(case: Case, wanted: Array | None = None) -> Array:
    """The indices of all tokens or, in a large call, of those at which a kernel's loops turn."""
    room = max(8, SAMPLE_ELEMENTS // (case.q[0].size + case.k[0].size))
    if case.tokens <= room:
        return np.arange(case.tokens)
    edges = (2 ** np.arange(case.tokens.bit_length())[:, None] + [-1, 0, 1]).ravel()
    spread = np.linspace(0, case.tokens - 1, room // 2).astype(np.int64)
    chosen = {*edges.tolist(), *spread.tolist(), *([] if wanted is None else wanted[:16].tolist())}
    return np.array(sorted(token for token in chosen if token < case.tokens))


def differing_tokens(a: tuple[Array, Array], b: tuple[Array, Array]) -> Array:
    """The indices of the tokens that are not the same bit for bit."""
    q, k = ((bits(one) != bits(other)).any(axis=(1, 2)) for one, other in zip(a, b, strict=True))
    return np.flatnonzero(q | k)


def runs_of(case: Case) -> list[slice]:
    """The tokens in runs that stay in the cache."""
    size = max(1, 2 * SAMPLE_ELEMENTS // (case.q[0].size + case.k[0].size))
    return [slice(start, start + size) for start in range(0, case.tokens, size)]


def faulty_tokens(case: Case, output: Output, profile: Profile) -> Array:
    """The tokens that differ in the first run with a fault, or none if there is no fault."""
    for tokens in runs_of(case):
        trial = Trial.of(case.take(tokens), (output.q[tokens], output.k[tokens]), profile)
        differing = differing_tokens(trial.got, trial.expected)
        if differing.size and not is_rounding(trial, profile):
            return np.asarray(tokens.start + differing)
    return np.arange(0)


def is_faulty(seen: Seen, profile: Profile) -> bool:
    return seen.failure is not None or any(
        faulty_tokens(seen.case, output, profile).size for output in seen.outputs
    )


def unpredicted(behaviour: Behaviour, seen: Seen, wanted: Array | None = None) -> Array:
    """The tokens of the sample, which includes the first of `wanted`, that it gets wrong."""
    tokens = sample(seen.case, wanted)
    return np.asarray(tokens[misfits(behaviour, seen.case, seen.got, tokens).any(axis=(1, 2))])


def apart(case: Case, a: Array, b: Array, tokens: Array | None = None) -> Array:
    """Where two results for the case's tokens differ by more than two honest ones could."""
    honest = Behaviour(spec=case.spec, iterated=True)
    positions = case.positions if tokens is None else case.positions[..., tokens]
    tolerance = honest.table(oracle.pair_positions(case.spec, positions), case.dtype)[1].max(axis=1)
    one, other = (side.astype(np.float64) for side in (a, b))
    # The largest value in the head stands for a pair's length, since the pairs are not yet known.
    size = np.fmin(*(np.nan_to_num(np.abs(side), posinf=0).max(axis=-1) for side in (one, other)))
    return ~agrees(one, other, (4 * tolerance[:, None] / honest.m * size)[..., None] + 1e-37)


def outputs_apart(case: Case, a: Output, b: Output) -> Array:
    """`apart` for q's heads and then k's, over a sample of the tokens that differ at all."""
    if same_bits(a.q, b.q) and same_bits(a.k, b.k):
        return np.zeros((0, 0, 0), bool)
    tokens = sample(case, differing_tokens((a.q, a.k), (b.q, b.k)))
    sides = (np.concatenate((side.q[tokens], side.k[tokens]), axis=1) for side in (a, b))
    return apart(case, next(sides), next(sides), tokens)


def alike(a: Seen, b: Seen) -> bool:
    """Whether two calls of one case came out the same, as far as rounding allows."""
    if a.failure or b.failure:
        return (a.failure and a.failure.kind) == (b.failure and b.failure.kind)
    return not outputs_apart(a.case, a.outputs[0], b.outputs[0]).any()


def some_tokens(case: Case, tokens: Array) -> Case:
    """These tokens and, where the length matters, the one at the largest position as well."""
    largest = np.atleast_2d(case.positions).max(axis=0)
    if case.spec.depends_on_length and largest[tokens].max() < largest.max():
        tokens = np.append(tokens, largest.argmax())
    return case.take(tokens)
