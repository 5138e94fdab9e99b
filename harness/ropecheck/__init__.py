"""Differential testing of rotary position embeddings. docs/api.md describes these names.

They are imported when first used, so that a worker or a port loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ropecheck.cases.case import Case as Case
    from ropecheck.cases.casefile import read_case as read_case
    from ropecheck.cases.casefile import write_case as write_case
    from ropecheck.cases.generate import generate as generate
    from ropecheck.diagnose.report import Diagnosis as Diagnosis
    from ropecheck.errors import InputError as InputError
    from ropecheck.errors import Unsupported as Unsupported
    from ropecheck.judge.ulp import compare as compare
    from ropecheck.judge.ulp import ulp_distance as ulp_distance
    from ropecheck.models import load_model as load_model
    from ropecheck.results import CaseResult as CaseResult
    from ropecheck.results import Run as Run
    from ropecheck.run.checking import check as check
    from ropecheck.run.checking import run_checks as run_checks
    from ropecheck.run.diagnosing import diagnose_port as diagnose_port
    from ropecheck.run.sweeping import sweep_model as sweep_model
    from ropecheck.runners.traits import port as port
    from ropecheck.settings import KnownFailure as KnownFailure
    from ropecheck.settings import Settings as Settings
    from ropecheck.spec import RopeSpec as RopeSpec
    from ropecheck.testing import assert_port_holds as assert_port_holds
    from ropecheck.testing import assert_rope_close as assert_rope_close

__version__ = "0.1.0"

_HOMES = {
    "Case": "cases.case",
    "CaseResult": "results",
    "Diagnosis": "diagnose.report",
    "InputError": "errors",
    "KnownFailure": "settings",
    "RopeSpec": "spec",
    "Run": "results",
    "Settings": "settings",
    "Unsupported": "errors",
    "assert_port_holds": "testing",
    "assert_rope_close": "testing",
    "check": "run.checking",
    "compare": "judge.ulp",
    "diagnose_port": "run.diagnosing",
    "generate": "cases.generate",
    "load_model": "models",
    "port": "runners.traits",
    "read_case": "cases.casefile",
    "run_checks": "run.checking",
    "sweep_model": "run.sweeping",
    "ulp_distance": "judge.ulp",
    "write_case": "cases.casefile",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'ropecheck' has no attribute {name!r}")
        return getattr(import_module(f"ropecheck.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
