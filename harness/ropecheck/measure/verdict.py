"""Whether a trial holds a contract, and whether rounding can explain one that does not."""

import math

import numpy as np

from ropecheck.contract import BUDGET, Contract
from ropecheck.measure.scores import Block
from ropecheck.measure.trial import Trial
from ropecheck.measure.ulp import compare
from ropecheck.profile import ROUNDED, Profile

# The widest budget that any port is granted without evidence of how it computes.
LENIENT = Profile(flush="on", narrow="products")


def holds(trial: Trial, contract: Contract, profile: Profile = ROUNDED) -> bool:
    """`profile` only sets the budget: `trial.expected` is taken as it is."""
    if not trial.keeps_unrotated_channels():
        return False
    if contract.metric != "budget":
        farthest = max(compare(*sides).max for sides in zip(trial.got, trial.expected, strict=True))
        if contract.metric == "ulp" or farthest == 0:
            return farthest <= math.floor(contract.limit)
    with np.errstate(all="ignore"):
        return all(
            Block(part).scores(contract.metric, profile).values.max() <= contract.limit
            for _, part in trial.blocks()
        )


def is_rounding(trial: Trial, profile: Profile = ROUNDED) -> bool:
    """Whether an honest evaluation could have given `trial.got`.

    Repeated multiplication loses so much that its budget would also admit a theta off by 0.001%.
    So unless `profile` declares it, it is granted only to a port that shows it.
    """
    if holds(trial, BUDGET, LENIENT.replace(frequency=profile.frequency)):
        return True
    return not profile.is_iterated and iterated_formula(trial) is not None


def iterated_formula(trial: Trial) -> str | None:
    """The formula of repeated multiplication whose very rounding errors the port has, if any."""
    if trial.tables is not None or not holds(trial, BUDGET, LENIENT.replace(frequency="iterated")):
        return None
    for step_ulps in (0, -1, 1):
        for formula in ("iterated", "iterated-freq"):
            if _follows(trial, Profile(frequency=formula, step_ulps=step_ulps)):
                return formula
    return None


def _follows(trial: Trial, profile: Profile) -> bool:
    with np.errstate(all="ignore"):
        blocks = (Block(part.under(profile)) for _, part in trial.blocks())
        return all(
            block.budget(block.got, LENIENT, shared=True).values.max() <= 1 for block in blocks
        )
