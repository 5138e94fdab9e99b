"""The options of an audit."""

from dataclasses import dataclass

from ropecheck.options.check import CheckOptions
from ropecheck.options.gate import GateOptions
from ropecheck.options.model import ModelOptions
from ropecheck.options.output import ConfigOptions, OutputOptions
from ropecheck.options.paths import locate_engine
from ropecheck.options.port import ProcessOptions
from ropecheck.options.scope import ScopeOptions
from ropecheck.options.table import CommandOptions, OptionGroup, option, some_of


@dataclass(frozen=True, kw_only=True)
class EngineOptions(OptionGroup):
    title = "The engine"

    engine: str | None = option(
        None,
        "transformers, llama.cpp, onnxruntime, mlx, or file.py:function for any other.",
        metavar="ENGINE",
        default_text="as TARGET's files suggest",
        only_once=True,
        locate=locate_engine,
    )


AUDIT = CommandOptions(
    "audit",
    EngineOptions,
    some_of(ModelOptions, "model", "overrides", "pairing", "layer_type"),
    some_of(
        ModelOptions,
        "dtype",
        help="The type that transformers or MLX loads the model in.",
        default_text="the checkpoint's",
        in_file=False,
    ),
    ProcessOptions,
    some_of(ScopeOptions, "max_position", "text_only"),
    CheckOptions,
    GateOptions,
    OutputOptions,
    ConfigOptions,
    defaults={"contract": "rounding"},
    of_a_port=False,
)
