"""Writing inputs for a port that runs on another machine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ropecheck.cases.case import Case, Source
from ropecheck.cases.releases import (
    AFTER_FIRST_RELEASE,
    FIRST_RELEASE,
    FIRST_WITH_PARTS,
    release_order,
)
from ropecheck.cases.selection import select_cases
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming
from ropecheck.core.float_mode import standard_mode
from ropecheck.core.profile import Profile
from ropecheck.core.tensorfile import read_tensors
from ropecheck.options.commands import EXPORT
from ropecheck.options.settings import Settings, settings_with_cases
from ropecheck.ports.call.given_tables import call_for
from ropecheck.ports.declare.traits import Traits
from ropecheck.ports.observe import parts_of
from ropecheck.ports.process.exchange import exchange_path, write_inputs
from ropecheck.ports.protocol import Runner

# The first build had none of these fields of a spec, so it exported no case that sets one.
_LATER_FIELDS = {"exponents", "op", "norm", "query_scale", "part"}


def export_cases(out: str | Path, *cases: object, **settings: Any) -> list[Path]:
    """`ropecheck export`; `settings` are the fields of `Settings`. Returns the files written."""
    return export_inputs(settings_with_cases(EXPORT, cases, **settings), out)


@standard_mode()
def export_inputs(settings: Settings, out: str | Path) -> list[Path]:
    """One input file for each call. They hold no expected output.

    A case is one call, unless it is longer than the model's context.
    """
    profile, sources = Profile.parse(settings.reference), select_cases(settings).sources
    traits = Traits(tables=settings.tables, max_position=settings.max_position)

    def calls() -> Iterator[tuple[Path, Case]]:
        for source in sources:
            case = replace(source.load(), name=source.name)
            parts = parts_of(case, traits)
            for name, tokens in parts.items():
                yield exchange_path(Path(out), name), case.take(tokens) if len(parts) > 1 else case

    paths = [path for path, _ in calls()]
    for path in paths:
        _require_replaceable(path)
    for path, case in calls():
        write_inputs(call_for(case, traits, profile), path)
    return paths


def newer_than_outputs(directory: Runner, sources: Sequence[Source], profile: Profile) -> set[str]:
    """The names of the cases that the export behind a directory of outputs may not have had.

    It is at least as new as any release that the files name, or that their answers show.
    """
    calls = [source for source in sources if source.sequence is None]
    release = directory.traits.exported_by or FIRST_RELEASE

    def newer() -> set[str]:
        known = release_order(release)
        return {each.name for each in calls if each.added and release_order(each.added) > known}

    for source in calls:
        if not newer():
            break
        release = max(release, *_releases_shown(directory, source, profile), key=release_order)
    return newer()


def _releases_shown(directory: Runner, source: Source, profile: Profile) -> Iterator[str]:
    """Releases that the export is no older than, to judge by the outputs for one case."""
    case, traits = replace(source.load(), name=source.name), directory.traits

    def is_answered(name: str, inputs: Case) -> bool:
        return directory.has_output(call_for(inputs, traits, profile, name=name))

    yield FIRST_RELEASE
    if is_answered(case.name, case):
        yield source.added or FIRST_RELEASE
        if case.spec.spelled_out().keys() & _LATER_FIELDS:
            yield AFTER_FIRST_RELEASE
    parts = parts_of(case, traits)
    if len(parts) > 1 and any(is_answered(name, case.take(at)) for name, at in parts.items()):
        yield from (FIRST_WITH_PARTS, source.added or FIRST_RELEASE)


def _require_replaceable(path: Path) -> None:
    """Only an earlier export may be replaced: a case file or a port's outputs would be lost."""
    if not path.exists():
        return
    with naming(f"{path} would be overwritten; choose another --out"):
        names = set(read_tensors(path)[0])
    if names - {"cos", "sin"} != {"q", "k", "positions"}:
        what = "this case file" if "expected_q" in names else "this file, which is no export,"
        raise InputError(f"{path}: {what} would be overwritten; choose another --out")
