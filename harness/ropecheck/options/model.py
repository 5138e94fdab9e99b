"""The options that say which rotation is checked."""

from ropecheck.core.choices import DType, Pairing
from ropecheck.options.paths import locate_model
from ropecheck.options.table import OptionGroup, option


class ModelOptions(OptionGroup):
    title = "The model"

    model: str | None = option(
        None,
        "A config.json, model directory, GGUF file, Hugging Face id or preset.",
        metavar="MODEL",
        only_once=True,
        describes="model",
        locate=locate_model,
    )
    overrides: tuple[str, ...] = option(
        (),
        "Override a key of the model's config, or declare a convention such as "
        "output_pairing=half. KEY=null removes the key.",
        flag="--set",
        metavar="KEY=VALUE",
        describes="model",
    )
    pairing: Pairing | None = option(
        None, "Which channels pair up.", default_text="the architecture's", describes="model"
    )
    layer_type: str | None = option(
        None, "Check only this layer type of the model.", metavar="NAME", describes="model"
    )
    part: str | None = option(
        None,
        "Which of the model's rotations to check, such as vision or indexer.",
        metavar="NAME",
        default_text="text",
        describes="model",
    )
    dtype: DType | None = option(
        None,
        "The type of a model's cases.",
        default_text="float32",
        only_once=True,
        describes="model",
    )
