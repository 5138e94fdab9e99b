"""Which of a run's cases or segments are checked: `-k`, `--shard`, `--skip` and `--max-tokens`."""

import re
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from ropecheck.core.errors import InputError
from ropecheck.options.scope import parse_shard
from ropecheck.options.settings import Settings
from ropecheck.results import Shard


class Checkable(Protocol):
    """A case's source or a sweep's segment. `tokens` is the size of its largest call."""

    @property
    def name(self) -> str: ...
    @property
    def group(self) -> str: ...
    @property
    def tokens(self) -> int: ...
    @property
    def elements(self) -> int: ...
    @property
    def out_of_scope(self) -> str | None: ...
    @property
    def beyond_budget(self) -> bool: ...


Item = TypeVar("Item", bound=Checkable)


class LeftOut(NamedTuple):
    """A case that the settings leave out. It is reported as skipped, and is outside the scope."""

    name: str
    id: str
    elements: int
    reason: str
    beyond_budget: bool = False


class Narrowed(NamedTuple, Generic[Item]):
    kept: list[Item]
    left_out: list[LeftOut]
    shard: Shard | None
    notes: list[str]


def narrow(
    items: Sequence[Item],
    settings: Settings,
    id_of: Callable[[Item], str],
    left_out_id: Callable[[Item], str],
) -> Narrowed[Item]:
    """Filter by `-k`, keep this shard's groups, and list what the settings leave out."""

    def reported_id(item: Item) -> str:
        return left_out_id(item) if _why_left_out(item, settings) else id_of(item)

    selected = _selected(items, settings.select, reported_id)
    mine, shard = _this_shard(selected, settings.shard, reported_id)
    kept, left_out = [], []
    for item in mine:
        if why := _why_left_out(item, settings):
            left_out.append(
                LeftOut(item.name, left_out_id(item), item.elements, why, item.beyond_budget)
            )
        else:
            kept.append(item)
    notes = [
        f"--skip {text!r} is in no case's name, so it left nothing out"
        for text in settings.skip
        if not any(text in item.name for item in items)
    ]
    return Narrowed(kept, left_out, shard, notes)


def _why_left_out(item: Checkable, settings: Settings) -> str | None:
    for text in settings.skip:
        if text in item.name:
            return f"left out by --skip {text}"
    limit = settings.max_tokens
    if limit is not None and item.tokens > limit:
        return f"left out by --max-tokens {limit}: it has {item.tokens:,} tokens"
    return item.out_of_scope


def _selected(
    items: Sequence[Item], texts: Sequence[str], id_of: Callable[[Item], str]
) -> list[Item]:
    """The items that any of the texts matches. Each text must match one."""
    kept: set[int] = set()
    for text in texts:
        may_be_id = re.fullmatch(r"[0-9a-f]{8,16}", text)
        matches = {
            index
            for index, item in enumerate(items)
            if text in item.name or (may_be_id and id_of(item).startswith(text))
        }
        if not matches:
            raise InputError(f"-k {text!r} matches none of the {len(items)} cases")
        kept |= matches
    return [item for index, item in enumerate(items) if index in kept or not texts]


def _this_shard(
    items: list[Item], shard: str | None, id_of: Callable[[Item], str]
) -> tuple[list[Item], Shard | None]:
    """Groups are assigned to the shards round-robin."""
    if shard is None:
        return items, None
    index, count = parse_shard(shard)
    groups = dict.fromkeys(item.group for item in items)
    is_mine = {group: turn % count == index - 1 for turn, group in enumerate(groups)}
    elsewhere = tuple(id_of(item) for item in items if not is_mine[item.group])
    mine = [item for item in items if is_mine[item.group]]
    return mine, Shard(index=index, count=count, elsewhere=elsewhere)
