"""The options of an audit."""

from ropecheck.options.check import CheckOptions, StorageOptions
from ropecheck.options.gate import GateOptions
from ropecheck.options.model import ModelOptions
from ropecheck.options.output import ConfigOptions, OutputOptions
from ropecheck.options.paths import locate_engine
from ropecheck.options.port import ProcessOptions
from ropecheck.options.scope import CaseOptions, ScopeOptions
from ropecheck.options.table import CommandOptions, OptionGroup, option, some_of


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
    engine_args: str | None = option(
        None,
        "llama.cpp's rope, cache-type and flash-attention flags, as your server gets them, such as "
        "'--rope-scaling yarn --rope-scale 4 -ctk q8_0 -fa on'.",
        metavar="FLAGS",
        only_once=True,
    )
    tokens: str | None = option(
        None,
        "A text file of the prompt's token ids, if TARGET is a cache of dumped keys.",
        metavar="FILE",
        only_once=True,
        in_file=False,
    )
    canary: str | None = option(
        None,
        "The folder that `ropecheck canary` wrote. TARGET is then the URL of a server that has "
        "loaded it or a file of logits, or --engine is a function from token ids to logits.",
        metavar="DIR",
        only_once=True,
        in_file=False,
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
    some_of(
        ScopeOptions,
        "skip",
        help="Leave out the sequences with TEXT in their name, such as 'context shift'.",
    ),
    some_of(
        ScopeOptions,
        "max_tokens",
        help="Feed no sequence of more than N tokens.",
        default_text="8200",
    ),
    some_of(CaseOptions, "seed", help="The seed that the random positions are drawn from."),
    CheckOptions,
    StorageOptions,
    GateOptions,
    OutputOptions,
    ConfigOptions,
    defaults={"contract": "rounding"},
    of_a_port=False,
)
