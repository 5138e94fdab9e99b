"""The options that hold a run to a baseline."""

import math
from typing import NamedTuple

from ropecheck.core.errors import InputError
from ropecheck.options.paths import beside
from ropecheck.options.table import OptionGroup, option


class Growth(NamedTuple):
    """How far a score may rise: an amount in the contract's unit, or a share of the old score."""

    amount: float = 0
    share: float = 0

    @classmethod
    def parse(cls, given: str | float | None) -> "Growth":
        """Read `N` or `N%`. None allows no growth."""
        if given is None:
            return cls()
        text = str(given)
        try:
            number = float(text.strip().removesuffix("%"))
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            raise InputError(
                f"allowed growth {text!r}: expected a number from 0, such as 1 or 0.05, or a "
                "percentage, such as 10%"
            )
        return cls(share=number / 100) if "%" in text else cls(amount=number)

    def __str__(self) -> str:
        return f"{self.share * 100:.12g}%" if self.share else f"{self.amount:.12g}"


NO_GROWTH = Growth()


class GateOptions(OptionGroup):
    title = "The baseline"

    baseline: str | None = option(
        None,
        "Fail if a case is worse than in this stored run, or is missing.",
        metavar="RUN.json",
        only_once=True,
        locate=beside,
    )
    no_baseline: bool = option(
        False, "Ignore the baseline that the settings file names.", in_file=False
    )
    allow_growth: str | float | None = option(
        None,
        "How far a case's score may rise, in the contract's unit or in percent.",
        metavar="N|N%",
        default_text="0",
        check=Growth.parse,
    )
    allow_mismatch: bool = option(
        False,
        "Compare runs even if their contracts or references differ, or a trend's ports.",
        in_file=False,
    )
    allow_missing: bool = option(
        False, "Compare only the cases that this run has, as after -k.", in_file=False
    )

    @property
    def growth(self) -> Growth:
        return Growth.parse(self.allow_growth)
