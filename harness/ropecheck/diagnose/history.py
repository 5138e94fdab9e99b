"""Whether a result depends on the calls that came before it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ropecheck import oracle
from ropecheck.diagnose.behaviour import Behaviour
from ropecheck.diagnose.dependence import run_to_run
from ropecheck.diagnose.evidence import SAMPLE_ELEMENTS, Port, alike, unpredicted
from ropecheck.diagnose.guess import Cause, Change, Guess
from ropecheck.diagnose.meter import Meter
from ropecheck.errors import Unsupported
from ropecheck.observation import Observation
from ropecheck.results import Finding
from ropecheck.scaling import MAX_LENGTH, DynamicNTK
from ropecheck.spec import RopeSpec

_REPLAYS = 3
_REPEATS = 16
_KEYS = ("theta", "rotary_dim", "scaling", "seq_len", "pairing")


class Recall(NamedTuple):
    """`fresh` is the call made again, in a new process if `restarted`. `culprit` spoils it."""

    fresh: Observation
    restarted: bool
    finding: Finding | None = None
    culprit: Observation | None = None


def recall(port: Port, seen: Observation, earlier: Sequence[Observation]) -> Recall:
    restarted = port.restart()
    fresh = port.observe(seen.case)
    if not restarted and (longer := _sticks(port, fresh, earlier)):
        return Recall(fresh, False, _stale(seen.case.spec, longer), longer)
    if alike(seen, fresh):
        return Recall(fresh, restarted)
    for count in range(2, _REPEATS if seen.case.q.size <= SAMPLE_ELEMENTS else 3):
        if not alike(fresh, port.observe(seen.case, thorough=False)) and not fresh.failure:
            return Recall(fresh, restarted, run_to_run(f"call {count} differed from the first"))
    for culprit in _suspects(seen, earlier)[:_REPLAYS] if restarted else ():
        port.restart()
        with suppress(Unsupported):
            port.observe(culprit.case)
        if not alike(fresh, port.observe(seen.case)):
            port.restart()
            return Recall(fresh, True, _stale(seen.case.spec, culprit), culprit)
    port.restart()
    finding = Finding(
        id="history",
        message="gave a result that it does not give again: it depends on earlier calls, or it "
        "goes wrong only now and then",
        fix="Look for state that outlasts a call, or for a race.",
    )
    return Recall(fresh, restarted, finding)


def _sticks(port: Port, seen: Observation, earlier: Sequence[Observation]) -> Observation | None:
    """A call longer than any so far, if it changes the result of this one."""
    case = seen.case
    if not isinstance(case.spec.scaling, DynamicNTK) or not alike(seen, port.observe(case)):
        return None
    longest = max([case.spec.seq_len or 0, *(call.spec.seq_len or 0 for call in earlier)])
    spec = case.spec.replace(seq_len=min(4 * max(longest, case.spec.max_position or 0), MAX_LENGTH))
    meter = Meter(port, spec, case.dtype, 1)
    longer = meter.case(meter.values(1, 1), np.array([1]))
    culprit = replace(port.observe(longer), name="a probe")
    return None if alike(seen, port.observe(case)) else culprit


def _differences(spec: RopeSpec, other: RopeSpec) -> list[str]:
    return [key for key in _KEYS if getattr(spec, key) != getattr(other, key)]


def _stale(spec: RopeSpec, culprit: Observation) -> Finding:
    keys = _differences(spec, culprit.spec)
    if keys == ["seq_len"]:
        return Finding(
            id="stale-length",
            message=f"keeps the frequencies of an earlier call: after one of length "
            f"{culprit.spec.seq_len} ({culprit.name}), one of length {spec.seq_len} is wrong",
            fix="Work out the frequencies again whenever the length changes, also when it falls.",
        )
    if not keys:
        return Finding(
            id="history",
            message=f"depends on earlier calls: its result changes after the call {culprit.name}",
            fix="Look for positions, tables or buffers that are kept from one call to the next.",
        )
    theirs = ", ".join(
        "another scaling" if key == "scaling" else f"{key} {_shown(getattr(culprit.spec, key))}"
        for key in keys
    )
    return Finding(
        id="stale-cache",
        message=f"reuses the tables of an earlier call ({culprit.name}), which had {theirs}",
        fix=f"Put {' and '.join(keys)} in the key of the cache.",
    )


def _shown(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _borrowing(source: RopeSpec) -> Iterator[Change]:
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
    """For a port that cannot be restarted, whose state can only be recognised in its results."""
    causes = []
    for call in _firsts(earlier):
        if _differences(spec, call.spec) in (["theta"], ["rotary_dim"], ["theta", "pairing"]):
            causes += [Cause(_stale(spec, call), change, 1.08) for change in _borrowing(call.spec)]
    return causes[:24]


def _suspects(seen: Observation, earlier: Sequence[Observation]) -> list[Observation]:
    """First those whose frequencies reproduce the result, then those most like the case."""
    spec, start = seen.case.spec, Guess.of(seen.case.spec)

    def rank(call: Observation) -> tuple[bool, int, int]:
        guesses = start.each(Cause(None, change) for change in _borrowing(call.spec))
        fits = not seen.failure and any(not unpredicted(g.behaviour, seen).size for g in guesses)
        return not fits, len(_differences(spec, call.spec)) or 2, -(call.spec.seq_len or 0)

    ranked = sorted(_firsts(earlier), key=rank)
    return list(dict.fromkeys([*ranked[: _REPLAYS - 1], *earlier[-1:]]))
