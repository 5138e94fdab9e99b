"""Differential testing of rotary position embeddings. docs/api.md describes these names.

They are imported when first used, so that a worker or a port loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ropecheck.audit.auditing import audit_model as audit_model
    from ropecheck.cases.case import Case as Case
    from ropecheck.cases.casefile import read_case as read_case
    from ropecheck.cases.casefile import write_case as write_case
    from ropecheck.cases.generate import generate as generate
    from ropecheck.diagnose.report import Diagnosis as Diagnosis
    from ropecheck.diff import ModelDiff as ModelDiff
    from ropecheck.diff import diff_models as diff_models
    from ropecheck.dumps.judging import judge_tensors as judge_tensors
    from ropecheck.errors import InputError as InputError
    from ropecheck.errors import Unsupported as Unsupported
    from ropecheck.gate.api import compare_runs as compare_runs
    from ropecheck.gate.api import merge_runs as merge_runs
    from ropecheck.gate.api import run_trend as run_trend
    from ropecheck.gate.runfile import read_run as read_run
    from ropecheck.gate.runfile import write_run as write_run
    from ropecheck.judge.ulp import compare as compare
    from ropecheck.judge.ulp import ulp_distance as ulp_distance
    from ropecheck.matrix.checking import check_matrix as check_matrix
    from ropecheck.matrix.file import read_matrix as read_matrix
    from ropecheck.matrix.known import KnownCell as KnownCell
    from ropecheck.matrix.results import Cell as Cell
    from ropecheck.matrix.results import Matrix as Matrix
    from ropecheck.models import DoesNotRotate as DoesNotRotate
    from ropecheck.models import load_model as load_model
    from ropecheck.models.model import Model as Model
    from ropecheck.results import CaseResult as CaseResult
    from ropecheck.results import Finding as Finding
    from ropecheck.results import Run as Run
    from ropecheck.results import Trend as Trend
    from ropecheck.run.checking import check as check
    from ropecheck.run.checking import run_checks as run_checks
    from ropecheck.run.diagnosing import diagnose_port as diagnose_port
    from ropecheck.run.export import export_cases as export_cases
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
    "Cell": "matrix.results",
    "Diagnosis": "diagnose.report",
    "DoesNotRotate": "models",
    "Finding": "results",
    "InputError": "errors",
    "KnownCell": "matrix.known",
    "KnownFailure": "settings",
    "Matrix": "matrix.results",
    "Model": "models.model",
    "ModelDiff": "diff",
    "RopeSpec": "spec",
    "Run": "results",
    "Settings": "settings",
    "Trend": "results",
    "Unsupported": "errors",
    "assert_port_holds": "testing",
    "assert_rope_close": "testing",
    "audit_model": "audit.auditing",
    "check": "run.checking",
    "check_matrix": "matrix.checking",
    "compare": "judge.ulp",
    "compare_runs": "gate.api",
    "diagnose_port": "run.diagnosing",
    "diff_models": "diff",
    "export_cases": "run.export",
    "generate": "cases.generate",
    "judge_tensors": "dumps.judging",
    "load_model": "models",
    "merge_runs": "gate.api",
    "port": "runners.traits",
    "read_case": "cases.casefile",
    "read_matrix": "matrix.file",
    "read_run": "gate.runfile",
    "run_checks": "run.checking",
    "run_trend": "gate.api",
    "sweep_model": "run.sweeping",
    "ulp_distance": "judge.ulp",
    "write_case": "cases.casefile",
    "write_run": "gate.runfile",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'ropecheck' has no attribute {name!r}")
        return getattr(import_module(f"ropecheck.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
