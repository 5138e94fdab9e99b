"""Reading and writing case files. docs/reference/formats.md describes the format."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ropecheck import reference
from ropecheck.cases.case import Case, Marks, Source, Stored, declared_group
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.core.spec import RopeSpec
from ropecheck.core.tensorfile import read_tensors, write_tensors

FORMAT_VERSION = 1
METADATA_KEY = "ropecheck"
_TENSORS = ("q", "k", "positions", "expected_q", "expected_k")


class _Versioned(msgspec.Struct):
    format_version: int


class _Header(_Versioned):
    spec: RopeSpec
    profile: str
    id: str | None = None


def write_case(
    case: Case, path: str | Path, profile: Profile = ROUNDED, *, marks: Marks | None = None
) -> None:
    """Store `case` with the outputs that the reference gives under `profile`.

    An older case file at `path` is replaced. Any other file is not.
    """
    require_replaceable(Path(path))
    expected = reference.rotate(case.q, case.k, case.positions, case.spec, profile)
    for output in expected:
        # The bits of a NaN depend on the CPU, and the file must be the same on every machine.
        block = output[..., case.spec.rotary_offset :][..., : case.spec.rotary_dim]
        block[block != block] = float("nan")
    spec: dict[str, Any] = case.spec.identity()
    if case.spec.config is not None:
        spec["config"] = case.spec.config
    if case.spec.layer_index is not None:
        spec["layer_index"] = case.spec.layer_index
    header = {
        "format_version": FORMAT_VERSION,
        "id": case.id,
        "profile": str(profile),
        "spec": spec,
        **(marks.set_marks() if marks else {}),
    }
    tensors = dict(zip(_TENSORS, (case.q, case.k, case.positions, *expected), strict=True))
    write_tensors(Path(path), tensors, METADATA_KEY, header)


def require_replaceable(path: Path) -> None:
    """Refuse to write a case over a file that holds something else."""
    with naming(path):
        if not path.is_file() or not path.stat().st_size:
            return
        try:
            tensors, metadata = read_tensors(path)
        except InputError:
            tensors, metadata = {}, {}
        if METADATA_KEY not in metadata or not tensors.keys() >= set(_TENSORS):
            raise InputError("not a case file, so it is not replaced; remove it or write elsewhere")


def file_source(path: Path, name: str) -> Source:
    """The source for a case file. A damaged file raises its error only when the case is loaded."""
    unread = Source(name, partial(read_case, path, name), path, group=declared_group(name))
    try:
        with naming(path):
            tensors, metadata = read_tensors(path)
            marks = msgspec.json.decode(metadata[METADATA_KEY], type=Marks)
        q, k = tensors["q"], tensors["k"]
        return replace(unread, tokens=q.shape[0], elements=q.size + k.size, **marks.set_marks())
    except (InputError, LookupError):
        return unread


def read_case(path: str | Path, name: str | None = None) -> Case:
    """Map a case file into memory. Its name is the file's stem unless one is given."""
    path = Path(path)
    with naming(path):
        tensors, metadata = read_tensors(path)
        if METADATA_KEY not in metadata:
            raise InputError(f"not a case file: it has no {METADATA_KEY!r} metadata")
        if missing := [tensor for tensor in _TENSORS if tensor not in tensors]:
            raise InputError(f"not a case file: it lacks {', '.join(missing)}")
        version = msgspec.json.decode(metadata[METADATA_KEY], type=_Versioned).format_version
        if version != FORMAT_VERSION:
            raise InputError(
                f"case format {version}; this ropecheck reads format {FORMAT_VERSION}: upgrade it"
            )
        header = msgspec.json.decode(metadata[METADATA_KEY], type=_Header)
        q, k, positions, expected_q, expected_k = (tensors[tensor] for tensor in _TENSORS)
        stored = Stored(Profile.parse(header.profile), expected_q, expected_k)
        case = Case(name or path.stem, header.spec, q, k, positions, stored)
        for given, expected in ((q, expected_q), (k, expected_k)):
            if (given.shape, given.dtype) != (expected.shape, expected.dtype):
                raise InputError("the stored outputs differ from the inputs in shape or dtype")
        if header.id not in (None, case.id):
            raise InputError("damaged: its inputs or spec no longer hash to its id")
        return case
