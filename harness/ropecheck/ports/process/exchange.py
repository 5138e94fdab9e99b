"""The files that a command or a remote port exchanges. docs/reference/ports.md describes them."""

import re
from pathlib import Path

import msgspec

from ropecheck import __version__
from ropecheck.cases.case import digest
from ropecheck.cases.casefile import FORMAT_VERSION, METADATA_KEY
from ropecheck.cases.releases import RELEASE_PATTERN
from ropecheck.core.calls import PortFailure, Way
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.core.files import naming
from ropecheck.core.tensorfile import SUFFIX, read_tensors, write_tensors
from ropecheck.ports.protocol import Call, Output, require_like

_WITH_TABLES = "-tables"
_WITH_RELEASE = re.compile(f"(?P<id>.*)@(?P<release>{RELEASE_PATTERN})")


class _Header(msgspec.Struct):
    id: str


def exchange_id(call: Call) -> str:
    """The case's id, with a suffix if tables were given: such outputs test no frequency."""
    case_id = call.id or digest(call.spec.identity(), call.q, call.k, call.positions)
    return case_id + (_WITH_TABLES if call.tables else "")


def exchange_path(directory: Path, name: str) -> Path:
    """A case's file. It is always inside `directory`, even if the name is a path."""
    parts = [part if part != ".." else "up" for part in (name + SUFFIX).split("/")]
    return directory.joinpath(*parts)


def write_inputs(call: Call, path: Path) -> None:
    """The id ends in `@RELEASE`, since the id is all that an output must carry back."""
    tensors = {"q": call.q, "k": call.k, "positions": call.positions}
    tensors.update(zip(("cos", "sin"), call.tables or (), strict=False))
    header = {
        "format_version": FORMAT_VERSION,
        "release": __version__,
        "id": f"{exchange_id(call)}@{__version__}",
        "spec": call.spec.spelled_out(),
        "config": call.spec.to_config(),
    }
    write_tensors(path, tensors, METADATA_KEY, header)


def stated_id(metadata: dict[str, str]) -> str | None:
    """The id of the call that a file answers, without the release."""
    whole = _whole_id(metadata)
    match = _WITH_RELEASE.fullmatch(whole or "")
    return match["id"] if match else whole


def release_in_id(metadata: dict[str, str]) -> str | None:
    match = _WITH_RELEASE.fullmatch(_whole_id(metadata) or "")
    return match["release"] if match else None


def _whole_id(metadata: dict[str, str]) -> str | None:
    """The `id` key, or the id in the input's metadata if the port copied that."""
    if "id" not in metadata and METADATA_KEY in metadata:
        return msgspec.json.decode(metadata[METADATA_KEY], type=_Header).id
    return metadata.get("id")


def read_outputs(call: Call, path: Path, label: str, way: Way = "dense") -> Output:
    """`label` is what messages call the file."""
    try:
        with naming(label):
            tensors, metadata = read_tensors(path)
            stated = stated_id(metadata)
    except InputError as error:
        raise PortFailure("missing", f"gave no output: {error}") from error
    expected = exchange_id(call)
    if stated is None:
        raise PortFailure("stale", f"has no id in its metadata; expected {expected}", label)
    if stated == expected + _WITH_TABLES:
        raise PortFailure("stale", "was made from tables; check it with --tables", label)
    if stated + _WITH_TABLES == expected:
        raise PortFailure("stale", "was not made from tables; check it without --tables", label)
    if stated != expected:
        raise PortFailure("stale", f"is stale: its id is {stated}; expected {expected}", label)
    if "unsupported" in metadata:
        raise Unsupported(metadata["unsupported"])
    for name, given in (("out_q", call.q), ("out_k", call.k)):
        if name not in tensors:
            raise PortFailure("missing", f"has no tensor {name}", label)
        require_like(name, tensors[name], given)
    return Output(way, tensors["out_q"].copy(), tensors["out_k"].copy())
