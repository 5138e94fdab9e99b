"""The smallest case that still shows a fault.

A case is simpler with fewer tokens, then fewer heads, then a lower position, then fewer values that
are not zero. A step is taken only if the port fails on the result in the same way, and every cause
that was needed to explain the first case is still needed. seq_len never changes.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import is_fractional
from ropecheck.core.arrays import Array
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import Unsupported
from ropecheck.diagnose.evidence import is_faulty, outputs_differ, some_tokens
from ropecheck.diagnose.findings import kind_of
from ropecheck.diagnose.hypothesis.guess import Guess, replayed
from ropecheck.diagnose.hypothesis.prediction import predicts, sample
from ropecheck.diagnose.investigation import Investigation
from ropecheck.diagnose.measure.wiring import at_width

Shows = Callable[[Case], bool]
# A larger case is too heavy to commit, so its head is narrowed as well.
_HEAVY_BYTES = 1 << 20
# A fault that comes and goes must come this often on end, and change this many tokens each time.
# A case that was shrunk until it only just showed the fault would sometimes pass.
_STEADY, _STEADY_TOKENS = 12, 8


def shrink(found: Investigation) -> Case:
    port, case = found.port, found.seen.case
    if not port.can_probe or (found.seen.failure and found.seen.failure.kind == "timeout"):
        return case
    with np.errstate(all="ignore"):
        shows = _same_fault(found)
        case = _fewer_tokens(_narrower(case, shows), shows)
        if port.heads is None:
            case = _fewer_heads(case, shows)
        return _fewer_values(_lower_position(case, shows), shows)


def _same_fault(found: Investigation) -> Shows:
    port, before = found.port, found.culprit and found.culprit.case
    flaky = any(kind_of(finding).is_flaky for finding in found.findings)

    def symptom(seen: Observation) -> object:
        if seen.failure:
            return seen.failure.kind
        if flaky:
            return _changed_tokens(seen) >= _STEADY_TOKENS
        ways = seen.by_way().items()
        wrong = (way for way, each in ways if is_faulty(each, port.profile))
        return next(wrong, None), _needed(found.guess, seen)

    wanted = True if flaky and not found.seen.failure else symptom(found.seen)

    def once(case: Case) -> bool:
        with suppress(Unsupported, PortFailure):
            if before:
                port.restart()
                port.observe(before)
            return symptom(port.observe(case)) == wanted
        return False

    return lambda case: all(once(case) for _ in range(_STEADY if flaky else 1))


def _changed_tokens(seen: Observation) -> int:
    """The most tokens in which a later call of the case differs from the first."""
    changes = (outputs_differ(seen, other) for other in seen.by_way().values())
    return max((int(change.any(axis=(1, 2)).sum()) for change in changes), default=0)


def _needed(guess: Guess | None, seen: Observation) -> list[bool]:
    """For all causes together, and for each left out, whether the prediction fails."""
    causes = guess.causes if guess else ()
    subsets = [[each for each in causes if each is not left] for left in (None, *causes) if causes]
    return [not predicts(replayed(subset, seen), seen) for subset in subsets]


def _least(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """Bisect for the least value from `low` on that holds, given that `high` does."""
    # The least is what most faults need, and trying it first saves their other calls.
    return low if holds(low) else bisect_left(range(high), True, lo=min(low + 1, high), key=holds)


def _sample(case: Case) -> Array:
    return sample(Observation.of(case, (case.q, case.k)))


def _first(case: Case, candidates: Iterator[Case], shows: Shows) -> Case:
    return next(filter(shows, candidates), case)


def _narrower(case: Case, shows: Shows) -> Case:
    def narrowed(width: int) -> Case:
        spec = at_width(case.spec, width, width)
        q, k = (np.ascontiguousarray(x[..., :width]) for x in (case.q, case.k))
        return replace(case, spec=spec, q=q, k=k)

    if case.q.nbytes <= _HEAVY_BYTES or shows(some_tokens(case, _sample(case))):
        return case
    return _first(case, (narrowed(w) for w in (2, 8, 32) if w < case.spec.rotary_dim), shows)


def _fewer_tokens(case: Case, shows: Shows) -> Case:
    tokens = _sample(case)
    by_position = tokens[
        np.argsort(np.abs(case.positions[..., tokens]).reshape(-1, len(tokens))[0])
    ]
    picks = by_position[np.linspace(0, len(tokens) - 1, min(len(tokens), 16)).astype(int)]
    single = _first(case, (some_tokens(case, np.array([token])) for token in picks), shows)
    if single is not case:
        return single
    stop = _least(1, case.tokens, lambda stop: shows(some_tokens(case, np.arange(stop))))
    size = _least(1, stop, lambda size: shows(some_tokens(case, np.arange(stop - size, stop))))
    return some_tokens(case, np.arange(stop - size, stop))


def _fewer_heads(case: Case, shows: Shows) -> Case:
    def with_heads(count: int) -> Case:
        q_heads = min(count, case.q.shape[1])
        # The key heads go on dividing the query heads, as kernels expect.
        kv_heads = max(n for n in range(1, case.k.shape[1] + 1) if q_heads % n == 0)
        return replace(case, q=case.q[:, :q_heads].copy(), k=case.k[:, :kv_heads].copy())

    most = case.q.shape[1]
    least = _least(1, most, lambda count: shows(with_heads(count)))
    return case if least == most else with_heads(least)


def _lower_position(case: Case, shows: Shows) -> Case:
    position = int(case.positions.flat[0])
    if case.spec.axes or case.tokens > 1 + case.spec.depends_on_length or position == 0:
        return case
    if (case.spec.depends_on_length and case.tokens == 1) or is_fractional(case.positions):
        return case

    def at(size: int) -> Case:
        moved = np.array(
            [size if position > 0 else -size, *case.positions[1:]], case.positions.dtype
        )
        return replace(case, positions=moved)

    return at(_least(0, abs(position), lambda size: shows(at(size))))


def _fewer_values(case: Case, shows: Shows) -> Case:
    def only(start: int, stop: int) -> Case:
        q, k = np.zeros_like(case.q), np.zeros_like(case.k)
        q[..., start:stop], k[..., start:stop] = case.q[..., start:stop], case.k[..., start:stop]
        return replace(case, q=q, k=k)

    stop = _least(1, case.spec.head_dim, lambda stop: shows(only(0, stop)))
    sparse = only(stop - _least(1, stop, lambda size: shows(only(stop - size, stop))), stop)
    q, k = ((x != 0).astype(x.dtype) for x in (sparse.q, sparse.k))
    return _first(sparse, iter([replace(sparse, q=q, k=k)]), shows)
