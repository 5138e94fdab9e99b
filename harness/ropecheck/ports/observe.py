"""Making observations by calling a port."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ropecheck.cases.case import Case
from ropecheck.cases.limits import PositionLimits
from ropecheck.cases.observation import Observation
from ropecheck.cases.probe import Probe
from ropecheck.core.arrays import Array
from ropecheck.core.calls import PortFailure
from ropecheck.core.contract import ROUNDING
from ropecheck.core.errors import Unsupported
from ropecheck.core.profile import Profile
from ropecheck.judge.verdict import holds
from ropecheck.ports.call.given_tables import call_for
from ropecheck.ports.declare.traits import Traits
from ropecheck.ports.protocol import Call, Output, Runner

_TRITON_BFLOAT16 = (
    "Triton's interpreter computes wrongly in bfloat16, so it may have caused the wrong result; "
    "check this dtype on a GPU"
)


def observe(runner: Runner, case: Case, profile: Profile, thorough: bool = False) -> Observation:
    """Call the port. Raises `Unsupported` if it declines; a failure is part of the observation.

    Args:
        profile: that of the tables, for a port that takes them.
        thorough: make the call in every way, and not only the dense one.
    """
    traits = runner.traits
    case_id = case.id if thorough else None
    call = call_for(case, traits, profile, name=case.name, id=case_id, thorough=thorough)
    parts = parts_of(case, traits)
    # A directory of outputs from an older release answers the whole case in one file.
    is_whole = len(parts) == 1 or (traits.recorded and runner.has_output(call))
    answer: list[Output] | PortFailure
    try:
        answer = runner.call(call) if is_whole else _call_in_parts(runner, case, profile, thorough)
    except PortFailure as failure:
        answer = failure
    return observation_of(case, call, answer, traits, profile)


def observation_of(
    case: Case, call: Call, answer: Sequence[Output] | PortFailure, traits: Traits, profile: Profile
) -> Observation:
    """Raises `Unsupported` for a wrong result that need not be the port's fault."""
    if isinstance(answer, PortFailure):
        return replace(Observation.of(case, answer), tables=call.tables)
    dense, *others = answer
    observation = replace(
        Observation.of(case, (dense.q, dense.k)),
        tables=call.tables,
        other_ways={other.way: {"q": other.q, "k": other.k} for other in others},
    )
    is_doubtful = traits.triton_interpreter and case.dtype == "bfloat16"
    if is_doubtful and not holds(observation, ROUNDING, profile):
        raise Unsupported(_TRITON_BFLOAT16)
    return observation


def parts_of(case: Case, traits: Traits) -> dict[str, Array]:
    """The name and the tokens of each call that a case is made in.

    No engine sends one sequence that is longer than the context, so such a case has several. A
    signature that counts from an offset needs no such cut: its calls are runs of positions anyway.
    """
    limits = [limit for limit in (case.spec.max_position, traits.max_position) if limit]
    limit = max(min(limits, default=case.tokens), 2)
    if case.tokens <= limit or traits.grouping != "any":
        return {case.name: np.arange(case.tokens)}
    parts = reversed(list(_parts(case, limit)))
    return {f"{case.name}-part-{number}": tokens for number, tokens in enumerate(parts, 1)}


def _parts(case: Case, limit: int) -> Iterator[Array]:
    """The tokens of each call. They are counted from the end, where a case's sequences end."""
    has_anchor = np.asarray(np.atleast_2d(case.positions == case.spec.anchor).any(axis=0))
    stop = case.tokens
    while stop > 0:
        tokens = np.arange(max(stop - limit, 0), stop)
        if has_anchor.any() and not has_anchor[tokens].any():
            tokens = np.append(tokens[1 - limit :], has_anchor.argmax())
        yield tokens
        stop = tokens[0]


def _call_in_parts(runner: Runner, case: Case, profile: Profile, thorough: bool) -> list[Output]:
    """What `runner.call` would give for the whole case, from a call for each of its parts."""
    dense = Output("dense", np.empty_like(case.q), np.empty_like(case.k))
    differing: list[tuple[Array, Output]] = []
    for name, tokens in parts_of(case, runner.traits).items():
        # The other ways show nothing new in each of many like parts, and the last is the longest.
        is_last = tokens[-1] == case.tokens - 1
        call = call_for(
            case.take(tokens), runner.traits, profile, name=name, thorough=thorough and is_last
        )
        first, *others = runner.call(call)
        dense.q[tokens], dense.k[tokens] = first.q, first.k
        differing += [
            (tokens, other._replace(q=other.q.copy(), k=other.k.copy())) for other in others
        ]
    outputs = [dense]
    for tokens, other in differing:
        outputs.append(Output(other.way, dense.q.copy(), dense.k.copy()))
        outputs[-1].q[tokens], outputs[-1].k[tokens] = other.q, other.k
    return outputs


def probe_of(
    runner: Runner,
    profile: Profile,
    max_tokens: int | None = None,
    limits: PositionLimits | None = None,
) -> Probe | None:
    """None for a directory of outputs, which takes no new call."""
    if runner.traits.recorded:
        return None
    allowed = limits or PositionLimits()

    def call(case: Case, thorough: bool) -> Observation:
        if not allowed.allow(case):
            raise Unsupported("the probe has positions outside the scope")
        return observe(runner, case, profile, thorough)

    return Probe(
        call=call,
        restart=runner.restart,
        fixed_heads=runner.traits.heads == "model",
        max_tokens=max_tokens,
        takes_frequencies=runner.traits.takes_frequencies,
        max_position=allowed.max_position,
        text_only=allowed.text_only,
    )
