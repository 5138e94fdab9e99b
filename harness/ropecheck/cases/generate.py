"""Writing case files."""

import warnings
from pathlib import Path
from typing import Literal, NamedTuple

from ropecheck.cases.case import Case
from ropecheck.cases.casefile import read_case, require_replaceable, write_case
from ropecheck.cases.selection import fitted_source, model_sources
from ropecheck.cases.suite import read_suite
from ropecheck.core.errors import InputError
from ropecheck.core.profile import Profile
from ropecheck.core.spec import NormOrder, Operation
from ropecheck.core.tensorfile import SUFFIX
from ropecheck.models.model import Model
from ropecheck.options.commands import GENERATE
from ropecheck.options.settings import Settings, settings_for

_NAMED_FILES = 3


class Written(NamedTuple):
    """The files that were written. `replaced` lists those that held a different case before."""

    paths: list[Path]
    replaced: list[Path]

    @property
    def warning(self) -> str | None:
        if not self.replaced:
            return None
        names = ", ".join(path.name for path in self.replaced[:_NAMED_FILES])
        if len(self.replaced) > _NAMED_FILES:
            names += f" and {len(self.replaced) - _NAMED_FILES} more"
        return f"replaced what held other cases in {self.replaced[0].parent}: {names}"


def generate(
    source: str | Path | Model,
    out: str | Path,
    *,
    dtype: str = "float32",
    reference: str = "rounded",
    heads: Literal["model"] | None = None,
    op: Operation | None = None,
    norm: NormOrder | None = None,
    query_scale: bool = False,
    max_position: int | None = None,
    text_only: bool = False,
) -> list[Path]:
    """Write the cases of a TOML suite, or those of a model in `dtype`, and return their paths.

    Replacing another case gives a warning. Any other file is not replaced.
    """
    settings = settings_for(
        GENERATE,
        dtype=dtype,
        reference=reference,
        heads=heads,
        op=op,
        norm=norm,
        query_scale=query_scale,
        max_position=max_position,
        text_only=text_only,
    )
    written = write_cases(source, Path(out), settings)
    if written.warning:
        warnings.warn(written.warning, stacklevel=2)
    return written.paths


def write_cases(source: str | Path | Model, out: Path, settings: Settings) -> Written:
    profile = Profile.parse(settings.reference)
    if isinstance(source, Model):
        sources = model_sources(source, settings)
    else:
        fitted = (fitted_source(recipe.source(), settings) for recipe in read_suite(Path(source)))
        sources = [each for each in fitted if not each.out_of_scope]
        if not sources:
            raise InputError(f"--max-position {settings.max_position} leaves no case of {source}")
    paths = [out / (each.name + SUFFIX) for each in sources]
    for path in paths:
        require_replaceable(path)
    replaced = []
    for each, path in zip(sources, paths, strict=True):
        case = each.load()
        if path.is_file() and not _contains(path, case):
            replaced.append(path)
        write_case(case, path, profile, marks=each.marks)
    return Written(paths, replaced)


def _contains(path: Path, case: Case) -> bool:
    try:
        return read_case(path).id == case.id
    except InputError:
        return False
