"""The reference that a run uses: the installed one, a rebuilt one, or the user's own C."""

import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from ropecheck._native import ffi, lib
from ropecheck.cases.case import Case
from ropecheck.cases.observation import Observation, Tensors
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import InputError, Unsupported
from ropecheck.core.files import naming
from ropecheck.core.profile import ROUNDED, Profile
from ropecheck.judge.ulp import compare
from ropecheck.options.paths import is_reference_file
from ropecheck.options.settings import Settings
from ropecheck.ports.factory import open_runner
from ropecheck.ports.protocol import Call, Runner
from ropecheck.reference import Plan
from ropecheck.reference.building import build_library, compiler_version


class ReferenceFailure(Exception):
    """The reference gave no output, or not the stored one. That says nothing about the port."""


class Reference:
    """A built one runs in a worker, as loading fast-math code can change a process's rounding."""

    def __init__(self, settings: Settings) -> None:
        with ExitStack() as stack:
            self._open(settings, stack)
            self.close = stack.pop_all().close

    def _open(self, settings: Settings, stack: ExitStack) -> None:
        given = settings.reference
        self.profile = ROUNDED if is_reference_file(given) else Profile.parse(given)
        self.name = settings.reference_name
        self.compiler, self.flags = (
            ffi.string(text).decode() for text in (lib.rc_compiler(), lib.rc_flags())
        )
        self._runner: Runner | None = None
        self._turn = threading.Lock()
        is_source, toolchain = given.endswith(".c"), settings.toolchain
        if is_reference_file(given) and not is_source:
            if toolchain:
                raise InputError(f"{given} is already built: --cc and --cflags cannot apply to it")
            self.compiler = self.flags = "unknown"
        elif toolchain:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ropecheck-"))
            given = self._build(*toolchain, Path(given) if is_source else None, Path(folder))
        else:
            return
        self._runner = open_runner(Settings(port=given, timeout=settings.timeout))
        stack.callback(self._runner.close)
        with naming(f"reference {self.name}"):
            if self._runner.traits.tables:
                raise InputError("it takes tables, but a reference must compute its own")

    @property
    def is_installed(self) -> bool:
        return self._runner is None

    def _build(self, compiler: str, flags: str, source: Path | None, folder: Path) -> str:
        self.flags = flags
        with naming(f"reference {self.name}"):
            library = build_library(folder / "built.so", compiler, self.flags, self.profile, source)
            self.compiler = compiler_version(compiler)
        return str(library)

    def outputs(self, observation: Observation) -> Tensors | None:
        """None for the installed reference, whose outputs the judge computes for itself.

        Raises `ReferenceFailure`, or `Unsupported` if the user's reference declines.
        """
        if self._runner is None:
            return None
        case = observation.case
        call = Call(spec=case.spec, q=case.q, k=case.k, positions=case.positions)
        try:
            with self._turn:
                (output,) = self._runner.call(call)
        except Unsupported as declined:
            raise Unsupported(f"by the reference: {declined}") from declined
        except PortFailure as failure:
            raise ReferenceFailure(failure.told_of("the reference")) from failure
        return {"q": output.q, "k": output.k}


def verify_stored(case: Case) -> None:
    """Raise `ReferenceFailure` unless the reference still gives the outputs in a case's file."""
    if case.stored is None:
        return
    profile, stored = case.stored.profile, (case.stored.q, case.stored.k)
    now = Plan(case.spec, profile, case.dtype).rotate(case.q, case.k, case.positions)
    changed = sum(compare(*sides, 0).over for sides in zip(now, stored, strict=True))
    if changed:
        raise ReferenceFailure(
            f"the reference ({profile}) no longer gives this case's stored output, in "
            f"{changed:,} elements: the file is damaged, or this build of the reference differs"
        )
