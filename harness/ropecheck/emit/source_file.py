"""From a model to the source file of its test."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from ropecheck.cases.selection import settings_model
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming, write_atomically
from ropecheck.core.spec import RopeSpec
from ropecheck.emit.languages import FIRST_LINE, LANGUAGES, LanguageName, Wording, render
from ropecheck.emit.plan import plan_test
from ropecheck.emit.text import path_word, shell_word
from ropecheck.models.model import Model
from ropecheck.options.model import ModelOptions
from ropecheck.options.output import ConfigOptions
from ropecheck.options.scope import ScopeOptions
from ropecheck.options.settings import Settings, settings_for
from ropecheck.options.table import CommandOptions, some_of

EMIT = CommandOptions(
    "emit",
    ModelOptions,
    some_of(ModelOptions, "dtype", help="The type that the function computes in."),
    some_of(ScopeOptions, "max_position", "text_only"),
    ConfigOptions,
)
_MOST_HEADS = 256
_NAME = re.compile(r"[A-Za-z]\w{0,23}", re.ASCII)
_GO_PACKAGE = re.compile(rb"^package (\w+)", re.MULTILINE)


class EmittedTest(NamedTuple):
    """`warnings` are the model's: places where engines read its config differently."""

    source: str
    warnings: tuple[str, ...]


def emit_test(
    model: str | Path,
    lang: LanguageName,
    out: str | Path | None = None,
    *,
    name: str | None = None,
    **options: Any,
) -> EmittedTest:
    """A test of a function that rotates one token of `model`, written to `out` if that is given.

    `name` replaces the test function's name. `options` are the other flags of `ropecheck emit`.
    """
    settings = settings_for(EMIT, model=model, **options)
    return emit_for(settings, lang, None if out is None else Path(out), name)


def emit_for(
    settings: Settings, lang: LanguageName, out: Path | None, name: str | None
) -> EmittedTest:
    if lang not in LANGUAGES:
        raise InputError(f"lang must be one of {', '.join(LANGUAGES)}, got {lang!r}")
    if name is not None and not _NAME.fullmatch(name):
        raise InputError(f"name must be an identifier of at most 24 characters, got {name!r}")
    model = settings_model(settings) if settings.model else None
    if model is None:
        raise InputError("name the model with --model")
    plan = plan_test(
        _only_rotation(model, settings.text_only),
        (min(model.q_heads, _MOST_HEADS), min(model.kv_heads, _MOST_HEADS)),
        settings.dtype or "float32",
        follows_calls=model.length == "call",
        max_position=settings.max_position,
    )
    flags = _model_flags(settings)
    own_flags = ["--lang", lang, *(["--name", name] if name else [])]
    own_flags += ["--out", "FILE" if out is None else path_word(str(out))]
    wording = Wording(
        function=name or LANGUAGES[lang].function,
        model_flags=flags,
        regenerate=" ".join(["ropecheck emit", flags, *own_flags]),
        left_out=_left_out(model, plan.spec),
        package=_go_package(out) if lang == "go" and out else "main",
        commonjs=out is not None and out.suffix == ".cjs",
    )
    source = render(plan, lang, wording)
    if out is not None:
        _require_replaceable(out)
        write_atomically(out, source)
    return EmittedTest(source, model.warnings)


def _model_flags(settings: Settings) -> str:
    """They give the same model and scope again, whatever a settings file says by then."""
    words: list[str] = []
    for name, option in EMIT.options.items():
        value = getattr(settings, name, option.default)
        if value != option.default:
            words += map(path_word if name == "model" else shell_word, option.words(value))
    return " ".join([*words, *(["--no-config"] if settings.source else [])])


def _only_rotation(model: Model, text_only: bool) -> RopeSpec:
    """The model's one rotation, if a function of one token and one position can compute it."""
    if not model.specs:
        raise InputError(f"{model.name}: none of these layers rotates, so there is nothing to test")
    if model.grid is not None:
        raise InputError(
            f"{model.name}: its {model.part} part places tokens on a grid, and an emitted test "
            "passes one whole position; check it with `ropecheck run`"
        )
    if len({spec.replace(layer_type=None, layer_index=None) for spec in model.specs}) > 1:
        choices = " and ".join(f"--layer-type {spec.layer_type}" for spec in model.specs)
        raise InputError(
            f"{model.name}: its layers rotate in different ways; emit a test for each of {choices}"
        )
    spec = model.specs[0]
    if spec.axes is not None and not text_only:
        raise InputError(
            f"{model.name}: M-RoPE gives a token {spec.axis_count} positions, and an emitted test "
            "passes one; add --text-only to test text, or check it all with `ropecheck run`"
        )
    return spec


def _left_out(model: Model, spec: RopeSpec) -> tuple[str, ...]:
    things = [f"the model's {shell_word(part)} part" for part in model.other_parts]
    if spec.axes is not None:
        things.append("the positions of image and video tokens")
    if model.query_scale is not None:
        things.append("the factor on q that grows with the position")
    return (f"Not tested: {'; '.join(things)}.",) if things else ()


def _go_package(path: Path) -> str:
    """That of the other Go files in its directory, since Go allows only one there."""
    others = (file for file in sorted(path.parent.glob("*.go")) if file != path and file.is_file())
    for file in others:
        with naming(file):
            text = file.read_bytes()
        if b"go:build ignore" not in text and (found := _GO_PACKAGE.search(text)):
            return found[1].decode().removesuffix("_test")
    return "main"


def _require_replaceable(path: Path) -> None:
    with naming(path):
        if not path.is_file():
            return
        with path.open("rb") as file:
            start = file.read(2 * len(FIRST_LINE))
        if start and FIRST_LINE.encode() not in start:
            raise InputError("not a file that ropecheck emit wrote, so it is not replaced")
