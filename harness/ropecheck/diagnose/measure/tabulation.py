"""Making a `Table`: from a port's results for basis vectors, or from any observed values."""

from collections.abc import Sequence

import numpy as np

from ropecheck import oracle
from ropecheck.cases.observation import Observation
from ropecheck.cases.positions import first_axis
from ropecheck.core.arrays import FORMATS, Array, Floats, Positions
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.experiments.prober import Prober
from ropecheck.diagnose.hypothesis.behaviour import NARROW, Behaviour, fusion_error, rounded
from ropecheck.diagnose.hypothesis.pair_formulas import FORMULAS, entries
from ropecheck.diagnose.hypothesis.position_readings import READINGS
from ropecheck.diagnose.hypothesis.prediction import agrees, gains, sample, storage_error
from ropecheck.diagnose.measure.table import Table
from ropecheck.oracle.drift import EPS

_MAX_WANTED = 24
# Where the input has noise, this share of its pairs is left out: the shortest, which it moves most.
_SHORTEST_PAIRS = 0.05
# With fewer distinct values than these, a table can be in a narrow type by chance.
_FEW_VALUES = 8


def probe_positions(highest: int, wanted: Array) -> Positions:
    """Positions to probe: around each power of two, between them, and some of `wanted`."""
    powers = 2 ** np.arange(1, max(highest, 2).bit_length())
    rungs = {0, highest, *(powers - 1), *powers, *(powers + 1), *(powers * 0.7071).astype(int) | 1}
    chosen = {int(rung) for rung in rungs if rung <= highest}
    chosen.update(np.minimum(wanted.ravel()[:_MAX_WANTED], highest).tolist())
    return np.array(sorted(chosen, key=abs))


def measure_matrices(prober: Prober, spec: RopeSpec, positions: Array) -> tuple[Floats, Positions]:
    """Each pair's 2×2 matrix, `[output, input, rows, pairs]`, and the positions as read."""
    columns = []
    for channels in spec.channels():
        x = np.zeros((positions.shape[-1], spec.head_dim))
        x[:, channels] = 1
        y, read = prober.rows(x, positions)
        columns.append([y[:, part] for part in spec.channels(output=True)])
    return np.array(columns).swapaxes(0, 1), read


def _entries_of(matrices: Floats, form: str, spec: RopeSpec) -> Array:
    rows = (matrices[0, 0] - 1j * matrices[0, 1], matrices[1, 1] + 1j * matrices[1, 0])
    if form != "crossed":
        return np.asarray(rows[FORMULAS[form].row])
    values: Array = np.empty_like(rows[0])
    for row, entry in zip(rows, entries(form, spec), strict=True):
        values[:, entry] = row
    return values


def possible_forms(prober: Prober, matrices: Floats, spec: RopeSpec) -> list[str]:
    """The pair formulas that could give these matrices; only the right one, if it could."""
    # Each row has its own size, so that one huge entry does not excuse all the others.
    sizes = np.nan_to_num(np.abs(matrices), posinf=0)
    size = np.minimum(np.sqrt(2) * sizes.max(axis=(0, 1, 3), initial=1), sizes.max(initial=1))
    noise = FORMATS[prober.dtype].roundoff + 2 * EPS + fusion_error(prober.spec, prober.dtype)
    tolerance = (8 * size**2 * noise)[:, None]
    possible = []
    for name, form in FORMULAS.items():
        values = _entries_of(matrices, name, spec)
        first, second = (values[:, entry] for entry in entries(name, spec))
        due = [form.combine(x0, x1, first, second) for x0, x1 in np.eye(2)]
        if agrees(matrices, np.array(due).swapaxes(0, 1), tolerance).all():
            possible.append(name)
    if "rotation" in possible:
        return ["rotation"]
    # Entries that are not finite would agree with any form.
    return possible if np.isfinite(matrices).all() else []


def table_from_basis(
    prober: Prober, matrices: Floats, given: Positions, read: Positions, form: str, spec: RopeSpec
) -> Table:
    values = _entries_of(matrices, form, spec)
    positions = np.broadcast_to(first_axis(read)[:, None], values.shape)
    known = np.ones(values.shape, bool)
    dtype, blur = prober.dtype, fusion_error(prober.spec, prober.dtype)
    return Table(
        given, positions, values, known, dtype, True, blur, _narrow_type(values, dtype, blur)
    )


