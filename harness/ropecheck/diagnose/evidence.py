"""What a port was seen to do, and the few questions that every part of a diagnosis asks of it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.arrays import Array, bits, same_bits
from ropecheck.cases.case import Case
from ropecheck.diagnose.behaviour import Behaviour, agrees, misfits
from ropecheck.errors import Unsupported
from ropecheck.judge import is_rounding
from ropecheck.judge.verdict import reference_outputs
from ropecheck.observation import Observation
from ropecheck.probe import Probe
from ropecheck.profile import Profile

SAMPLE_ELEMENTS = 1 << 17


class Port(NamedTuple):
    """The code under test, as a diagnosis sees it. `profile` sets the budget."""

    probe: Probe | None
    profile: Profile
    takes_tables: bool

    @property
    def can_probe(self) -> bool:
        return self.probe is not None

    def restart(self) -> bool:
        return self.probe is not None and self.probe.restart()

    def observe(self, case: Case, *, thorough: bool = True) -> Observation:
        """Raises `Unsupported`, and a timeout: a port that hangs is not worth waiting for again."""
        if self.probe is None:
            raise Unsupported("recorded outputs take no probe")
        seen = self.probe.call(case, thorough)
        if seen.failure and seen.failure.kind == "timeout":
            raise seen.failure
        return seen

    def call(self, case: Case) -> Observation:
        """One dense call. Raises `Unsupported`, and any `PortFailure`."""
        seen = self.observe(case, thorough=False)
        if seen.failure:
            raise seen.failure
        return seen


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


def faulty_tokens(seen: Observation, profile: Profile) -> Array:
    """The tokens that differ in the first run with a fault, or none if there is no fault.

    Only the dense call's outputs are looked at.
    """
    for tokens in runs_of(seen.case):
        part = seen.take(tokens)
        if not is_rounding(part, profile):
            expected = replace(part, after=reference_outputs(part, profile))
            return np.asarray(tokens.start + differing_tokens(part.got, expected.got))
    return np.arange(0)


def is_faulty(seen: Observation, profile: Profile) -> bool:
    return seen.failure is not None or any(
        faulty_tokens(each, profile).size for each in seen.by_way().values()
    )


def unpredicted(behaviour: Behaviour, seen: Observation, wanted: Array | None = None) -> Array:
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


def outputs_apart(a: Observation, b: Observation) -> Array:
    """`apart` for q's heads and then k's, over a sample of the tokens that differ at all."""
    if all(map(same_bits, a.got, b.got)):
        return np.zeros((0, 0, 0), bool)
    tokens = sample(a.case, differing_tokens(a.got, b.got))
    sides = (np.concatenate([x[tokens] for x in side.got], axis=1) for side in (a, b))
    return apart(a.case, next(sides), next(sides), tokens)


def alike(a: Observation, b: Observation) -> bool:
    """Whether two calls of one case came out the same, as far as rounding allows."""
    if a.failure or b.failure:
        return (a.failure and a.failure.kind) == (b.failure and b.failure.kind)
    return not outputs_apart(a, b).any()


def some_tokens(case: Case, tokens: Array) -> Case:
    """These tokens and, where the length matters, the one at the largest position as well."""
    largest = np.atleast_2d(case.positions).max(axis=0)
    if case.spec.depends_on_length and largest[tokens].max() < largest.max():
        tokens = np.append(tokens, largest.argmax())
    return case.take(tokens)
