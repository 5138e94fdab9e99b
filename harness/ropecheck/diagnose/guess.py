"""`Cause` and `Guess`: a named change to a behaviour, and a behaviour built from such changes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ropecheck.diagnose.behaviour import Behaviour
from ropecheck.errors import InputError
from ropecheck.results import Finding
from ropecheck.spec import RopeSpec

Change = Callable[[Behaviour], Behaviour]


class Cause(NamedTuple):
    """`change` can be made on any spec, and raises `InputError` where it has no meaning.

    Attributes:
        finding: None for a change that is only a detail of another cause.
        cost: of two explanations the cheaper wins. A fitted value costs more with each digit.
        confirm: a spec on which the port must show the change too, where this one cannot tell it
            from another cause.
    """

    finding: Finding | None
    change: Change
    cost: float = 1.0
    confirm: RopeSpec | None = None


def cause(
    id: str,
    message: str,
    fix: str,
    change: Change,
    cost: float = 1.0,
    confirm: RopeSpec | None = None,
) -> Cause:
    return Cause(Finding(id=id, message=message, fix=fix), change, cost, confirm)


def setting(**fields: object) -> Change:
    return lambda behaviour: behaviour.replace(**fields)


class Guess(NamedTuple):
    behaviour: Behaviour
    causes: tuple[Cause, ...] = ()

    @classmethod
    def of(cls, spec: RopeSpec, causes: Iterable[Cause] = ()) -> "Guess":
        guess = cls(Behaviour(spec=spec))
        for each in causes:
            guess = guess.given(each)
        return guess

    def given(self, cause: Cause) -> "Guess":
        return Guess(cause.change(self.behaviour), (*self.causes, cause))

    def each(self, causes: Iterable[Cause]) -> Iterator["Guess"]:
        """This guess with each of `causes` that is possible, changes something, and is new."""
        known = {finding.id for finding in self.findings}
        for each in causes:
            with suppress(InputError):
                guess = self.given(each)
                if guess.behaviour != self.behaviour and not (
                    each.finding and each.finding.id in known
                ):
                    yield guess

    @property
    def cost(self) -> float:
        return sum(each.cost for each in self.causes)

    @property
    def findings(self) -> list[Finding]:
        return [each.finding for each in self.causes if each.finding is not None]


def roundest(estimate: float, uncertainty: float) -> tuple[float, int]:
    """The value with the fewest digits within a relative `uncertainty`, and how many it has."""
    for digits in range(1, 9):
        value = float(f"{estimate:.{digits}g}")
        if abs(value - estimate) <= uncertainty * abs(estimate):
            break
    return value, digits


def spans(noun: str, indices: Sequence[int]) -> str:
    """Rising numbers in words, such as `pairs 3 and 11 to 31`."""
    runs: list[list[int]] = []
    for index in indices:
        if runs and runs[-1][1] == index - 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    if len(runs) > 4:
        return f"{len(indices):,} {noun}s from {indices[0]} to {indices[-1]}"
    *most, last = (str(low) if low == high else f"{low} to {high}" for low, high in runs)
    return f"{noun}{'s' * (len(indices) > 1)} {', '.join(most)}{' and ' * bool(most)}{last}"
