"""The engines that ropecheck can drive, as a port or in an audit, and the versions it supports."""

import re
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from ropecheck.core.errors import InputError

ADAPTERS = "rope_ports.adapters"


class Requirement(NamedTuple):
    """A Python package from release `oldest` on, and before release `below` if that is given."""

    package: str
    oldest: str
    below: str | None = None

    def __str__(self) -> str:
        return f"{self.package}>={self.oldest}" + (f",<{self.below}" if self.below else "")

    def admits(self, version: str) -> bool:
        release = _release(version)
        # A build from a checkout without tags calls itself 0.1.dev or 0.0.0.dev, whatever its age.
        if "dev" in version and release[:2] <= (0, 1):
            return True
        is_too_new = self.below is not None and release >= _release(self.below)
        return release >= _release(self.oldest) and not is_too_new


class EngineEntry(NamedTuple):
    """One engine.

    Attributes:
        module: its module among the adapters, and among the audit's engines if it is `audited`.
        extra: the extra of ropecheck that installs it, or None if it needs its own environment.
    """

    module: str
    extra: str | None
    requirements: tuple[Requirement, ...] = ()
    audited: bool = False


ENGINES = {
    "transformers": EngineEntry(
        "transformers",
        "transformers",
        (Requirement("transformers", "4.57", "6"), Requirement("torch", "2.6")),
        audited=True,
    ),
    "onnxruntime": EngineEntry(
        "onnxruntime", "onnxruntime", (Requirement("onnxruntime", "1.23"),), audited=True
    ),
    "ggml": EngineEntry("ggml", "llama-cpp"),
    "llama.cpp": EngineEntry("llama_cpp", "llama-cpp", audited=True),
    "mlx": EngineEntry(
        "mlx", "mlx", (Requirement("mlx-lm", "0.32"), Requirement("mlx", "0.32")), audited=True
    ),
    "vllm": EngineEntry("vllm", None, (Requirement("vllm", "0.35"),)),
    "sglang": EngineEntry("sglang", None, (Requirement("sglang", "1.0"),)),
}


def require_supported(engine: str) -> None:
    """Refuse an installed version that ropecheck does not support, before any of it is imported."""
    from importlib.metadata import PackageNotFoundError, version

    for requirement in ENGINES[engine].requirements:
        try:
            installed = version(requirement.package)
        except PackageNotFoundError:
            continue  # importing it will say so, unless it is a checkout on the path
        if not requirement.admits(installed):
            raise InputError(
                f"{requirement.package} {installed} is not supported; pip install '{requirement}'"
            )


def import_for_engine(package: str, engine: str) -> ModuleType:
    """Import the engine's module in `package`, or say how to install a supported version."""
    require_supported(engine)
    entry = ENGINES[engine]
    try:
        return import_module(f"{package}.{entry.module}")
    except ModuleNotFoundError as error:
        advice = (
            f"pip install 'ropecheck[{entry.extra}]'"
            if entry.extra
            else f"install {engine} in an environment of its own, and name that with --python"
        )
        raise InputError(f"{error}; {advice}") from error


def _release(version: str) -> tuple[int, ...]:
    """The leading numbers, such as (2, 6, 0) for 2.6.0+cpu."""
    leading = re.split(r"[^\d.]", version)[0]
    return tuple(int(number) for number in leading.split(".") if number)
