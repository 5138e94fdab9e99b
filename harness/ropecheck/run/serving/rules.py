"""Finding the rule by which one whole number, such as a token count, makes a port fail.

Every rule agrees with all the values that were tried. Values are tried until the rule has predicted
its own edges and a few new cases, or until the tries run out.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

# True if the port fails with this value, and None if there is no such call.
Fails = Callable[[int], bool | None]
_MOST_TRIES = 120
_SHOWN_VALUES = 8


class Rule(NamedTuple):
    """The values from `low` to `high` that leave `remainder` when divided by `modulus`.

    With `negated`, those that leave any other. A bound is None if no value beyond it passed.
    `only` lists the failing values where no such rule fits them.
    """

    low: int | None = None
    high: int | None = None
    modulus: int = 1
    remainder: int = 0
    negated: bool = False
    only: tuple[int, ...] = ()

    def fits_modulus(self, value: int) -> bool:
        return (value % self.modulus == self.remainder) != self.negated

    def holds(self, value: int) -> bool:
        if self.only:
            return value in self.only
        is_above = self.low is None or value >= self.low
        return is_above and (self.high is None or value <= self.high) and self.fits_modulus(value)

    @property
    def clauses(self) -> int:
        return (self.low is not None) + (self.high is not None) + (self.modulus > 1)

    @property
    def always(self) -> bool:
        return not self.clauses and not self.only

    def __str__(self) -> str:
        """What follows "is", as in "the token count is a multiple of 256"."""
        if self.only:
            more = ", …" if len(self.only) > _SHOWN_VALUES else ""
            return f"{', '.join(map(str, self.only[:_SHOWN_VALUES]))}{more} (of those tried)"
        if self.low is not None and self.low == self.high:
            return str(self.low)
        parts = []
        if self.modulus > 1:
            multiple = f"a multiple of {self.modulus}"
            if self.modulus == 2:
                parts.append("odd" if self.fits_modulus(1) else "even")
            elif self.negated or not self.remainder:
                parts.append(f"not {multiple}" if self.negated else multiple)
            else:
                parts.append(f"{self.remainder} more than {multiple}")
        if self.low is not None and self.high is not None:
            parts.append(f"from {self.low} to {self.high}")
        elif self.low is not None:
            parts.append(f"at least {self.low}")
        elif self.high is not None:
            parts.append(f"at most {self.high}")
        return " and ".join(parts)


def find_rule(fails: Fails, known: int, values: range) -> tuple[Rule, int]:
    """The rule, and the smallest value that failed. The port is known to fail with `known`."""
    results, tried = {known: True}, {known}
    pending = list(_first_tries(known, values))
    while len(tried) < _MOST_TRIES:
        new = [value for value in dict.fromkeys(pending) if value in values and value not in tried]
        if not new:
            break
        for value in new:
            tried.add(value)
            if (failed := fails(value)) is not None:
                results[value] = failed
        pending = list(_further_tries(simplest_rule(results), results, values))
    return simplest_rule(results), min(value for value, failed in results.items() if failed)


def _first_tries(known: int, values: range) -> Iterator[int]:
    yield from (*values[:4], values[-1], known - 1, known + 1, known - 3, known + 5)
    yield from (known // 2, 2 * known - 1, 2 * known, 2 * known + 1, 3 * known)
    for power in range(1, values[-1].bit_length()):
        if 2**power <= 2 * known + 64:
            yield from (known - 2**power, known + 2**power, (known // 2**power + 1) * 2**power)
    yield from values[:: len(values) // 7 + 1]


def _further_tries(rule: Rule, results: Mapping[int, bool], values: range) -> Iterator[int]:
    """Values that could refute the rule, or move one of its bounds."""
    failing = [value for value, failed in results.items() if failed]
    lowest, highest = min(failing), max(failing)
    if rule.only:
        yield from (lowest - 1, lowest + 1, lowest // 2)
        return
    stride = 1 if rule.negated else rule.modulus
    passing = [
        value for value, failed in results.items() if not failed and rule.fits_modulus(value)
    ]
    below = max((value for value in passing if value < lowest), default=values.start - 1)
    above = min((value for value in passing if value > highest), default=highest)
    for gap in (range(lowest, below, -stride), range(highest, above, stride)):
        if candidates := [
            value for value in (*gap[len(gap) // 2 :][:2], *gap[1:2]) if value != gap[0]
        ]:
            yield from candidates
    if rule.modulus > 1:
        yield from (lowest + rule.modulus * times for times in (1, 2, 3, 5))
        yield from (lowest + rule.modulus // part for part in (2, 3, 5, 7))
        yield from (lowest + step for step in (1, 2))
        if rule.negated:
            for finer in (rule.modulus // part for part in (2, 3) if rule.modulus > part):
                yield from (finer * (lowest // finer + times) for times in (1, 2, 3))
        yield from (rule.modulus * (lowest // rule.modulus + times) for times in (1, 2, 3))


def simplest_rule(results: Mapping[int, bool]) -> Rule:
    """The rule with the fewest clauses that agrees with every result."""
    failing = sorted(value for value, failed in results.items() if failed)
    passing = [value for value, failed in results.items() if not failed]
    moduli = [Rule()]
    if (period := math.gcd(*(value - failing[0] for value in failing))) > 1:
        moduli.append(Rule(modulus=period, remainder=failing[0] % period))
    between = [value for value in passing if failing[0] < value < failing[-1]]
    for period in (math.gcd(*between), math.gcd(*passing)):
        if period > 2 and all(value % period for value in failing):
            moduli.append(Rule(modulus=period, negated=True))
    rules = []
    for rule in moduli:
        exceptions = [value for value in passing if rule.fits_modulus(value)]
        if not any(failing[0] < value < failing[-1] for value in exceptions):
            low = failing[0] if any(value < failing[0] for value in exceptions) else None
            high = failing[-1] if any(value > failing[-1] for value in exceptions) else None
            rules.append(rule._replace(low=low, high=high))
    return min(rules, key=lambda rule: rule.clauses, default=Rule(only=tuple(failing)))
