"""`Cause` and `Guess`: a named change to a behaviour, and a behaviour built from such changes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ropecheck.cases.observation import Observation
from ropecheck.core.errors import InputError
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.findings import FindingKind, kind_of
from ropecheck.diagnose.hypothesis.behaviour import Behaviour
from ropecheck.results import Finding

Modification = Callable[[Behaviour], Behaviour]
About = Callable[[Observation], bool]
# What each digit of a fitted value adds to the cost of its cause.
DIGIT_COST = 0.2
_MAX_DIGITS = 8


def _everything(_: Observation) -> bool:
    return True


class Cause(NamedTuple):
    """One known bug, as a change to a behaviour. It raises `InputError` where it cannot apply.

    Attributes:
        finding: None for a change that is only a detail of another cause.
        cost: of two explanations the cheaper wins. A common fault costs about 1, a rarer one a
            little more, and a fitted value more with each digit.
        about: the observations of which it makes a claim. "Theta is 9000 where the model has
            10000" says nothing of a model with another theta.
        confirm: a spec on which the port must show the change too, where this one cannot tell it
            from another cause.
        is_path_specific: an engine may have it on one code path only, such as decoding.
    """

    finding: Finding | None
    change: Modification
    cost: float = 1.0
    about: About = _everything
    confirm: RopeSpec | None = None
    is_path_specific: bool = False

    @property
    def id(self) -> str | None:
        return self.finding.id if self.finding else None

    def only_like(self, spec: RopeSpec, key: Callable[[RopeSpec], object]) -> "Cause":
        """Limit the cause's claim to specs that have the same `key` as this one."""
        return self.only_where(lambda seen: key(seen.spec), [key(spec)])

    def only_where(self, key: Callable[[Observation], object], values: Sequence[object]) -> "Cause":
        return self._replace(about=lambda seen: key(seen) in values and self.about(seen))


def cause(
    kind: FindingKind,
    message: str,
    change: Modification,
    cost: float = 1.0,
    *,
    fix: str | None = None,
) -> Cause:
    return Cause(kind.finding(message, fix), change, cost)


def setting(**fields: object) -> Modification:
    return lambda behaviour: behaviour.replace(**fields)


def on_spec(**changes: object) -> Modification:
    return lambda behaviour: behaviour.on(**changes)


class Guess(NamedTuple):
    behaviour: Behaviour
    causes: tuple[Cause, ...] = ()

    @classmethod
    def of(cls, spec: RopeSpec, causes: Iterable[Cause] = ()) -> "Guess":
        guess = cls(Behaviour.correct(spec))
        for each in causes:
            guess = guess.given(each)
        return guess

    def given(self, cause: Cause) -> "Guess":
        return Guess(cause.change(self.behaviour), (*self.causes, cause))

    def each(self, causes: Iterable[Cause]) -> Iterator["Guess"]:
        """Extend this guess by each cause in turn, unless it adds nothing or cannot apply."""
        known = {each.id for each in self.findings}
        changed = {kind_of(each).quantity for each in self.findings} - {None}
        for each in causes:
            if each.finding and (each.id in known or kind_of(each.finding).quantity in changed):
                continue
            with suppress(InputError):
                guess = self.given(each)
                if guess.behaviour != self.behaviour:
                    yield guess

    @property
    def cost(self) -> float:
        return sum(each.cost for each in self.causes)

    @property
    def findings(self) -> list[Finding]:
        return [each.finding for each in self.causes if each.finding is not None]


def replayed(causes: Iterable[Cause], seen: Observation) -> Behaviour:
    """The behaviour that causes found on other observations predict for this one."""
    behaviour = Behaviour.correct(seen.spec)
    for each in causes:
        if each.about(seen):
            with suppress(InputError):
                behaviour = each.change(behaviour)
    return behaviour


def roundest(estimate: float, uncertainty: float) -> tuple[float, int]:
    """The value with the fewest digits within a relative `uncertainty`, and how many it has."""
    for digits in range(1, _MAX_DIGITS + 1):
        value = float(f"{estimate:.{digits}g}")
        if abs(value - estimate) <= uncertainty * abs(estimate):
            break
    return value, digits
