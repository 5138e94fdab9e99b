"""Making observations by calling a port."""

from dataclasses import replace

from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation
from ropecheck.cases.probe import Probe
from ropecheck.core.calls import PortFailure
from ropecheck.core.profile import Profile
from ropecheck.ports.call.given_tables import call_for
from ropecheck.ports.protocol import Runner


def observe(runner: Runner, case: Case, profile: Profile, thorough: bool = False) -> Observation:
    """Call the port. Raises `Unsupported` if it declines; a failure is part of the observation.

    Args:
        profile: that of the tables, for a port that takes them.
        thorough: make the call in every way, and not only the dense one.
    """
    case_id = case.id if thorough else None
    call = call_for(case, runner.traits, profile, name=case.name, id=case_id, thorough=thorough)
    try:
        dense, *others = runner.call(call)
    except PortFailure as failure:
        return replace(Observation.of(case, failure), tables=call.tables)
    return replace(
        Observation.of(case, (dense.q, dense.k)),
        tables=call.tables,
        other_ways={other.way: {"q": other.q, "k": other.k} for other in others},
    )


def probe_of(runner: Runner, profile: Profile, max_tokens: int | None = None) -> Probe | None:
    """None for a directory of outputs, which takes no new call."""
    if runner.traits.recorded:
        return None
    return Probe(
        call=lambda case, thorough: observe(runner, case, profile, thorough),
        restart=runner.restart,
        fixed_heads=runner.traits.heads == "model",
        max_tokens=max_tokens,
        takes_frequencies=runner.traits.takes_frequencies,
    )
