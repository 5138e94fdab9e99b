"""`ProbedPort`: the code under test, as a diagnosis sees it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation, Tensors
from ropecheck.cases.probe import Probe
from ropecheck.core.errors import Unsupported
from ropecheck.core.profile import Profile


class ProbedPort(NamedTuple):
    """Makes extra calls to the code under test, within the limits that it and the user set.

    Attributes:
        profile: sets the budget.
        takes_tables: it is given cos and sin, so it computes no frequency and no angle.
        heads: the only head counts that it takes, by tensor. Any other call is filled up to them.
        model_heads: the model's head counts, if no call with them has a fault.
    """

    probe: Probe | None
    profile: Profile
    takes_tables: bool
    heads: dict[str, int] | None = None
    model_heads: dict[str, int] | None = None

    @property
    def can_probe(self) -> bool:
        return self.probe is not None

    @property
    def has_own_frequencies(self) -> bool:
        return not (self.takes_tables or (self.probe and self.probe.takes_frequencies))

    def with_heads_of(self, case: Case) -> "ProbedPort":
        return self._replace(heads=head_counts(case))

    def for_case(self, case: Case) -> "ProbedPort":
        """Use the case's head counts in every probe, if the port takes no others."""
        return self.with_heads_of(case) if self.probe and self.probe.fixed_heads else self

    def limit_tokens(self, wanted: int) -> int:
        """`wanted`, or fewer if calls are limited."""
        return min(wanted, (self.probe and self.probe.max_tokens) or wanted)

    def limit_position(self, wanted: int) -> int:
        """`wanted`, or the last position that the user's scope allows."""
        limit = self.probe and self.probe.max_position
        return min(wanted, limit - 1) if limit else wanted

    @property
    def is_text_only(self) -> bool:
        """Whether every call must have the same position on all axes."""
        return self.probe is not None and self.probe.text_only

    def restart(self) -> bool:
        return self.probe is not None and self.probe.restart()

    def observe(self, case: Case, *, thorough: bool = True) -> Observation:
        """Make one call. Raises `Unsupported`, or a timeout, after which probing should stop."""
        if self.probe is None:
            raise Unsupported("recorded outputs take no probe")
        if self.limit_tokens(case.tokens) < case.tokens:
            raise Unsupported("the probe has more tokens than a call may have")
        counts = head_counts(case)
        if self.heads is None or self.heads == counts:
            seen = self.probe.call(case, thorough)
        else:
            seen = self.probe.call(with_head_counts(case, self.heads), thorough)
            seen = replace(
                seen,
                before=_with_heads(seen.before, counts),
                after=_with_heads(seen.after, counts),
                other_ways={way: _with_heads(got, counts) for way, got in seen.other_ways.items()},
            )
        if seen.failure and seen.failure.kind == "timeout":
            raise seen.failure
        return seen

    def call(self, case: Case) -> Observation:
        """One dense call. Raises `Unsupported`, and any `PortFailure`."""
        seen = self.observe(case, thorough=False)
        if seen.failure:
            raise seen.failure
        return seen


def head_counts(case: Case) -> dict[str, int]:
    return {"q": case.q.shape[1], "k": case.k.shape[1]}


def with_head_counts(case: Case, counts: dict[str, int]) -> Case:
    tensors = _with_heads({"q": case.q, "k": case.k}, counts)
    return replace(case, q=tensors["q"], k=tensors["k"])


def _with_heads(tensors: Tensors, counts: dict[str, int]) -> Tensors:
    """Repeat or drop heads until each tensor has its count."""
    return {
        name: x.take(np.arange(counts[name]), axis=1, mode="wrap") for name, x in tensors.items()
    }
