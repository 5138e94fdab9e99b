"""The tightest contract that a port without faults holds, and the profile that it needs."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np

from ropecheck.contract import BUDGET, PAIR_ULP, ULP, Contract
from ropecheck.measure.trial import BLOCK_ELEMENTS, Trial
from ropecheck.measure.ulp import compare
from ropecheck.measure.verdict import holds, iterated_formula
from ropecheck.profile import CHOICES, ROUNDED, WORDS, Profile
from ropecheck.results import Advice

# A trial that is loaded only while it is looked at.
Witness = Callable[[], Trial]

_MAX_SAMPLES = 96
# Each step of the search tries every value of one group. The two outputs are fused together.
_OF_ROTATION = (("narrow",), ("fuse_y0", "fuse_y1"), ("flush",))
_OF_TABLES = (("frequency",), ("math",), ("fuse_blend",), ("mscale",))


def advise(witnesses: Sequence[Witness], contract: Contract, profile: Profile) -> Advice | None:
    """`witnesses` are all the run's outputs, failing ones first. Any advice holds on every one."""
    samples = [_sample(witness()) for witness in witnesses[:_MAX_SAMPLES]]

    def holds_everywhere(contract: Contract, profile: Profile) -> bool:
        return _all_hold(samples, contract, profile) and _all_hold(
            (witness() for witness in witnesses), contract, profile
        )

    closest = _closest_profile(samples, profile)
    stricter = [contract] if contract.metric == "ulp" and contract.limit < ULP.limit else []
    tight = (
        (rung, candidate)
        for rung in (*stricter, ULP, PAIR_ULP)
        for candidate in dict.fromkeys((_pruned(samples, rung, closest, profile), closest))
    )
    matched = next((pair for pair in tight if holds_everywhere(*pair)), None)
    widened = next(
        (each for each in _budget_profiles(samples) if holds_everywhere(BUDGET, each)), None
    )

    def flags(contract: Contract, chosen: Profile) -> str:
        needed = chosen != ROUNDED or profile != ROUNDED
        return f"--contract {contract}" + (f" --reference {chosen}" if needed else "")

    if matched is not None:
        rung, chosen = matched
        text = f"The tightest contract that it holds is {rung}, against {_described(chosen)}:"
        if widened is not None:
            text = (
                f"The port holds {flags(BUDGET, widened)}, and will go on doing so if a compiler "
                f"or a machine changes how it rounds. {text}"
            )
    elif widened is not None:
        rung, chosen = BUDGET, widened
        text = (
            "No reference profile rounds as the port does, so no count of ULPs suits it. The "
            "tightest contract that it holds is the error budget, which measures it against the "
            "exact result and still catches faults"
        )
        text += f". It must allow for {_meanings(chosen)}:" if chosen.words() else ":"
    else:
        return None
    return Advice(contract=rung, reference=str(chosen), flags=flags(rung, chosen), explanation=text)


def _meanings(profile: Profile) -> str:
    return "; ".join(WORDS[word].meaning for word in profile.words())


def _described(profile: Profile) -> str:
    return f"a reference with {_meanings(profile)}" if profile.words() else "the default reference"


def _sample(trial: Trial) -> Trial:
    """A copy of a few tokens, spread over the call."""
    case = trial.case
    count = min(case.tokens, 32, max(1, BLOCK_ELEMENTS // (case.q[0].size + case.k[0].size)))
    return trial.take(np.linspace(case.tokens - 1, 0, count).astype(np.int64))


def _all_hold(trials: Iterator[Trial] | list[Trial], contract: Contract, profile: Profile) -> bool:
    against_oracle = contract.metric == "budget"
    return all(
        holds(trial if against_oracle else trial.under(profile), contract, profile)
        for trial in trials
    )


def _closest_profile(samples: list[Trial], start: Profile) -> Profile:
    """Change one choice at a time, for as long as fewer elements differ from the port's."""
    differing: dict[Profile, int] = {}

    def cost(profile: Profile) -> int:
        if profile not in differing:
            differing[profile] = sum(
                compare(got, expected, 0).over
                for sample in samples
                for got, expected in zip(sample.got, sample.under(profile).expected, strict=True)
            )
        return differing[profile]

    groups = _OF_ROTATION if samples[0].tables else _OF_TABLES + _OF_ROTATION
    best, previous = start, None
    while best != previous:
        previous = best
        for fields in groups:
            if cost(best):
                options = product(*(CHOICES[field] for field in fields))
                changed = (best.replace(**dict(zip(fields, each, strict=True))) for each in options)
                best = min((best, *changed), key=cost)
    return best


def _pruned(samples: list[Trial], contract: Contract, profile: Profile, start: Profile) -> Profile:
    """`profile` without the changes from `start` that the contract does not need."""
    for fields in _OF_TABLES + _OF_ROTATION:
        simpler = profile.replace(**{field: getattr(start, field) for field in fields})
        if simpler != profile and _all_hold(samples, contract, simpler):
            profile = simpler
    return profile


def _budget_profiles(samples: list[Trial]) -> Iterator[Profile]:
    """The profiles that widen the budget, from the narrowest."""
    widenings = [
        Profile(narrow=narrow, flush=flush)
        for narrow, flush in product(CHOICES["narrow"], CHOICES["flush"])
    ]
    yield from widenings
    # A port that needs this has shown it, or it would have been called a fault.
    shown = (
        iterated_formula(sample) for sample in samples if not holds(sample, BUDGET, widenings[-1])
    )
    formula = next(filter(None, shown), "iterated")
    yield from (profile.replace(frequency=formula) for profile in widenings)
