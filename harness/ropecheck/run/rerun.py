"""The commands that repeat one case of a run, or the whole run."""

from collections.abc import Sequence

from ropecheck.cases.case import Source
from ropecheck.options.command_line import command_line
from ropecheck.options.commands import RUN
from ropecheck.options.model import ModelOptions
from ropecheck.options.settings import Settings


class Reruns:
    def __init__(self, settings: Settings, names: Sequence[str]) -> None:
        """`names` are those of all cases, which a command must tell one from."""
        self._settings = settings
        self._ambiguous = _parts_of_others(names)
        self._of_search = settings.replace(cases=(), select=(), skip=(), shard=None)
        self._of_model = self._of_search.replace(search=None, seed=None)
        self._of_files = self._of_model.replace(calls=None, **dict.fromkeys(ModelOptions.options))

    def of_case(self, source: Source, case_id: str) -> str:
        """A case of an ordered group is repeated with its group, since it depends on the order."""
        ambiguous = not source.ordered and source.name in self._ambiguous
        unsafe = source.group.startswith("-") or not source.group.isprintable()
        select = case_id if ambiguous or unsafe else source.group
        if source.path is None:
            is_search = source.sequence is not None and source.sequence.draw is not None
            return command_line(RUN, self._of_search if is_search else self._of_model, "-k", select)
        paths = self._settings.cases if source.ordered else source.path
        is_alone = source.path.suffix.lower() != ".toml" and not source.ordered
        settings = self._of_files.replace(cases=paths)
        return command_line(RUN, settings, *([] if is_alone else ["-k", select]))

    def of_calls(self, calls: str, select: Sequence[str]) -> str:
        """For the calls that a failing sequence was shrunk to."""
        return command_line(RUN, self._of_model.replace(calls=calls, select=tuple(select)))

    def of_whole_run(self) -> str:
        """For a failure that needs the calls before it."""
        return command_line(RUN, self._settings)


def _parts_of_others(names: Sequence[str]) -> set[str]:
    """The names that will not do for -k, which matches any part of a name."""
    known = set(names)
    lengths = {len(name) for name in known}
    return {
        part
        for name in known
        for length in lengths
        if length < len(name)
        for start in range(len(name) - length + 1)
        if (part := name[start : start + length]) in known
    }
