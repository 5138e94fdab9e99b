"""The tightest contract that a port without faults holds, and the profile that it needs."""

from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np

from ropecheck.cases.observation import Observation
from ropecheck.core.contract import BUDGET, PAIR_ULP, ROUNDING, ULP, Contract
from ropecheck.core.profile import CHOICES, ROUNDED, WORDS, Profile
from ropecheck.judge.rounding import GRANTED, score_as_rounding
from ropecheck.judge.ulp import compare
from ropecheck.judge.verdict import holds, reference_outputs
from ropecheck.results import Advice

_MAX_SAMPLES = 96
_SAMPLE_TOKENS, _SAMPLE_ELEMENTS = 32, 1 << 15
# Each step of the search tries every value of one group. The two outputs are fused together.
_OF_ROTATION = (("narrow",), ("store",), ("fuse_y0", "fuse_y1"), ("flush",))
_OF_TABLES = (("frequency",), ("math",), ("fuse_blend",), ("mscale",))
# The choices that widen the budget, each with its narrower values, the narrowest first.
_NARROWER = {
    "frequency": ("inv-pow",),
    "store": ("nearest",),
    "math": ("rounded",),
    "flush": ("off",),
    "narrow": ("result", "tables", "products"),
}


def advise(observations: Sequence[Observation], contract: Contract, profile: Profile) -> Advice:
    """`observations` have no fault, and failing ones come first. The advice holds on every one."""
    samples = [_sample(observation) for observation in observations[:_MAX_SAMPLES]]
    # What fails on a sample needs no try on the whole.
    everything = [*samples, *observations]
    matched = _matching_contract(samples, everything, contract, profile)
    widened = _narrowest_budget(everything, profile, matched[1] if matched else ROUNDED)

    def flags(contract: Contract, chosen: Profile) -> str:
        needed = chosen != ROUNDED or profile != ROUNDED
        return f"--contract {contract}" + (f" --reference {chosen}" if needed else "")

    tightest = matched or (None if widened is None else (BUDGET, widened))
    if tightest is None or all(sample.dtype != "float32" for sample in samples):
        text = "A contract on single elements can miss a small fault in a 16-bit type"
        if tightest is None:
            text = "No contract on single elements suits the port"
        else:
            text += f"; the tightest that the port holds is {flags(*tightest)}"
        text += ". This one holds if no case is a fault, and pools the evidence to tell:"
        advised, chosen = ROUNDING, profile
    elif matched is not None:
        advised, chosen = matched
        text = f"The tightest contract that it holds is {advised}, against {_described(chosen)}:"
        if widened is not None:
            text = (
                f"The port holds {flags(BUDGET, widened)}, and will go on doing so if a compiler "
                f"or a machine changes how it rounds. {text}"
            )
    else:
        advised, chosen = tightest
        text = (
            "No reference profile rounds as the port does, so no count of ULPs suits it. It holds "
            "--contract rounding, which fails only on a fault. The tightest contract that it holds "
            "is the error budget, which measures it against the exact result"
        )
        text += f". It must allow for {_meanings(chosen)}:" if chosen.words() else ":"
    return Advice(
        contract=advised, reference=str(chosen), flags=flags(advised, chosen), explanation=text
    )


def advise_without_reference(profile: Profile) -> Advice:
    """For a run with a reference of the user's, to which no profile's words can be added."""
    return Advice(
        contract=ROUNDING,
        reference=str(profile),
        flags=f"--contract {ROUNDING}",
        explanation="The port rounds differently from the reference that was built here. This "
        "contract compares it with the exact result instead, and fails only on a fault:",
    )


def _matching_contract(
    samples: list[Observation], everything: list[Observation], contract: Contract, start: Profile
) -> tuple[Contract, Profile] | None:
    """The tightest count of ULPs that holds against some profile of the reference."""
    closest = _closest_profile(samples, start)
    tightest_first = [ULP, PAIR_ULP]
    if contract.metric == "ulp" and contract.limit < ULP.limit:
        tightest_first.insert(0, contract)
    for advised in tightest_first:
        for candidate in dict.fromkeys((_simplified(samples, advised, closest, start), closest)):
            if _all_hold(everything, advised, candidate):
                return advised, candidate
    return None


def _meanings(profile: Profile) -> str:
    return "; ".join(WORDS[word].meaning for word in profile.words())


def _described(profile: Profile) -> str:
    return f"a reference with {_meanings(profile)}" if profile.words() else "the default reference"


def _sample(observation: Observation) -> Observation:
    """A copy of a few tokens, spread over the call."""
    per_token = sum(tensor[0].size for tensor in observation.before.values())
    count = min(observation.tokens, _SAMPLE_TOKENS, max(1, _SAMPLE_ELEMENTS // per_token))
    return observation.take(np.linspace(observation.tokens - 1, 0, count).astype(np.int64))


def _all_hold(observations: Iterable[Observation], contract: Contract, profile: Profile) -> bool:
    return all(holds(observation, contract, profile) for observation in observations)


def _closest_profile(samples: list[Observation], start: Profile) -> Profile:
    """Change one choice at a time, for as long as fewer elements differ from the port's."""
    differing: dict[Profile, int] = {}

    def cost(profile: Profile) -> int:
        if profile not in differing:
            differing[profile] = sum(
                compare(sample.after[name], expected, 0).over
                for sample in samples
                for name, expected in reference_outputs(sample, profile).items()
            )
        return differing[profile]

    groups: Sequence[tuple[str, ...]] = (
        _OF_ROTATION if samples[0].tables else _OF_TABLES + _OF_ROTATION
    )
    if all(sample.dtype == "float32" for sample in samples):
        groups = tuple(fields for fields in groups if fields not in (("narrow",), ("store",)))
    best, previous = start, None
    while best != previous:
        previous = best
        for fields in groups:
            if cost(best):
                options = product(*(CHOICES[field] for field in fields))
                changed = (best.replace(**dict(zip(fields, each, strict=True))) for each in options)
                best = min((best, *changed), key=cost)
    return best


def _simplified(
    samples: list[Observation], contract: Contract, profile: Profile, start: Profile
) -> Profile:
    """`profile` without the changes from `start` that the contract does not need."""
    for fields in _OF_TABLES + _OF_ROTATION:
        simpler = profile.replace(**{field: getattr(start, field) for field in fields})
        if simpler != profile and _all_hold(samples, contract, simpler):
            profile = simpler
    return profile


def _narrowest_budget(
    observations: list[Observation], declared: Profile, matched: Profile
) -> Profile | None:
    """The profile with the narrowest budget that holds, among those that the outputs have shown.

    The formula of `matched` is tried first, since a fast sine's budget can cover it by chance.
    """
    for simple in dict.fromkeys((ROUNDED, Profile(frequency=matched.frequency))):
        if _all_hold(observations, BUDGET, simple):
            return simple
    profile = GRANTED
    for observation in observations:
        if not holds(observation, BUDGET, profile):
            for name in observation.after:
                shown = score_as_rounding(observation, name, declared).yardstick.profile
                # Repeated multiplication has the widest budget, so it covers any other formula.
                if shown.uses_ratio and not profile.is_iterated:
                    profile = profile.replace(frequency=shown.frequency)
                if shown.store != profile.store and shown.store == "truncate":
                    profile = profile.replace(store=shown.store)
    if not _all_hold(observations, BUDGET, profile):
        return None
    for field, values in _NARROWER.items():
        options = (profile.replace(**{field: value}) for value in values)
        profile = next((each for each in options if _all_hold(observations, BUDGET, each)), profile)
    return profile
