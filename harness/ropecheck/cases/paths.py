"""The cases at the paths that a user gives: case files, suites and directories."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ropecheck.cases.case import Source, declared_group
from ropecheck.cases.casefile import file_source
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming, read_toml
from ropecheck.core.tensorfile import SUFFIX, visible_files

_SUITE_SUFFIX = ".toml"


class FoundCases(NamedTuple):
    """`notes` name the files in a directory that may hold cases, but were not read."""

    sources: list[Source]
    notes: list[str]


def find_cases(paths: Sequence[Path]) -> FoundCases:
    """Each case once. Names that would clash are prefixed with the path that was given."""
    found: dict[tuple[Path, str], tuple[Path, Source]] = {}
    others: list[Path] = []
    for given in paths:
        with naming(given):
            given.stat()
        if given.is_dir():
            sources, rest = _in_directory(given)
            others += rest
        else:
            sources = _in_file(given)
        for source in sources:
            file = source.path or given
            in_suite = source.name if _is_toml(file) else ""
            found.setdefault((file.resolve(), in_suite), (given, source))
    uses = Counter(source.name for _, source in found.values())
    named = [
        source if uses[source.name] == 1 else _qualified(given, source)
        for given, source in found.values()
    ]
    read = {file for file, _ in found}
    notes = [_note(file) for file in dict.fromkeys(others) if file.resolve() not in read]
    return FoundCases(named, notes)


def _is_toml(path: Path) -> bool:
    return path.suffix.lower() == _SUITE_SUFFIX


def _qualified(given: Path, source: Source) -> Source:
    is_case_file = source.path == given and not _is_toml(given)
    name = str((given.parent if is_case_file else given) / source.name)
    return replace(source, name=name, group=declared_group(name))


def _in_file(path: Path) -> list[Source]:
    if _is_toml(path):
        from ropecheck.cases.suite import read_suite

        return [recipe.source(path) for recipe in read_suite(path)]
    return [file_source(path, path.stem)]


def _in_directory(directory: Path) -> tuple[list[Source], list[Path]]:
    """A directory's case files, and the suites and broken links in it, which are not read."""
    case_files, others = [], []
    for file in visible_files(directory):
        suffix = file.suffix.lower()
        if not file.exists():
            # A link with no suffix most likely led to a directory of cases.
            if suffix in ("", SUFFIX, _SUITE_SUFFIX):
                raise InputError(_broken_link(file))
            others.append(file)
        elif suffix == SUFFIX:
            case_files.append(file)
        elif _is_toml(file) and _may_be_suite(file):
            others.append(file)
    if not case_files:
        problem = f"{directory}: no {SUFFIX} case file in this directory"
        raise InputError(". ".join([problem, *map(_note, others[:1])]))
    sources = [
        file_source(file, file.relative_to(directory).with_suffix("").as_posix())
        for file in sorted(case_files, key=_natural_order)
    ]
    return sources, others


def _may_be_suite(path: Path) -> bool:
    try:
        return "case" in read_toml(path)
    except InputError:
        return True


def _broken_link(path: Path) -> str:
    return f"{path}: a link to {path.readlink()}, which does not exist"


def _note(path: Path) -> str:
    if not path.exists():
        return f"{_broken_link(path)}, so nothing there was checked"
    return f"{path} was not run: a directory stands for its case files, so name a suite to run it"


def _natural_order(path: Path) -> list[int | str]:
    """A sort key that compares numbers by value, so that `x@10` comes after `x@9`."""
    parts = re.split(r"([0-9]+)", path.with_suffix("").as_posix())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
