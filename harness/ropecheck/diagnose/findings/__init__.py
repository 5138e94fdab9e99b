"""Every kind of finding: its id, meaning, usual causes, fix and properties.

Each module here is one family. It has a `TITLE`, and a `FindingKind` constant for each id. Modules
are discovered, so a new kind or a new family needs no entry in any list. They hold only text, and
must stay cheap to import.
"""

import difflib
import importlib
import pkgutil
from collections.abc import Mapping
from functools import cache

from ropecheck.core.errors import InputError
from ropecheck.diagnose.findings._kind import FindingKind, Setting
from ropecheck.results.case import Finding

__all__ = ["FindingKind", "Setting", "families", "kind_of", "kinds", "lookup"]


@cache
def families() -> Mapping[str, tuple[FindingKind, ...]]:
    """The kinds of each family, by its title."""
    names = (module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_")
    modules = (importlib.import_module(f"{__name__}.{name}") for name in names)
    return {
        module.TITLE: tuple(each for each in vars(module).values() if isinstance(each, FindingKind))
        for module in modules
    }


@cache
def kinds() -> Mapping[str, FindingKind]:
    """All kinds, by id."""
    return {kind.id: kind for family in families().values() for kind in family}


def kind_of(finding: Finding) -> FindingKind:
    """A file from a newer release may hold an unknown id, which gets the default properties."""
    return kinds().get(finding.id) or FindingKind(
        id=finding.id, stage=finding.stage, meaning=finding.message, causes="", fix=""
    )


def lookup(typed: str) -> FindingKind:
    """The kind with the id that a user typed, or pasted with its brackets."""
    wanted = typed.strip().strip("[]`").lower().replace("_", "-")
    if wanted in kinds():
        return kinds()[wanted]
    similar = [name for name in kinds() if wanted and wanted in name]
    similar = similar or difflib.get_close_matches(wanted, kinds())
    hint = f"Did you mean {', '.join(similar)}? " if similar else ""
    raise InputError(f"no finding has the id {typed!r}. {hint}`ropecheck explain` lists them all")
