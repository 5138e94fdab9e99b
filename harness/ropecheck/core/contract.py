"""`Contract`: a metric, and the most that any element may score on it."""

from typing import Literal, cast

import msgspec

from ropecheck.core.errors import InputError

Metric = Literal["ulp", "pair-ulp", "budget", "rounding"]
_DEFAULT_LIMITS = {"ulp": 4, "pair-ulp": 4, "budget": 1, "rounding": 1}
_UNITS = {"ulp": "ULP", "pair-ulp": "pair ULP", "budget": "× budget", "rounding": "× budget"}
MAX_LIMIT = 10**9


class Contract(msgspec.Struct, frozen=True):
    metric: Metric
    limit: int | float

    def __post_init__(self) -> None:
        if not 0 <= self.limit <= MAX_LIMIT:
            raise InputError(f"a limit must be between 0 and {MAX_LIMIT:,}, got {self.limit}")

    @classmethod
    def parse(cls, text: str) -> "Contract":
        """Read `METRIC[:LIMIT]`."""
        metric, colon, stated = (part.strip() for part in text.lower().partition(":"))
        if metric not in _DEFAULT_LIMITS:
            raise InputError(f"contract {text!r}: the metrics are {', '.join(_DEFAULT_LIMITS)}")
        if metric == "rounding" and colon:
            raise InputError(f"contract {text!r}: rounding takes no limit")
        try:
            limit = float(stated) if colon else float(_DEFAULT_LIMITS[metric])
            return cls(cast(Metric, metric), int(limit) if limit.is_integer() else limit)
        except ValueError as error:
            raise InputError(
                f"contract {text!r}: the limit must be a number from 0 to {MAX_LIMIT:,}"
            ) from error

    @property
    def unit(self) -> str:
        """What follows a score in a sentence."""
        return _UNITS[self.metric]

    def __str__(self) -> str:
        return self.metric if self in (BUDGET, ROUNDING) else f"{self.metric}:{self.limit}"


ULP, PAIR_ULP, BUDGET, ROUNDING = (Contract.parse(metric) for metric in _DEFAULT_LIMITS)
