"""llama.cpp's rope, cache and attention flags, from a command line to `llama_context_params`."""

import argparse
import math
import shlex
import struct
from typing import NamedTuple, NoReturn

from ropecheck.core.errors import InputError
from ropecheck.core.ggml import TYPES

_SCALING_TYPES = {"none": 0, "linear": 1, "yarn": 2}
_FLASH_ATTENTION = {"auto": -1, "off": 0, "on": 1}
_CACHE_TYPES = [name for name in TYPES if name not in ("i32", "i64")]


class ContextSettings(NamedTuple):
    """Each field is llama-server's flag of that name, and has llama.cpp's default."""

    rope_scaling: str | None = None
    rope_freq_base: float = 0.0
    rope_freq_scale: float = 0.0
    yarn_ext_factor: float = -1.0
    yarn_attn_factor: float = -1.0
    yarn_beta_fast: float = -1.0
    yarn_beta_slow: float = -1.0
    yarn_orig_ctx: int = 0
    flash_attn: str = "auto"
    cache_type_k: str = "f16"
    cache_type_v: str = "f16"
    ubatch_size: int = 512


DEFAULTS = ContextSettings()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        flags = " ".join(f"--{field.replace('_', '-')}" for field in ContextSettings._fields)
        raise InputError(f"--engine-args: {message}; llama.cpp takes --rope-scale {flags}")


def parse_settings(text: str | None) -> ContextSettings:
    """Read flags as llama-server takes them. Any other flag is refused, rather than ignored."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--rope-scaling", choices=_SCALING_TYPES)
    parser.add_argument("--rope-scale", dest="rope_freq_scale", type=reciprocal)
    for name in ("rope-freq-base", "rope-freq-scale"):
        parser.add_argument(f"--{name}", type=number)
    for name in ("ext-factor", "attn-factor", "beta-fast", "beta-slow"):
        parser.add_argument(f"--yarn-{name}", type=number)
    parser.add_argument("--yarn-orig-ctx", type=count)
    parser.add_argument("-fa", "--flash-attn", choices=_FLASH_ATTENTION, nargs="?", const="on")
    parser.add_argument("-ctk", "--cache-type-k", choices=_CACHE_TYPES)
    parser.add_argument("-ctv", "--cache-type-v", choices=_CACHE_TYPES)
    parser.add_argument("-ub", "--ubatch-size", type=count)
    parser.set_defaults(**DEFAULTS._asdict())
    try:
        words = shlex.split(text or "")
    except ValueError as error:
        parser.error(str(error))
    return ContextSettings(**vars(parser.parse_args(words)))


# argparse uses the names of these three functions in its messages.
def number(text: str) -> float:
    if not math.isfinite(value := float(text)) or abs(value) > 1e38:
        raise ValueError(text)
    return value


def reciprocal(text: str) -> float:
    if (value := number(text)) < 1e-38:
        raise ValueError(text)
    return 1 / value


def count(text: str) -> int:
    if not 0 <= (value := int(text)) < 2**31:
        raise ValueError(text)
    return value


# From rope_scaling_type to yarn_orig_ctx. The second and third are the pooling and attention types.
_ROPE_FIELDS = struct.Struct("4i6fI")
# cb_eval, its argument, type_k and type_v.
_CACHE_FIELDS = struct.Struct("2Q2i")
_BATCH_SIZE = 2048


def write_parameters(
    raw: memoryview, settings: ContextSettings, *, length: int, sequences: int, callback: int
) -> None:
    """Change the bytes of a default `llama_context_params`.

    Releases add and remove fields, so two runs of fields are located by their default values.
    """
    defaults = bytes(raw)
    rope_at = defaults.find(_rope_fields(DEFAULTS))
    cache_at = defaults.find(_cache_fields(DEFAULTS, 0), rope_at + _ROPE_FIELDS.size)
    if rope_at < 0 or cache_at < 0:
        raise InputError(
            "this version of llama.cpp is not supported: its context parameters are laid out in "
            "an unknown way"
        )
    # n_ctx, n_batch, n_ubatch and n_seq_max come first.
    batch_size = max(_BATCH_SIZE, settings.ubatch_size)
    struct.pack_into("4I", raw, 0, length * sequences, batch_size, settings.ubatch_size, sequences)
    raw[rope_at : rope_at + _ROPE_FIELDS.size] = _rope_fields(settings)
    raw[cache_at : cache_at + _CACHE_FIELDS.size] = _cache_fields(settings, callback)


def _rope_fields(settings: ContextSettings) -> bytes:
    return _ROPE_FIELDS.pack(
        *(_SCALING_TYPES.get(settings.rope_scaling or "", -1), -1, -1),
        _FLASH_ATTENTION[settings.flash_attn],
        *(settings.rope_freq_base, settings.rope_freq_scale),
        *(settings.yarn_ext_factor, settings.yarn_attn_factor),
        *(settings.yarn_beta_fast, settings.yarn_beta_slow, settings.yarn_orig_ctx),
    )


def _cache_fields(settings: ContextSettings, callback: int) -> bytes:
    types = TYPES[settings.cache_type_k], TYPES[settings.cache_type_v]
    return _CACHE_FIELDS.pack(callback, 0, *types)
