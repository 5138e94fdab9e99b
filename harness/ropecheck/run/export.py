"""Writing inputs for a port that runs on another machine."""

from pathlib import Path

from ropecheck.cases.selection import select_cases
from ropecheck.errors import InputError
from ropecheck.profile import Profile
from ropecheck.reference import Plan
from ropecheck.runners.exchange import exchange_path, write_inputs
from ropecheck.runners.protocol import Call
from ropecheck.settings import Settings


def export_inputs(settings: Settings, out: str | Path) -> list[Path]:
    """One input file for each of the settings' cases. They hold no expected output."""
    profile, sources = Profile.parse(settings.reference), select_cases(settings).sources
    paths = [exchange_path(Path(out), source.name) for source in sources]
    cases = {source.path.resolve() for source in sources if source.path}
    for path in paths:
        if path.resolve() in cases:
            raise InputError(f"{path}: this case file would be overwritten; choose another --out")
    for source, path in zip(sources, paths, strict=True):
        case = source.load()
        tables = Plan(case.spec, profile).tables(case.positions) if settings.tables else None
        call = Call(spec=case.spec, q=case.q, k=case.k, positions=case.positions, tables=tables)
        write_inputs(call, path)
    return paths
