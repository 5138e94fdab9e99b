"""Writing inputs for a port that runs on another machine."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ropecheck.cases.case import Case, Source
from ropecheck.cases.releases import FIRST_RELEASE, release_order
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


def exported_by(directory: Runner, added: Iterable[Source], profile: Profile) -> str:
    """The release that exported the inputs of a directory of outputs.

    Its files need not say, but it is at least the newest that added a case which they answer.
    """
    traits = directory.traits
    answered = (
        source.added
        for source in added
        if directory.has_output(call_for(source.load(), traits, profile, name=source.name))
    )
    releases = filter(None, (FIRST_RELEASE, traits.exported_by, *answered))
    return max(releases, key=release_order)


def _require_replaceable(path: Path) -> None:
    """Only an earlier export may be replaced: a case file or a port's outputs would be lost."""
    if not path.exists():
        return
    with naming(f"{path} would be overwritten; choose another --out"):
        names = set(read_tensors(path)[0])
    if names - {"cos", "sin"} != {"q", "k", "positions"}:
        what = "this case file" if "expected_q" in names else "this file, which is no export,"
        raise InputError(f"{path}: {what} would be overwritten; choose another --out")
