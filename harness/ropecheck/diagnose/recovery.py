"""Recovering the rotation that a port applies: by probes, or else from a case's own values."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from ropecheck.arrays import Array
from ropecheck.calls import PortFailure
from ropecheck.diagnose.behaviour import Behaviour
from ropecheck.diagnose.causes.positions import narrow_tables, of_axes, with_axes
from ropecheck.diagnose.dependence import READING_CAUSES, unrotated
from ropecheck.diagnose.describe import remainder
from ropecheck.diagnose.evidence import Port, apart, sample, unpredicted
from ropecheck.diagnose.forms import FORMS
from ropecheck.diagnose.guess import Cause, Guess, setting, spans
from ropecheck.diagnose.meter import Meter
from ropecheck.diagnose.search import Search, best_explanations
from ropecheck.diagnose.table import (
    Table,
    forms_of,
    ladder,
    measure_matrices,
    table_from_case,
    table_of,
)
from ropecheck.diagnose.wiring import describe_links, measure_links, wirings
from ropecheck.errors import InputError, Unsupported
from ropecheck.observation import Observation
from ropecheck.spec import RopeSpec

_MAX_WIRINGS = 3


class Recovered(NamedTuple):
    """`guess` has all that is established. `rest` describes what it leaves, if it leaves any.

    `rivals` are other causes that give the same outputs.
    """

    guess: Guess
    table: Table | None
    rest: str | None = None
    rivals: Sequence[Guess] = ()


class Context(NamedTuple):
    """The specs of the model's other layer types, and causes from the port's history."""

    others: Sequence[RopeSpec] = ()
    extra: Sequence[Cause] = ()


def _concluded(searches: Sequence[Search]) -> Recovered:
    found = best_explanations(searches)
    if not found:
        search = searches[0]
        guess = search.with_named_magnitude(search.start)
        lengths = np.abs(search.table.near.values[search.table.near.known])
        if not np.allclose(lengths, guess.behaviour.m, 4 * search.table.noise, 0):
            guess = search.start
        return Recovered(guess, search.table, remainder(guess.behaviour, search.table))
    (best, search), *others = found
    rivals = [guess for guess, _ in others if guess.cost < best.cost + 0.15]
    return Recovered(best, search.table, None, rivals)


def by_probes(meter: Meter, start: Guess, wanted: Array, context: Context) -> Recovered:
    """`wanted` are positions to measure besides the usual ones."""
    links = measure_links(meter)
    candidates = wirings(start, links)[:_MAX_WIRINGS]
    if not candidates:
        return Recovered(start, None, describe_links(meter.spec, links))
    positions, searches = ladder(meter.highest, wanted), []
    for wired in candidates:
        spec = wired.behaviour.spec
        matrices, read = measure_matrices(meter, spec, positions)
        for form in forms_of(matrices, spec, meter.dtype):
            table = table_of(matrices, positions, read, form, spec, meter.dtype)
            guess = wired if form == "rotation" else wired.given(_form(form))
            guess = guess.given(narrow_tables(table.narrow, meter.dtype)) if table.narrow else guess
            searches.append(
                Search(
                    *(meter.spec, guess, table, *context, meter.port.takes_tables),
                    first_wrong=partial(_first_wrong, meter, table, {}),
                    confirmed=partial(_confirmed, meter),
                )
            )
    if not searches:
        return Recovered(candidates[0], None, _not_a_rotation(meter, candidates[0].behaviour.spec))
    recovered = _concluded(searches)
    return recovered._replace(guess=_with_axes(meter, recovered.guess))


def _form(name: str) -> Cause:
    return Cause(FORMS[name].finding, setting(form=name))


def _not_a_rotation(meter: Meter, spec: RopeSpec) -> str:
    matrices = measure_matrices(meter, spec, np.array([1]))[0][:, :, 0]
    (a, b), (c, d) = matrices
    skew = np.nan_to_num(np.abs(a - d) + np.abs(b + c), nan=np.inf)
    pair = int(skew.argmax())
    return (
        f"what it applies is not a rotation: at position 1, pair {pair} gives "
        f"y0 = {a[pair]:.6g}·x0 {b[pair]:+.6g}·x1 and y1 = {c[pair]:.6g}·x0 {d[pair]:+.6g}·x1"
    )


def _bracket(table: Table, behaviour: Behaviour) -> tuple[int, int] | None:
    """The lowest position from 0 up that misfits, after the highest below it that was tried."""
    at = table.positions.max(axis=1)
    wrong = at[table.misfits(behaviour).any(axis=1) & (at >= 0)]
    return (int(at[at < wrong.min()].max(initial=-1)), int(wrong.min())) if wrong.size else None


def _first_wrong(
    meter: Meter, table: Table, known: dict[tuple[int, int], int], behaviour: Behaviour
) -> int | None:
    if (bracket := _bracket(table, behaviour)) is None:
        return None
    good, bad = bracket
    while bad - good > 1 and bracket not in known and meter.reading == "given":
        positions = np.linspace(good + 1, bad, min(64, bad - good)).astype(np.int64)
        matrices, read = measure_matrices(meter, behaviour.spec, positions)
        finer = table_of(matrices, positions, read, behaviour.form, behaviour.spec, meter.dtype)
        low, bad = _bracket(finer, behaviour) or (bad - 1, bad)
        good = max(good, low)
    return known.setdefault(bracket, bad)


def _confirmed(meter: Meter, guess: Guess, spec: RopeSpec) -> bool:
    """The causes that ask for it are tried on `spec`, and must be needed there as well."""
    highest = (spec.seq_len or 0) - 1 if spec.depends_on_length else meter.highest
    other = Meter(meter.port, spec, meter.dtype, highest)
    with suppress(Unsupported, PortFailure, InputError):
        positions = np.array([1, 2, 61, 200])
        seen = other.ask(other.values(len(positions), 1), positions)
        behaviour = Guess.of(spec, guess.causes).behaviour.replace(iterated=True)
        table = table_from_case(behaviour, seen)
        return table.fits(behaviour.replace(magnitude=table.magnitude))
    return False


def _with_axes(meter: Meter, guess: Guess) -> Guess:
    """Move one axis at a time: a pair reads the one that turns it as far as all together do."""
    spec, count = guess.behaviour.spec, meter.spec.axis_count
    if spec.axes is None or meter.reading != "given" or meter.port.takes_tables:
        return guess
    moved = np.hstack((np.eye(count, dtype=np.int64), np.ones((count, 1), np.int64)))
    matrices = measure_matrices(meter, spec, np.hstack((moved * 61, moved * meter.highest)))[0]
    turns = np.nan_to_num(matrices[1, 0]).reshape(2, count + 1, -1)
    distance = np.abs(turns[:, :count] - turns[:, count:]).sum(axis=0)
    possible = distance <= distance.min(axis=0) + 1e-3 * distance.max(axis=0)
    pairs = np.arange(spec.pairs)
    for option in (guess, *guess.each(of_axes(spec))):
        if possible[np.array(option.behaviour.spec.axes), pairs].all():
            return option
    strays = ~possible[np.array(spec.axes), pairs]
    axes = np.where(strays, distance.argmin(axis=0), spec.axes)
    first = int(strays.argmax())
    message = (
        f"gives {spans('pair', np.flatnonzero(strays).tolist())} the wrong position axis: pair "
        f"{first} reads axis {axes[first]}, not {spec.axes[first]}"
    )
    fix = "`ropecheck spec` lists the axis of each pair."
    return guess.given(with_axes(tuple(axes.tolist()), "mrope-axes", message, fix))


def from_case(port: Port, seen: Observation, context: Context) -> Recovered:
    """With no probe, each usual wiring and reading is tried against the outputs as they are."""
    case, start = seen.case, Guess.of(seen.case.spec)
    tokens = sample(case)
    still = [
        not apart(case, result[tokens], given[tokens], tokens).any()
        for result, given in zip(seen.got, (case.q, case.k), strict=True)
    ]
    if still[0] != still[1]:
        start = start.given(unrotated("q" if still[0] else "k"))
    options = [
        *READING_CAUSES.values(),
        *of_axes(case.spec),
        *(_form(name) for name in FORMS if name != "rotation"),
    ]
    wired = wirings(start, None)
    for guess in (*wired, *start.each(options)):
        if guess.findings and not unpredicted(guess.behaviour, seen).size:
            return Recovered(guess, table_from_case(guess.behaviour, seen))
    searches: list[Search] = []
    for guess in wired:
        table = table_from_case(guess.behaviour, seen)
        guess = guess.given(narrow_tables(table.narrow, case.dtype)) if table.narrow else guess
        lengths = np.abs(table.values[table.known & np.isfinite(table.values)])
        if not searches or np.allclose(lengths, table.magnitude or 0, 8 * table.noise, 0):
            searches.append(
                Search(
                    *(case.spec, guess, table, *context, port.takes_tables),
                    first_wrong=partial(_first_seen_wrong, table),
                    confirmed=lambda *_: True,
                )
            )
    return _concluded(searches[: _MAX_WIRINGS + 1])


def _first_seen_wrong(table: Table, behaviour: Behaviour) -> int | None:
    bracket = _bracket(table, behaviour)
    return bracket and bracket[1]
