"""`Settings`: the options that say what to check and how, as one value."""

import os
from typing import Any

from ropecheck.core.errors import InputError
from ropecheck.options.audit import EngineOptions
from ropecheck.options.check import CheckOptions, CompilerOptions, StorageOptions
from ropecheck.options.model import ModelOptions
from ropecheck.options.paths import is_reference_file
from ropecheck.options.port import OperationOptions, PortOptions, ProcessOptions
from ropecheck.options.scope import CaseOptions, ParallelOptions, ScopeOptions
from ropecheck.options.table import CommandOptions, option


class Settings(
    CaseOptions,
    ModelOptions,
    PortOptions,
    OperationOptions,
    ProcessOptions,
    EngineOptions,
    ScopeOptions,
    CheckOptions,
    StorageOptions,
    CompilerOptions,
    ParallelOptions,
):
    """Each field is declared, with its meaning, in one of the groups that this inherits."""

    source: str | None = option(
        None, "The settings file that was read.", flag="", in_file=False, affects_result=False
    )

    @property
    def in_this_process(self) -> bool:
        return self.in_process or not isinstance(self.port, str)

    @property
    def case_dtype(self) -> str | None:
        """That of a model's cases. Case files have their own."""
        return self.dtype or (self.model and "float32")

    @property
    def toolchain(self) -> tuple[str, str] | None:
        """The compiler and flags that the reference is built with, if the run builds it."""
        if self.cc is None and self.cflags is None and not self.reference.endswith(".c"):
            return None
        flags = "-O2 -ffp-contract=off" if self.cflags is None else self.cflags
        return self.cc or os.environ.get("CC") or "cc", flags

    @property
    def reference_name(self) -> str:
        """What a run with these settings calls its reference."""
        from ropecheck.core.profile import Profile

        given, toolchain = self.reference, self.toolchain
        name = given if is_reference_file(given) else str(Profile.parse(given))
        return f"{name} built by {' '.join(toolchain)}".rstrip() if toolchain else name


def settings_for(command: CommandOptions, **values: Any) -> Settings:
    """The settings of a Python function that stands for `command`, from its keyword arguments."""
    return reject_unused_options(command, Settings(**command.defaults | values))


def settings_with_cases(
    command: CommandOptions, paths: tuple[object, ...], **values: Any
) -> Settings:
    """For a function that takes cases as positional arguments, and also as `cases=`."""
    settings = settings_for(command, **values)
    return settings.replace(cases=(*map(str, paths), *settings.cases))


def reject_unused_options(command: CommandOptions, settings: Settings) -> Settings:
    """An option that changed nothing would let the user believe that it had been tested."""
    if unused := [name for name in settings.changed() if name not in (*command.options, "source")]:
        raise InputError(f"{command.name} has no use for {', '.join(unused)}; leave it out")
    return settings
