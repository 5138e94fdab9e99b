"""How an option is declared, and which options a command takes.

An option is one field of a group, declared with `option`. Its flag, its pytest option, its key in
the settings file, its part of a rerun command and its row in the reference all come from that
field. Every pytest session imports the groups, so they need only the standard library.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path, PurePath
from typing import Any, ClassVar, Literal, Self, get_args, get_origin

from ropecheck.core.errors import InputError

_METADATA_KEY = "option"
_OPTIONS_IN: dict[type, dict[str, "Option"]] = {}


@dataclass(frozen=True)
class Option:
    """One option. The first five fields come from its field and its group.

    Attributes:
        flag: how it is written on the command line; empty if it has no flag.
        metavar: what `--help` calls its value.
        default_text: what `--help` calls the default, where the value itself does not say it.
        negatable: the switch also has a `--no-` form.
        only_once: giving the flag two values is an error, since a user may expect both to be used.
        may_be_empty: empty text is a meaningful value.
        in_file: the settings file may set it.
        describes: a settings file's value describes the file's own port or model, and does not
            carry over to another one.
        affects_result: it decides what is checked or how it is judged, so a rerun command repeats
            it. It is "locally" if the shards of one run may still differ in it.
        locate: rewrites a path in the value that starts at a given folder, so that it starts at
            the working directory.
        check: raises `InputError` for a bad value.
    """

    name: str = ""
    type: Any = str
    default: Any = None
    help: str = ""
    group: str = ""
    flag: str | None = None
    short_flag: str | None = None
    metavar: str | None = None
    default_text: str | None = None
    negatable: bool = False
    only_once: bool = False
    may_be_empty: bool = False
    in_file: bool = True
    describes: Literal["port", "model"] | None = None
    affects_result: bool | Literal["locally"] = True
    locate: Callable[[Path, str], str] | None = None
    check: Callable[[Any], object] | None = None

    @property
    def key(self) -> str:
        """Its name in the settings file, and after `--ropecheck-` in pytest."""
        flag = self.flag or ""
        return flag.removeprefix("--") if flag.startswith("--") else self.name.replace("_", "-")

    @property
    def is_repeatable(self) -> bool:
        return get_origin(self.type) is tuple

    @property
    def _value_types(self) -> tuple[Any, ...]:
        is_single = get_origin(self.type) in (None, Literal)
        return (self.type,) if is_single else get_args(self.type)

    @property
    def choices(self) -> tuple[str, ...]:
        literals = (each for each in self._value_types if get_origin(each) is Literal)
        return tuple(choice for literal in literals for choice in get_args(literal))

    @property
    def value_type(self) -> type:
        """That of one value, as the command line or a settings file gives it."""
        first = self._value_types[0]
        return first if first in (bool, int, float) else str

    def described(self) -> str:
        """Its help, with its default."""
        default = self.default_text
        if default is None and self.default not in (None, False, ()):
            default = "on" if self.default is True else f"{self.default}".removesuffix(".0")
        repeats = " May be repeated." if self.is_repeatable and self.flag else ""
        return f"{self.help}{repeats}" + (f"  [default: {default}]" if default else "")

    def validated(self, given: Any) -> Any:
        """`given` in the field's type. Python callers also pass paths, lists and lone values."""
        if not self.is_repeatable:
            return self._validated_value(given)
        is_lone = isinstance(given, str) or not isinstance(given, Iterable)
        return tuple(map(self._validated_value, [given] if is_lone else given))

    def _validated_value(self, value: Any) -> Any:
        if isinstance(value, PurePath):
            value = str(value)
        if value == "" and not self.may_be_empty:
            raise InputError(f"{self.key} has an empty value")
        if self.choices and value not in self.choices:
            raise InputError(f"{self.key} must be one of {', '.join(self.choices)}, got {value!r}")
        if self.check is not None:
            self.check(value)
        return value

    def located(self, value: Any, folder: Path) -> Any:
        """`value`, whose paths start at `folder`, as seen from the working directory."""
        if self.locate is None or not value:
            return value
        if self.is_repeatable:
            return tuple(self.locate(folder, each) for each in value)
        return self.locate(folder, value)

    def words(self, value: Any) -> list[str]:
        """The command line's words for this value."""
        if self.value_type is bool:
            return [f"--{self.key}" if value else f"--no-{self.key}"]
        words = []
        for text in map(str, value if self.is_repeatable else [value]):
            if not self.flag:
                words.append(f"./{text}" if text.startswith("-") else text)
            elif text.startswith("-") and self.flag.startswith("--"):
                words.append(f"{self.flag}={text}")
            else:
                words += [self.flag, text]
        return words


