"""From settings to the cases of one run: paths, a model, a filter and a shard."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from ropecheck.cases.case import Source, declared_group
from ropecheck.cases.casefile import file_source
from ropecheck.errors import InputError
from ropecheck.files import naming
from ropecheck.installed import BUNDLED_CASES
from ropecheck.results import Shard
from ropecheck.settings import Settings
from ropecheck.tensorfile import SUFFIX, tensor_files

if TYPE_CHECKING:
    from ropecheck.models.model import Model


class _Named(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def group(self) -> str: ...


Item = TypeVar("Item", bound=_Named)


class Selection(NamedTuple):
    """`sources` are this shard's. `names` are those of all cases, before the filter."""

    sources: list[Source]
    names: list[str]
    model: "Model | None"
    shard: Shard | None


def select_cases(settings: Settings) -> Selection:
    model = settings_model(settings)
    found = _from_paths([Path(path) for path in settings.cases])
    if model is not None:
        from ropecheck.cases.for_model import model_recipes

        found += [recipe.source() for recipe in model_recipes(model, settings.dtype or "float32")]
    elif not settings.cases:
        found = [replace(source, path=None) for source in _from_paths([BUNDLED_CASES])]
    mine, shard = narrowed(found, settings, lambda source: source.load().id)
    return Selection(mine, [source.name for source in found], model, shard)


def narrowed(
    items: Sequence[Item], settings: Settings, id_of: Callable[[Item], str]
) -> tuple[list[Item], Shard | None]:
    """The cases or segments that `-k` keeps and that fall to this shard, group by group in turn."""
    kept = list(items) if settings.select is None else _matching(items, settings.select, id_of)
    if settings.shard is None:
        return kept, None
    index, count = _parse_shard(settings.shard)
    groups = dict.fromkeys(item.group for item in kept)
    is_mine = {group: turn % count == index - 1 for turn, group in enumerate(groups)}
    elsewhere = tuple(id_of(item) for item in kept if not is_mine[item.group])
    shard = Shard(index=index, count=count, elsewhere=elsewhere)
    return [item for item in kept if is_mine[item.group]], shard


def settings_model(settings: Settings) -> "Model | None":
    if settings.model is None:
        given = {
            "--set": settings.overrides,
            "--pairing": settings.pairing,
            "--layer-type": settings.layer_type,
            "--dtype": settings.dtype,
        }
        for flag in filter(given.get, given):
            raise InputError(f"{flag} needs --model: a case file has its own spec and dtype")
        return None
    from ropecheck.models import load_model

    return load_model(
        settings.model,
        overrides=settings.overrides,
        pairing=settings.pairing,
        layer_type=settings.layer_type,
    )


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"shard {text!r}: expected I/N with I from 1 to N, such as 1/4")
    return int(match[1]), int(match[2])


def _matching(items: Sequence[Item], text: str, id_of: Callable[[Item], str]) -> list[Item]:
    may_be_id = re.fullmatch(r"[0-9a-f]{8,16}", text)
    kept = [
        item for item in items if text in item.name or (may_be_id and id_of(item).startswith(text))
    ]
    if not kept:
        raise InputError(f"-k {text!r} matches none of the {len(items)} cases")
    return kept


def _from_paths(paths: Sequence[Path]) -> list[Source]:
    """Each case once. Names that would clash are prefixed with the path that was given."""
    found: dict[tuple[Path, str], tuple[Path, Source]] = {}
    for given in paths:
        for source in _from_path(given):
            file = source.path or given
            in_suite = source.name if file.suffix.lower() == ".toml" else ""
            found.setdefault((file.resolve(), in_suite), (given, source))
    uses = Counter(source.name for _, source in found.values())
    return [
        source if uses[source.name] == 1 else _qualified(given, source)
        for given, source in found.values()
    ]


def _qualified(given: Path, source: Source) -> Source:
    is_case_file = source.path == given and given.suffix.lower() != ".toml"
    name = str((given.parent if is_case_file else given) / source.name)
    return replace(source, name=name, group=declared_group(name))


def _from_path(path: Path) -> list[Source]:
    with naming(path):
        path.stat()
    if path.is_dir():
        files = sorted(tensor_files(path), key=_natural_order)
        if not files:
            raise InputError(f"{path}: no {SUFFIX} case file in this directory")
        return [
            file_source(file, file.relative_to(path).with_suffix("").as_posix()) for file in files
        ]
    if path.suffix.lower() == ".toml":
        from ropecheck.cases.suite import read_suite

        return [recipe.source(path) for recipe in read_suite(path)]
    return [file_source(path, path.stem)]


def _natural_order(path: Path) -> list[int | str]:
    """Numbers by value, so that step 10 of a group comes after step 9."""
    parts = re.split(r"([0-9]+)", path.with_suffix("").as_posix())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
