"""The matrix file, and merging the files of shards."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ropecheck.core.errors import InputError
from ropecheck.core.files import naming, require_file
from ropecheck.results.consistency import contradictions
from ropecheck.results.files import compact
from ropecheck.run.matrix.results import FORMAT_VERSION, Matrix

MAX_MATRIX_BYTES = 1 << 30


class _Header(msgspec.Struct):
    format_version: int
    command: str = "run"


def matrix_as_json(matrix: Matrix) -> str:
    """With a line for each cell, so that a committed baseline diffs by cell."""
    fields = msgspec.to_builtins(matrix)
    cells = ",\n".join(map(compact, fields.pop("cells")))
    return f'{compact(fields).removesuffix("}")},"cells":[\n{cells}\n]}}\n'


def read_matrix(path: str | Path) -> Matrix:
    """Raises `InputError` unless the file holds a whole matrix that agrees with itself."""
    with naming(path):
        require_file(Path(path), MAX_MATRIX_BYTES)
        text = Path(path).read_text(encoding="utf-8-sig")
        try:
            header = msgspec.json.decode(text, type=_Header)
            if header.command != "matrix":
                raise InputError(f"a file of `ropecheck {header.command}`, not of a matrix")
            if header.format_version != FORMAT_VERSION:
                raise InputError(
                    f"matrix format {header.format_version}; "
                    f"this ropecheck reads format {FORMAT_VERSION}"
                )
            matrix = msgspec.json.decode(text, type=Matrix)
        except msgspec.DecodeError as error:
            raise InputError(f"not a whole matrix file: {error}") from error
        _require_consistent(matrix)
        return matrix


def _require_consistent(matrix: Matrix) -> None:
    places, grid = Counter(cell.place for cell in matrix.cells), Counter(matrix.places())
    if not (places <= grid if matrix.shard else places == grid):
        raise InputError("its cells do not fit its models, types and ports")
    if matrix.passed != (matrix.exit_status == 0):
        raise InputError("passed does not follow from its cells")
    for cell in matrix.cells:
        problem = cell.run and next(contradictions(cell.run), None)
        if cell.status == "pass" and (cell.run is None or cell.run.counts["fail"]):
            problem = "it passes, and its run does not"
        if problem:
            raise InputError(f"the cell of {cell.model} and {cell.port} is damaged: {problem}")


def merge_matrices(labelled: Sequence[tuple[str, Matrix]]) -> Matrix:
    """The whole grid from all its shards, each with the name of its file. One whole is itself."""
    first_label, first = labelled[0]
    count = first.shard.count if first.shard else 1
    labels: dict[int, str] = {}
    for label, matrix in labelled:
        is_like = [*matrix.places()] == [*first.places()] and matrix.baseline == first.baseline
        if not is_like or (matrix.shard.count if matrix.shard else 1) != count:
            raise InputError(f"{label} is no shard of the same matrix as {first_label}")
        index = matrix.shard.index if matrix.shard else 1
        if index in labels:
            raise InputError(f"{labels[index]} and {label} are both shard {index}/{count}")
        labels[index] = label
    if len(labels) < count:
        absent = next(index for index in range(1, count + 1) if index not in labels)
        raise InputError(f"shard {absent}/{count} is missing")
    shards = [matrix for _, matrix in labelled]
    merged = first.settled(
        shard=None,
        started=min(matrix.started for matrix in shards),
        seconds=round(sum(matrix.seconds for matrix in shards), 3),
        cells=tuple(cell for matrix in shards for cell in matrix.cells),
    )
    with naming("the shards were dealt differently"):
        _require_consistent(merged)
    return merged
