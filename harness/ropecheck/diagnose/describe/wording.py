"""Lists of values, in words."""

from collections.abc import Iterable, Sequence

_MAX_RUNS = 4


def listed(items: Iterable[object], last_joint: str = "and") -> str:
    *most, last = map(str, items)
    return f"{', '.join(most)} {last_joint} {last}" if most else last


def spans(noun: str, indices: Sequence[int]) -> str:
    """Rising numbers in words, such as `pairs 3 and 11 to 31`."""
    if len(indices) == 1:
        return f"{noun} {indices[0]}"
    runs: list[list[int]] = []
    for index in indices:
        if runs and runs[-1][1] == index - 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    if len(runs) > _MAX_RUNS:
        return f"{len(indices):,} {noun}s from {indices[0]} to {indices[-1]}"
    return f"{noun}s {listed(low if low == high else f'{low} to {high}' for low, high in runs)}"
