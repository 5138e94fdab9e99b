"""`Trial`: a case, with what the port and the reference made of it."""

from collections.abc import Iterator
from typing import NamedTuple

from ropecheck.arrays import Array, same_bits
from ropecheck.cases.case import Case
from ropecheck.profile import ROUNDED, Profile
from ropecheck.reference import Plan
from ropecheck.spec import RopeSpec

# Small enough that a block's float64 temporaries stay in the cache.
BLOCK_ELEMENTS = 1 << 15


def unrotated_channels(spec: RopeSpec) -> list[slice]:
    parts = (
        slice(0, spec.rotary_offset),
        slice(spec.rotary_offset + spec.rotary_dim, spec.head_dim),
    )
    return [part for part in parts if part.start < part.stop]


class Trial(NamedTuple):
    """`got` and `expected` are (q, k). `tables` are the cos and sin that the port was given."""

    case: Case
    got: tuple[Array, Array]
    expected: tuple[Array, Array]
    tables: tuple[Array, Array] | None = None

    @classmethod
    def of(
        cls,
        case: Case,
        got: tuple[Array, Array],
        profile: Profile = ROUNDED,
        tables: tuple[Array, Array] | None = None,
    ) -> "Trial":
        """`got` against the reference under `profile`."""
        expected = Plan(case.spec, profile, case.dtype).rotate(case.q, case.k, case.positions)
        return cls(case, got, expected, tables)

    def under(self, profile: Profile) -> "Trial":
        return Trial.of(self.case, self.got, profile, self.tables)

    def take(self, tokens: slice | Array) -> "Trial":
        def of(pair: tuple[Array, Array]) -> tuple[Array, Array]:
            return pair[0][tokens], pair[1][tokens]

        tables = self.tables and of(self.tables)
        return Trial(self.case.take(tokens), of(self.got), of(self.expected), tables)

    def blocks(self) -> Iterator[tuple[int, "Trial"]]:
        """Runs of tokens, each with the index of its first."""
        size = max(1, BLOCK_ELEMENTS // (self.case.q[0].size + self.case.k[0].size))
        if size >= self.case.tokens:
            yield 0, self
            return
        for start in range(0, self.case.tokens, size):
            yield start, self.take(slice(start, start + size))

    def keeps_unrotated_channels(self) -> bool:
        return all(
            same_bits(given[..., part], got[..., part])
            for part in unrotated_channels(self.case.spec)
            for given, got in zip((self.case.q, self.case.k), self.got, strict=True)
        )
