"""Causes in which the frequencies are held or computed in a 16-bit type."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ropecheck import oracle
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.findings.precision import FREQUENCIES_NARROW
from ropecheck.diagnose.hypothesis.behaviour import NARROW, Behaviour, rounded
from ropecheck.diagnose.hypothesis.guess import (
    Cause,
    cause,
    setting,
)
from ropecheck.diagnose.measure.table import Table

# A frequency that is computed in a narrow type is within this many of its roundings of the truth.
_NARROW_ROUNDINGS = 32


def propose_narrow_frequencies(behaviour: Behaviour, table: Table) -> Iterator[Cause]:
    # An engine that recomputes its frequencies for a long call has them in float32 again.
    return (each._replace(is_path_specific=True) for each in _narrow_in_each_way(behaviour, table))


def _narrow_in_each_way(behaviour: Behaviour, table: Table) -> Iterator[Cause]:
    due = np.abs(behaviour.rates()[0])
    for name in ("bfloat16", "float16"):
        named = partial(cause, FREQUENCIES_NARROW, f"holds its frequencies in {name}")
        yield named(setting(frequency_type=name))
        if behaviour.spec.scaling is not None:
            yield named(partial(_narrow_before_scaling, name), 1.1)
        # Computed in the narrow type, each is some value of that type near the right one. That
        # says something only where the rates are known far better than the type's own steps.
        rates, error = table.rates
        roundoff = NARROW[name].roundoff
        held = np.where(due > 0, rounded(np.abs(rates), name) / due, 1)
        is_near = (np.abs(held - 1) < _NARROW_ROUNDINGS * roundoff).all()
        is_informative = np.count_nonzero(error < roundoff * due / 8) >= 4
        if behaviour.multiples is None and is_near and is_informative:
            change = setting(multiples=tuple(held.tolist()), frequency_type=name)
            yield named(change, 1.9).only_like(behaviour.model, _frequency_key)


def _frequency_key(spec: RopeSpec) -> bytes:
    return oracle.frequencies(spec).tobytes()


def _narrow_before_scaling(name: str, behaviour: Behaviour) -> Behaviour:
    plain = oracle.frequencies(behaviour.spec.replace(scaling=None))
    return behaviour.replace(multiples=tuple((rounded(plain, name) / plain).tolist()))
