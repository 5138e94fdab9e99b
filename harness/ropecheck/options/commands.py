"""Which options each command takes. Those of `audit` are in audit.py."""

from ropecheck.options.check import CheckOptions, CompilerOptions, StorageOptions
from ropecheck.options.gate import GateOptions
from ropecheck.options.model import ModelOptions
from ropecheck.options.output import ConfigOptions, OutputOptions
from ropecheck.options.port import OperationOptions, PortOptions, ProcessOptions
from ropecheck.options.scope import CaseOptions, ParallelOptions, ScopeOptions
from ropecheck.options.table import CommandOptions, some_of

_PORT_ON_A_MODEL = (
    *(ModelOptions, PortOptions, OperationOptions, ProcessOptions, ScopeOptions),
    *(CheckOptions, StorageOptions, CompilerOptions, GateOptions),
)
_ALL_REPORTS = (OutputOptions, ConfigOptions)
_PROFILE = some_of(
    CheckOptions,
    "reference",
    help="The reference's arithmetic, in words from `ropecheck profiles`.",
)

RUN = CommandOptions("run", CaseOptions, *_PORT_ON_A_MODEL, ParallelOptions, *_ALL_REPORTS)
SWEEP = CommandOptions("sweep", *_PORT_ON_A_MODEL, ParallelOptions, *_ALL_REPORTS)
MATRIX = CommandOptions(
    "matrix",
    *_PORT_ON_A_MODEL,
    some_of(CaseOptions, "search", "seed"),
    ParallelOptions,
    *_ALL_REPORTS,
    defaults={"contract": "rounding"},
)
DIAGNOSE = CommandOptions(
    "diagnose",
    CaseOptions,
    *_PORT_ON_A_MODEL,
    some_of(ParallelOptions, "jobs"),
    some_of(OutputOptions, "json", help="Write the diagnosis as JSON."),
    some_of(OutputOptions, "verbose", help="Show the frequency of every pair."),
    ConfigOptions,
    without=("diagnose",),
)
# pytest has its own flags for workers and reports.
PYTEST = CommandOptions(
    "pytest", CaseOptions, *_PORT_ON_A_MODEL, some_of(ParallelOptions, "shard"), ConfigOptions
)
JUDGE = CommandOptions(
    "judge",
    ModelOptions,
    # A settings file's type, layout and operation are those of its cases, not of a dump.
    some_of(
        ModelOptions,
        "dtype",
        help="The type that the rotation ran in, and that of raw values.",
        default_text="as the values say",
        in_file=False,
    ),
    some_of(PortOptions, "layout", group="The tensors", in_file=False),
    some_of(OperationOptions, "op", group="The tensors", in_file=False),
    CheckOptions,
    StorageOptions,
    GateOptions,
    *_ALL_REPORTS,
    defaults={"contract": "rounding"},
    of_a_port=False,
)
REPORT = CommandOptions(
    "report",
    some_of(CheckOptions, "complete", default_text="as the run was made", in_file=False),
    GateOptions,
    *_ALL_REPORTS,
    of_a_port=False,
)
SPEC = CommandOptions(
    "spec", some_of(ModelOptions, "overrides", "pairing", "layer_type", "part", in_file=False)
)
GENERATE = CommandOptions(
    "generate",
    ModelOptions,
    OperationOptions,
    some_of(ScopeOptions, "max_position", "text_only"),
    _PROFILE,
    ConfigOptions,
)
EXPORT = CommandOptions(
    "export",
    some_of(CaseOptions, "cases"),
    ModelOptions,
    some_of(PortOptions, "tables"),
    OperationOptions,
    ScopeOptions,
    _PROFILE,
    ConfigOptions,
)
