"""How an option is declared, and which options a command takes.

An option is one field of a group, declared with `option`. Its flag, its pytest option, its key in
the settings file, its part of a rerun command and its row in the reference all come from that
field. Every pytest session imports the groups, so they need only the standard library.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePath
from typing import (
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Self,
    dataclass_transform,
    get_args,
    get_origin,
)

from ropecheck.core.errors import InputError


class Option(NamedTuple):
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
    def value_type(self) -> Any:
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
    return Option(default=default, help=help, **properties)


@dataclass_transform(kw_only_default=True, frozen_default=True)
class OptionGroup:
    """Options that `--help` lists under one `title`, as a frozen value that is validated when made.

    It acts as a dataclass does. Making a dozen real ones would take a twentieth of a whole run.
    """

    title: ClassVar[str] = ""
    # By name, with those of the groups that it inherits from.
    options: ClassVar[dict[str, Option]] = {}

    def __init_subclass__(cls) -> None:
        groups = (base for base in cls.__bases__ if issubclass(base, OptionGroup))
        cls.options = {name: each for base in groups for name, each in base.options.items()}
        for name, annotation in inspect.get_annotations(cls).items():
            declared = vars(cls)[name]
            flag = "--" + name.replace("_", "-") if declared.flag is None else declared.flag
            cls.options[name] = declared._replace(
                name=name, type=annotation, group=cls.title, flag=flag
            )
            setattr(cls, name, declared.default)

    def __init__(self, **values: Any) -> None:
        for name, value in values.items():
            if name not in self.options:
                raise TypeError(f"there is no option {name!r}")
            if value is not None and value != self.options[name].default:
                vars(self)[name] = self.options[name].validated(value)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen; use its `replace`")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.changed() == other.changed()

    def __hash__(self) -> int:
        return hash(tuple(self.changed().items()))

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in self.changed().items())
        return f"{type(self).__name__}({values})"

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """The group, from those of `values` that are its own."""
        return cls(**{name: values[name] for name in cls.options if name in values})

    def changed(self) -> dict[str, Any]:
        """The values that are not the default, in the order of the options."""
        values = ((each, getattr(self, name)) for name, each in self.options.items())
        return {each.name: value for each, value in values if value != each.default}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)


def some_of(group: type[OptionGroup], /, *names: str, **changes: Any) -> list[Option]:
    """For a command that takes only part of a group. `changes` may give one its own `help`."""
    return [group.options[name]._replace(**changes) for name in names]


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
            listed = part if isinstance(part, list) else part.options.values()
            self.options |= {each.name: each for each in listed if each.name not in without}
        for each, value in self.defaults.items():
            self.options[each] = self.options[each]._replace(default_text=str(value))


def between(name: str, lowest: float, highest: float) -> Callable[[float], None]:
    """A `check` for a number."""

    def check(value: float) -> None:
        if not lowest <= value <= highest:
            raise InputError(f"{name} must be from {lowest:,} to {highest:,}, got {value}")

    return check
