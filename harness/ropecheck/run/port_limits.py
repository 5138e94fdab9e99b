"""Finding out, by experiment, which flags describe a port that declines some cases."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.limits import PositionLimits
from ropecheck.cases.positions import MAX_POSITION, first_axis, on_every_axis, spec_for_call
from ropecheck.core.arrays import FORMATS, Array, numpy_dtype
from ropecheck.core.errors import Unsupported
from ropecheck.core.profile import Profile
from ropecheck.ports.call.caches import cache_rows
from ropecheck.ports.call.call_plan import cut
from ropecheck.ports.declare.signature import CACHES
from ropecheck.ports.observe import observe
from ropecheck.ports.protocol import Call, Runner

Accepts = Callable[[Case], bool]
# With a model's head counts, a run shortens its large call. This many tokens stand in for that.
_MANY_HEADS_TOKENS = 1024


class _Limits(NamedTuple):
    """What has been learnt of a port. `heads` are the model's, if it takes no others."""

    dtype: str | None = None
    heads: tuple[int, int] | None = None
    text_only: bool = False
    max_position: int | None = None
    max_tokens: int | None = None

    def flags(self) -> str | None:
        words = [
            self.dtype and f"--dtype {self.dtype}",
            self.heads and "--heads model",
            self.text_only and "--text-only",
            self.max_position and f"--max-position {self.max_position}",
            self.max_tokens and f"--max-tokens {self.max_tokens}",
        ]
        return " ".join(word for word in words if isinstance(word, str)) or None

    def converted(self, case: Case) -> Case:
        """`case` in the port's dtype, and with its head counts."""
        q, k = case.q, case.k
        if self.heads:
            q, k = (
                x.take(np.arange(count), axis=1, mode="wrap")
                for x, count in zip((q, k), self.heads, strict=True)
            )
        with np.errstate(over="ignore"):
            q, k = (x.astype(numpy_dtype(self.dtype or case.dtype), copy=False) for x in (q, k))
        return Case(case.name, case.spec, q, k, case.positions)

    def applied_to(self, case: Case) -> Case | None:
        """What these flags would make of `case`; None if they would leave it out."""
        fitted = PositionLimits(self.max_position, self.text_only).cut(case)
        if fitted is None or fitted.tokens > (self.max_tokens or fitted.tokens):
            return None
        if self.heads:
            fitted = fitted.take(slice(-_MANY_HEADS_TOKENS, None))
        return self.converted(fitted)


class LimitFinder:
    """Collects a port's limits from the cases that it declines.

    A limit is kept only if the port then accepts the case, cut to fit. Whether its outputs are
    right is for the next run to say.
    """

    def __init__(
        self, runner: Runner, profile: Profile, model_heads: tuple[int, int] | None
    ) -> None:
        """Without a model, `model_heads` is None, and neither heads nor dtype can be chosen."""
        self._runner, self._profile, self._model_heads = runner, profile, model_heads
        self._limits = _Limits()
        self._has_hung = False

    @property
    def flags(self) -> str | None:
        """All the limits that have been found so far."""
        return self._limits.flags()

    def flags_for(self, declined: Case) -> str | None:
        """`flags`, if with them the port would not decline this case."""
        if self._runner.traits.recorded or self._has_hung:
            return None
        # Where the signature sets the limit, calls near it would be enormous, and none is needed.
        accepts = (
            self._port_accepts if self._signature_accepts(declined) else self._signature_accepts
        )
        if self.flags and _explains(self._limits, declined, accepts):
            return self.flags
        limits = self._search(declined, accepts)
        if limits == self._limits or not _explains(limits, declined, accepts) or self._has_hung:
            return None
        self._limits = limits
        return self.flags

    def _port_accepts(self, case: Case) -> bool:
        if self._has_hung:
            return True
        try:
            failure = observe(self._runner, case, self._profile).failure
        except Unsupported:
            return False
        self._has_hung = failure is not None and failure.kind == "timeout"
        return True

    def _signature_accepts(self, case: Case) -> bool:
        traits = self._runner.traits
        try:
            if traits.signature.has(*CACHES):
                cache_rows(case.spec, case.positions)
            cut(Call(spec=case.spec, q=case.q, k=case.k, positions=case.positions), traits, "dense")
        except Unsupported:
            return False
        return True

    def _search(self, case: Case, accepts: Accepts) -> _Limits:
        """Vary one thing at a time, starting from one token at position 0."""
        token, limits = case.take(slice(1)), self._limits
        candidates = [limits]
        if self._model_heads is not None:
            candidates += [limits._replace(dtype=name) for name in FORMATS if name != case.dtype]
            candidates += [each._replace(heads=self._model_heads) for each in candidates]
        accepted = (each for each in candidates if accepts(_at(each.converted(token), [0])))
        limits = next(accepted, None) or limits
        token = limits.converted(token)

        def declines(positions: Array | list[int]) -> bool:
            return not accepts(_at(token, positions))

        if declines([0]):
            return self._limits
        is_image = (case.positions != first_axis(case.positions)).any()
        if is_image and declines(np.arange(case.spec.axis_count)[:, None] % 2):
            limits = limits._replace(text_only=True)
        end = min(int(case.positions.max()) + 1, limits.max_position or MAX_POSITION + 1)
        if end > 1 and declines([end - 1]):
            end = bisect_left(range(end), True, lo=1, key=lambda position: declines([position]))
            limits = limits._replace(max_position=end)
        if limits.max_position is None and case.positions.min() < 0 and declines([-1]):
            limits = limits._replace(max_position=MAX_POSITION + 1)

        def declines_tokens(count: int) -> bool:
            return declines(np.arange(count) % max(end, 1))

        fitted = limits.applied_to(case)
        if fitted is not None and not accepts(fitted) and declines_tokens(fitted.tokens):
            first = bisect_left(range(fitted.tokens), True, lo=2, key=declines_tokens)
            limits = limits._replace(max_tokens=first - 1)
        return limits


def _explains(limits: _Limits, declined: Case, accepts: Accepts) -> bool:
    fitted = limits.applied_to(declined)
    return fitted is None or accepts(fitted)


def _at(token: Case, given: Array | list[int]) -> Case:
    """Copies of a one-token case at these positions."""
    positions = on_every_axis(np.asarray(given, np.int64), token.spec)
    copies = token.take(np.zeros(positions.shape[-1], np.int64))
    return replace(copies, spec=spec_for_call(token.spec, positions), positions=positions)