def option(default: Any, help: str, **properties: Any) -> Any:
    """Declare a field of a group. `properties` are attributes of `Option`."""
    return field(default=default, metadata={_METADATA_KEY: Option(help=help, **properties)})


@dataclass(frozen=True, kw_only=True)
class OptionGroup:
    """Options that `--help` lists under one `title`. Its values are validated when it is made."""

    title: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for name, each in options_in(type(self)).items():
            value = getattr(self, name)
            if value is not each.default:
                valid = each.default if value is None else each.validated(value)
                object.__setattr__(self, name, valid)

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """The group, from those of `values` that are its own."""
        return cls(**cls.own_values(values))

    @classmethod
    def own_values(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: values[name] for name in options_in(cls) if name in values}

    def changed(self) -> dict[str, Any]:
        """The values that are not the default."""
        values = ((each, getattr(self, each.name)) for each in options_in(type(self)).values())
        return {each.name: value for each, value in values if value != each.default}

    def replace(self, **changes: Any) -> Self:
        return replace(self, **changes)


def options_in(group: type[OptionGroup]) -> dict[str, Option]:
    """The options of a group, and of the groups that it inherits from, by name."""
    if group not in _OPTIONS_IN:
        _OPTIONS_IN[group] = _read_options(group)
    return _OPTIONS_IN[group]


def _read_options(group: type[OptionGroup]) -> dict[str, Option]:
    inherited = (base for base in group.__bases__ if issubclass(base, OptionGroup))
    found = {name: each for base in inherited for name, each in options_in(base).items()}
    for each in fields(group):
        if each.name not in found and (declared := each.metadata.get(_METADATA_KEY)):
            flag = "--" + each.name.replace("_", "-") if declared.flag is None else declared.flag
            found[each.name] = replace(
                declared,
                name=each.name,
                type=each.type,
                default=each.default,
                group=group.title,
                flag=flag,
            )
    return found


def some_of(group: type[OptionGroup], /, *names: str, **changes: Any) -> list[Option]:
    """For a command that takes only part of a group. `changes` may give one its own `help`."""
    return [replace(options_in(group)[name], **changes) for name in names]


class CommandOptions:
    """The options that one command takes, on the command line and from Python.

    Args:
        parts: whole groups, and lists from `some_of`. A later option replaces one of its name.
        without: the names of options that it does not take, though it takes their group.
        defaults: those that differ from the groups' own.
        of_a_port: the command checks a port, or makes cases for one. Otherwise it passes over what
            a settings file says about the file's port.
    """

    def __init__(
        self,
        name: str,
        *parts: type[OptionGroup] | list[Option],
        without: Iterable[str] = (),
        defaults: Mapping[str, Any] | None = None,
        of_a_port: bool = True,
    ) -> None:
        self.name, self.defaults, self.of_a_port = name, dict(defaults or {}), of_a_port
        self.options: dict[str, Option] = {}
        for part in parts:
            listed = part if isinstance(part, list) else options_in(part).values()
            self.options |= {each.name: each for each in listed if each.name not in without}
        for each, value in self.defaults.items():
            self.options[each] = replace(self.options[each], default_text=str(value))


def between(name: str, lowest: float, highest: float) -> Callable[[float], None]:
    """A `check` for a number."""

    def check(value: float) -> None:
        if not lowest <= value <= highest:
            raise InputError(f"{name} must be from {lowest:,} to {highest:,}, got {value}")

    return check