def measure_table(prober: Prober, behaviour: Behaviour, positions: Positions) -> Table:
    """Probe the port at these positions, assuming the pairing and formula of `behaviour`."""
    matrices, read = measure_matrices(prober, behaviour.spec, positions)
    return table_from_basis(prober, matrices, positions, read, behaviour.form, behaviour.spec)


def _narrow_type(values: Array, dtype: str, blur: float = 0) -> str | None:
    """The narrow type that holds every value, if any. Each may be off by `blur`."""
    parts = np.concatenate((values.real, values.imag), axis=None)
    parts = parts[np.isfinite(parts) & (np.abs(parts) >= 1e5 * blur)]
    if len(np.unique(rounded(np.abs(parts), "float16"))) < _FEW_VALUES:
        return None
    largest = np.abs(parts).max()
    for name, form in NARROW.items():
        # The magnitude may be applied after the table is read.
        for scaled in (parts, parts / largest):
            held = np.abs(rounded(scaled, name) - scaled) <= 4 * EPS * np.abs(scaled) + blur
            # Multiples of one coarse step fit a floating-point type too, but are not one.
            steps = scaled * 2.0**form.precision
            is_fixed_point = (np.abs(steps - np.rint(steps)) < 0.01).all()
            if form.precision < FORMATS[dtype].precision and held.all() and not is_fixed_point:
                return name
    return None


def table_from_outputs(behaviour: Behaviour, observations: Sequence[Observation]) -> Table:
    """Derive one table from observations of one spec and type, as outputs over inputs."""
    rows = zip(*(_shown_entries(behaviour, seen) for seen in observations), strict=True)
    given, positions, values, sizes = map(np.concatenate, rows)
    dtype, known = observations[0].dtype, sizes > 0
    blur = fusion_error(behaviour.model, dtype) + max(seen.input_error for seen in observations)
    noise = max(seen.input_noise + _storage_noise(behaviour, seen) for seen in observations)
    if noise and known.any():
        least = np.quantile(sizes[known], _SHORTEST_PAIRS)
        known, blur = sizes >= least, blur + noise / least
    narrow = _narrow_type(values[known], dtype, 8 * FORMATS[dtype].roundoff + blur)
    return Table(given, positions, values, known, dtype, False, blur, narrow)


def _measured_tensor(behaviour: Behaviour, seen: Observation) -> str:
    """The tensor to measure: q if it rotates, since k may be quantised."""
    return max(name for name in seen.before if name not in (behaviour.still, behaviour.ignored))


def _storage_noise(behaviour: Behaviour, seen: Observation) -> float:
    """What quantisation adds to a pair of the tensor that is measured."""
    if not seen.is_quantised(_measured_tensor(behaviour, seen)):
        return 0.0
    errors = storage_error(seen, sample(seen))
    return 2 * float(errors[np.isfinite(errors)].max(initial=0))


def _shown_entries(behaviour: Behaviour, seen: Observation) -> tuple[Array, Array, Array, Array]:
    """The first three fields of a `Table`, and the length of the input that shows each entry."""
    spec, tokens, form = behaviour.spec, sample(seen), FORMATS[seen.dtype]
    name = _measured_tensor(behaviour, seen)
    given, result = (side[name][tokens].astype(np.float64) for side in (seen.before, seen.after))
    before, after = gains(behaviour, name, given, seen.positions[..., tokens])
    x = _as_complex(given * before, spec.channels())
    y = _as_complex(result / after, spec.channels(output=True))
    # Clear of the subnormals and of overflow, by 8 bits.
    usable = (np.abs(x) > 256 * form.smallest_normal) & (np.abs(x) < form.largest / 256)
    lengths = np.where(usable, np.abs(x), 0)
    head = lengths.argmax(axis=1)[:, None]
    values, sizes = (np.take_along_axis(array, head, 1)[:, 0] for array in (y / x, lengths))
    read = READINGS[behaviour.reading](seen.positions)[..., tokens]
    positions = np.broadcast_to(oracle.pair_positions(spec, read), values.shape)
    return first_axis(seen.positions)[tokens], positions, values, sizes


def _as_complex(x: Floats, channels: tuple[slice, slice]) -> Array:
    return np.asarray(x[..., channels[0]] + 1j * x[..., channels[1]])
