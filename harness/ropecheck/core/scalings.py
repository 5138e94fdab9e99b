"""The frequency scalings, as data. docs/explanation/rotation.md gives each one's formula."""

import math
from typing import Literal

import msgspec

from ropecheck.core.errors import InputError

MAX_LENGTH = 2**31
Formula = Literal["published", "scaled-base"]


def require_range(name: str, value: float | None, low: float, high: float) -> None:
    """Refuse a value outside `low`…`high`, NaN included. None means "not given" and passes."""
    if value is not None and not low <= value <= high:
        raise InputError(f"{name} must be between {low:.10g} and {high:.10g}, got {value}")


class _Scaling(
    msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, tag_field="type"
):
    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if name in _RANGES:
                for item in value if isinstance(value, tuple) else (value,):
                    require_range(name, item, *_RANGES[name])

    @property
    def kind(self) -> str:
        """The tag: linear, dynamic, yarn, llama3, longrope or proportional."""
        return str(self.__struct_config__.tag)


# Wide enough for any model, and narrow enough that no frequency leaves float32's normal range.
_RANGES: dict[str, tuple[float, float]] = {
    "original_max_position": (2, MAX_LENGTH),
    "fraction": (0, 1),
    **dict.fromkeys(("factor", "short_factor", "long_factor"), (1e-3, 1e9)),
    **dict.fromkeys(("beta_fast", "beta_slow", "low_freq_factor", "high_freq_factor"), (1e-6, 1e6)),
    **dict.fromkeys(("attention_factor", "short_mscale", "long_mscale"), (1e-3, 1e3)),
    **dict.fromkeys(("mscale", "mscale_all_dim"), (0, 100)),
}


class Linear(_Scaling, frozen=True, tag="linear"):
    """Every frequency is divided by `factor`."""

    factor: float


class DynamicNTK(_Scaling, frozen=True, tag="dynamic"):
    """Theta grows once the spec's `seq_len` is past `original_max_position`."""

    factor: float
    original_max_position: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("a dynamic factor", self.factor, 1, 1e4)


class Yarn(_Scaling, frozen=True, tag="yarn"):
    """Slow pairs are divided by `factor`, fast ones kept, and a ramp blends those between.

    The magnitude is `attention_factor` if given; else the ratio of the two mscales if both are
    given and non-zero; else 0.1 · ln(factor) + 1.
    """

    factor: float
    original_max_position: int
    beta_fast: float = 32.0
    beta_slow: float = 1.0
    attention_factor: float | None = None
    mscale: float | None = None
    mscale_all_dim: float | None = None
    truncate: bool = True
    formula: Formula = "published"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.formula not in ("published", "scaled-base"):
            raise InputError(f"formula must be published or scaled-base, got {self.formula!r}")


class Llama3(_Scaling, frozen=True, tag="llama3"):
    """Like YaRN, with the ramp placed by wavelength. Equal frequency factors make it a step."""

    factor: float
    original_max_position: int
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.high_freq_factor < self.low_freq_factor:
            raise InputError("high_freq_factor must not be below low_freq_factor")


class LongRope(_Scaling, frozen=True, tag="longrope"):
    """One divisor for each pair: the long table once `seq_len` is past `original_max_position`.

    The magnitude is the chosen table's `short_mscale` or `long_mscale` if given; else
    `attention_factor` if given; else sqrt(1 + ln(factor) / ln(original_max_position)).
    """

    short_factor: tuple[float, ...]
    long_factor: tuple[float, ...]
    original_max_position: int
    factor: float = 1.0
    attention_factor: float | None = None
    short_mscale: float | None = None
    long_mscale: float | None = None


class Proportional(_Scaling, frozen=True, tag="proportional"):
    """Only the first `fraction` of the pairs turn. The others have frequency zero."""

    fraction: float
    factor: float = 1.0

    def turning_pairs(self, rotary_dim: int) -> int:
        return math.floor(self.fraction * rotary_dim / 2)


Scaling = Linear | DynamicNTK | Yarn | Llama3 | LongRope | Proportional
