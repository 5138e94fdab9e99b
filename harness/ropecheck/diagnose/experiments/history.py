"""Checks for results that depend on earlier calls."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import on_every_axis
from ropecheck.core.errors import Unsupported
from ropecheck.core.scalings import MAX_LENGTH, DynamicNTK
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.evidence import alike
from ropecheck.diagnose.experiments.dependence import run_to_run
from ropecheck.diagnose.experiments.probed_port import ProbedPort
from ropecheck.diagnose.findings.calls import HISTORY, STALE_CACHE, STALE_LENGTH
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.diagnose.hypothesis.guess import Cause, Guess, Modification
from ropecheck.diagnose.hypothesis.prediction import SAMPLE_ELEMENTS, predicts
from ropecheck.results import Finding

_REPLAYS = 3
# How often a call is made in all, to see whether it varies: a small one, and a large one.
_REPEATS, _LARGE_REPEATS = 16, 3
_MAX_STALE_CAUSES = 24
_KEYS = ("theta", "rotary_dim", "scaling", "seq_len", "pairing")


class Replay(NamedTuple):
    """`fresh` is the call made again, in a new process if `restarted`. `culprit` changes it."""

    fresh: Observation
    restarted: bool
    finding: Finding | None = None
    culprit: Observation | None = None


def replay(port: ProbedPort, seen: Observation, earlier: Sequence[Observation]) -> Replay:
    restarted = port.restart()
    fresh = port.observe(seen.case)
    if not restarted and (longer := _longer_call_that_persists(port, fresh, earlier)):
        return Replay(fresh, False, _stale(seen.spec, longer), longer)
    if alike(seen, fresh):
        return Replay(fresh, restarted)
    for count in range(2, _REPEATS if seen.case.q.size <= SAMPLE_ELEMENTS else _LARGE_REPEATS):
        if not alike(fresh, port.observe(seen.case, thorough=False)) and not fresh.failure:
            return Replay(fresh, restarted, run_to_run(f"call {count} differed from the first"))
    for culprit in _suspects(seen, earlier)[:_REPLAYS] if restarted else ():
        port.restart()
        with suppress(Unsupported):
            port.observe(culprit.case)
        if not alike(fresh, port.observe(seen.case)):
            port.restart()
            return Replay(fresh, True, _stale(seen.spec, culprit), culprit)
    port.restart()
    unsteady = HISTORY.finding(
        "gave a result that it does not give again: it depends on earlier calls, or it "
        "goes wrong only now and then",
        "Look for state that outlasts a call, or for a race.",
    )
    return Replay(fresh, restarted, unsteady)


def _longer_call_that_persists(
    port: ProbedPort, seen: Observation, earlier: Sequence[Observation]
) -> Observation | None:
    """Make a longer call than any so far, and return it if it changes this one's result."""
    case = seen.case
    if not isinstance(case.spec.scaling, DynamicNTK) or not alike(seen, port.observe(case)):
        return None
    longest = max([case.spec.seq_len or 0, *(call.spec.seq_len or 0 for call in earlier)])
    length = min(4 * max(longest, case.spec.max_position or 0), MAX_LENGTH)
    spec = case.spec.replace(seq_len=port.limit_position(length - 1) + 1)
    at_anchor = on_every_axis(np.array([spec.anchor]), spec)
    longer = replace(case.take(slice(1)), spec=spec, positions=at_anchor)
    culprit = replace(port.observe(longer), name="a probe")
    return None if alike(seen, port.observe(case)) else culprit


def _differences(spec: RopeSpec, other: RopeSpec) -> list[str]:
    return [key for key in _KEYS if getattr(spec, key) != getattr(other, key)]


def _stale(spec: RopeSpec, culprit: Observation) -> Finding:
    keys = _differences(spec, culprit.spec)
    if keys == ["seq_len"]:
        return STALE_LENGTH.finding(
            f"keeps the frequencies of an earlier call: after one of length "
            f"{culprit.spec.seq_len} ({culprit.name}), one of length {spec.seq_len} is wrong"
        )
    if not keys:
        return HISTORY.finding(
            f"depends on earlier calls: its result changes after the call {culprit.name}"
        )
    is_case = culprit.after or culprit.failure
    which = culprit.name if is_case else "one for another model, which ropecheck made first"
    theirs = ", ".join(
        "another scaling" if key == "scaling" else f"{key} {_shown(getattr(culprit.spec, key))}"
        for key in keys
    )
    return STALE_CACHE.finding(
        f"reuses the tables of an earlier call ({which}), which had {theirs}",
        f"Put {' and '.join(keys)} in the key of the cache.",
    )


def _shown(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _borrowing(source: RopeSpec) -> Iterator[Modification]:
    def frequencies(behaviour: Behaviour) -> Behaviour:
        own = oracle.frequencies(behaviour.spec)
        multiples = np.resize(oracle.frequencies(source), len(own)) / own
        return behaviour.replace(multiples=tuple(np.nan_to_num(multiples, posinf=1).tolist()))

    yield lambda behaviour: behaviour.on(theta=source.theta)
    yield lambda behaviour: behaviour.on(seq_len=source.seq_len or behaviour.spec.seq_len)
    yield frequencies


def _firsts(earlier: Sequence[Observation]) -> list[Observation]:
    """The first call with each spec."""
    return list({call.spec: call for call in reversed(earlier)}.values())[::-1]


def stale_causes(spec: RopeSpec, earlier: Sequence[Observation]) -> list[Cause]:
    """Propose stale tables from earlier calls, for a port that cannot be restarted."""
    causes = []
    for call in _firsts(earlier):
        if _differences(spec, call.spec) in (["theta"], ["rotary_dim"], ["theta", "pairing"]):
            causes += [Cause(_stale(spec, call), change, 1.08) for change in _borrowing(call.spec)]
    return [each.only_like(spec, lambda same: same) for each in causes[:_MAX_STALE_CAUSES]]


def _suspects(seen: Observation, earlier: Sequence[Observation]) -> list[Observation]:
    """Earlier calls worth replaying, first those whose frequencies reproduce the result."""
    spec, start = seen.spec, Guess.of(seen.spec)

    def rank(call: Observation) -> tuple[bool, bool, int, int]:
        guesses = start.each(Cause(None, change) for change in _borrowing(call.spec))
        fits = not seen.failure and any(predicts(guess.behaviour, seen) for guess in guesses)
        differences = len(_differences(spec, call.spec))
        return not fits, differences != 1, differences, -(call.spec.seq_len or 0)

    ranked = sorted(_firsts(earlier), key=rank)
    return list(dict.fromkeys([*ranked[: _REPLAYS - 1], *earlier[-1:]]))
