"""Differential testing of rotary position embeddings. These names are the public API.

They are imported when first used, so that a worker or a port loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ropecheck.audit.driver import audit_model as audit_model
    from ropecheck.canary.folder import write_canary as write_canary
    from ropecheck.cases.case import Case as Case
    from ropecheck.cases.casefile import read_case as read_case
    from ropecheck.cases.casefile import write_case as write_case
    from ropecheck.cases.generate import generate as generate
    from ropecheck.core.errors import InputError as InputError
    from ropecheck.core.errors import Unsupported as Unsupported
    from ropecheck.core.spec import RopeSpec as RopeSpec
    from ropecheck.diagnose.result import Diagnosis as Diagnosis
    from ropecheck.dumps.driver import judge_tensors as judge_tensors
    from ropecheck.emit import emit_test as emit_test
    from ropecheck.judge.ulp import compare as compare
    from ropecheck.judge.ulp import ulp_distance as ulp_distance
    from ropecheck.models import DoesNotRotate as DoesNotRotate
    from ropecheck.models import load_model as load_model
    from ropecheck.models.diff import ModelDiff as ModelDiff
    from ropecheck.models.diff import diff_models as diff_models
    from ropecheck.models.model import Model as Model
    from ropecheck.options.known_failures import KnownFailure as KnownFailure
    from ropecheck.options.settings import Settings as Settings
    from ropecheck.ports.declare.traits import port as port
    from ropecheck.results import CaseResult as CaseResult
    from ropecheck.results import Cell as Cell
    from ropecheck.results import Effect as Effect
    from ropecheck.results import Finding as Finding
    from ropecheck.results import Report as Report
    from ropecheck.results import Run as Run
    from ropecheck.results import Trend as Trend
    from ropecheck.results.files import read_matrix as read_matrix
    from ropecheck.results.files import read_run as read_run
    from ropecheck.results.files import write_run as write_run
    from ropecheck.results.gate.api import compare_runs as compare_runs
    from ropecheck.results.gate.api import merge_runs as merge_runs
    from ropecheck.results.gate.api import run_trend as run_trend
    from ropecheck.run.check import check as check
    from ropecheck.run.check import run_checks as run_checks
    from ropecheck.run.diagnosis import diagnose_port as diagnose_port
    from ropecheck.run.export import export_cases as export_cases
    from ropecheck.run.matrix.driver import check_matrix as check_matrix
    from ropecheck.run.sweep import sweep_model as sweep_model
    from ropecheck.testing.assertions import assert_port_holds as assert_port_holds
    from ropecheck.testing.assertions import assert_rope_close as assert_rope_close

    KnownCell = KnownFailure
    Matrix = Report

__version__ = "0.2.0"

_HOMES = {
    "Case": "cases.case",
    "CaseResult": "results",
    "Cell": "results",
    "Diagnosis": "diagnose.result",
    "DoesNotRotate": "models",
    "Effect": "results",
    "Finding": "results",
    "InputError": "core.errors",
    "KnownFailure": "options.known_failures",
    "Model": "models.model",
    "ModelDiff": "models.diff",
    "Report": "results",
    "RopeSpec": "core.spec",
    "Run": "results",
    "Settings": "options.settings",
    "Trend": "results",
    "Unsupported": "core.errors",
    "assert_port_holds": "testing.assertions",
    "assert_rope_close": "testing.assertions",
    "audit_model": "audit.driver",
    "check": "run.check",
    "check_matrix": "run.matrix.driver",
    "compare": "judge.ulp",
    "compare_runs": "results.gate.api",
    "diagnose_port": "run.diagnosis",
    "diff_models": "models.diff",
    "emit_test": "emit",
    "export_cases": "run.export",
    "generate": "cases.generate",
    "judge_tensors": "dumps.driver",
    "load_model": "models",
    "merge_runs": "results.gate.api",
    "port": "ports.declare.traits",
    "read_case": "cases.casefile",
    "read_matrix": "results.files",
    "read_run": "results.files",
    "run_checks": "run.check",
    "run_trend": "results.gate.api",
    "sweep_model": "run.sweep",
    "ulp_distance": "judge.ulp",
    "write_canary": "canary.folder",
    "write_case": "cases.casefile",
    "write_run": "results.files",
}
# What the matrix's API calls these types.
_OTHER_NAMES = {"KnownCell": "KnownFailure", "Matrix": "Report"}
_PUBLIC_MODULES = ("interface_errors", "reference", "scaling")

if not TYPE_CHECKING:
    __all__ = [*_HOMES, *_OTHER_NAMES]

    def __getattr__(name: str) -> object:
        if name in _PUBLIC_MODULES:
            return import_module(f"ropecheck.{name}")
        name = _OTHER_NAMES.get(name, name)
        if name not in _HOMES:
            raise AttributeError(f"module 'ropecheck' has no attribute {name!r}")
        return getattr(import_module(f"ropecheck.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
