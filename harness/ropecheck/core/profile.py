"""`Profile`: the arithmetic that the reference uses, and the words that name it."""

import re
from typing import Any, NamedTuple

import msgspec

from ropecheck.core.errors import InputError

# Each field's values, in the order of its enum in reference.h. The first is the default.
CHOICES: dict[str, tuple[str, ...]] = {
    "math": ("rounded", "libm", "fast-sine"),
    "frequency": (
        *("inv-pow", "neg-pow", "exp-log", "iterated", "iterated-freq"),
        *("f64-freq", "f64-angle", "f64", "pow-ratio"),
    ),
    "fuse_y0": ("none", "x0", "x1"),
    "fuse_y1": ("none", "x0", "x1"),
    "fuse_blend": ("none", "slow", "plain"),
    "mscale": ("f32", "fma", "f64"),
    "flush": ("off", "on", "narrow"),
    "narrow": ("result", "tables", "products", "mscale"),
    "store": ("nearest", "truncate"),
}
# These only widen the budget. The reference does not imitate them, so C has no field for them.
_ALLOWANCES: dict[str, tuple[str, ...]] = {"sine": ("fine", "coarse")}
# The formulas that reach each frequency from the ratio of neighbouring pairs.
RATIO_FORMULAS = ("iterated", "iterated-freq", "pow-ratio")


class Word(NamedTuple):
    sets: dict[str, str]
    meaning: str


def _fused(y0: str, y1: str, meaning: str) -> Word:
    return Word({"fuse_y0": y0, "fuse_y1": y1}, meaning)


# A word that sets two fields comes before those that set one, so that it names a profile first.
WORDS: dict[str, Word] = {
    "rounded": Word({"math": "rounded"}, "pow, log, cos and sin in double, rounded once"),
    "libm": Word({"math": "libm"}, "this platform's powf, logf, cosf and sinf"),
    "fast-sine": Word({"math": "fast-sine"}, "a GPU's sine, which takes off turns in float32"),
    "inv-pow": Word({"frequency": "inv-pow"}, "frequencies as 1 / pow(theta, e)"),
    "neg-pow": Word({"frequency": "neg-pow"}, "frequencies as pow(theta, -e)"),
    "exp-log": Word({"frequency": "exp-log"}, "frequencies as exp(-e * log(theta))"),
    "iterated": Word({"frequency": "iterated"}, "angles by repeated multiplication"),
    "iterated-freq": Word({"frequency": "iterated-freq"}, "frequencies by repeated multiplication"),
    "pow-ratio": Word({"frequency": "pow-ratio"}, "frequencies as pow(ratio, i)"),
    "f64-freq": Word({"frequency": "f64-freq"}, "float64 frequencies, rounded to float32"),
    "f64-angle": Word({"frequency": "f64-angle"}, "float64 angles and float32 tables"),
    "f64": Word({"frequency": "f64"}, "float64 throughout"),
    "fma": _fused("x0", "x0", "fused multiply-adds on x0's products"),
    "fma-x1": _fused("x1", "x1", "fused multiply-adds on x1's products"),
    "fma-cos": _fused("x0", "x1", "fused multiply-adds on the cosine's products"),
    "fma-sin": _fused("x1", "x0", "fused multiply-adds on the sine's products"),
    **{
        f"fma-{y}-{x}": Word({f"fuse_{y}": x}, f"a fused multiply-add on {x}'s product in {y}")
        for y in ("y0", "y1")
        for x in ("x0", "x1")
    },
    "fma-blend-slow": Word({"fuse_blend": "slow"}, "a fused slow term in the frequency blend"),
    "fma-blend-plain": Word({"fuse_blend": "plain"}, "a fused plain term in the frequency blend"),
    "fma-mscale": Word({"mscale": "fma"}, "a fused multiply-add in YaRN's magnitude"),
    "f64-mscale": Word({"mscale": "f64"}, "the magnitude computed in float64"),
    "ftz": Word({"flush": "on"}, "subnormals flushed to zero"),
    "ftz-narrow": Word({"flush": "narrow"}, "subnormals flushed to zero, float16's as well"),
    "narrow-tables": Word({"narrow": "tables"}, "tables in the data's 16-bit type"),
    "narrow": Word({"narrow": "products"}, "tables and products in the data's 16-bit type"),
    "narrow-mscale": Word({"narrow": "mscale"}, "a 16-bit magnitude, then a 16-bit rotation"),
    "truncate": Word({"store": "truncate"}, "16-bit values truncated, not rounded"),
    "coarse-sine": Word({"sine": "coarse"}, "a sine that is off by up to 2^-11, as WGSL allows"),
}


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    """Independent choices of arithmetic; see `CHOICES`.

    `step_ulps` moves the ratio of `RATIO_FORMULAS`, as another `powf` might. It has no word.
    """

    math: str = "rounded"
    frequency: str = "inv-pow"
    fuse_y0: str = "none"
    fuse_y1: str = "none"
    fuse_blend: str = "none"
    mscale: str = "f32"
    flush: str = "off"
    narrow: str = "result"
    store: str = "nearest"
    sine: str = "fine"
    step_ulps: int = 0

    @classmethod
    def parse(cls, text: str) -> "Profile":
        """Read words joined by commas or plus signs, such as `libm,fma`."""
        chosen: dict[str, Any] = {}
        for typed in re.split(r"[,+\s]+", text.strip().lower()):
            word = WORDS.get(typed)
            if word is None:
                raise InputError(
                    f"reference {text!r}: {typed!r} is no profile; `ropecheck profiles` lists them"
                )
            for field, value in word.sets.items():
                if chosen.setdefault(field, value) != value:
                    raise InputError(f"reference {text!r}: {typed} contradicts an earlier word")
        return cls(**chosen)

    def replace(self, **changes: Any) -> "Profile":
        return msgspec.structs.replace(self, **changes)

    @property
    def is_iterated(self) -> bool:
        return self.frequency.startswith("iterated")

    @property
    def uses_ratio(self) -> bool:
        return self.frequency in RATIO_FORMULAS

    def codes(self) -> tuple[int, ...]:
        """The fields of C's `rc_profile`, in order."""
        chosen = (values.index(getattr(self, field)) for field, values in CHOICES.items())
        return (*chosen, self.step_ulps)

    def words(self) -> list[str]:
        """The fewest words that give this profile; none for the default."""
        left = {
            (field, getattr(self, field))
            for field, values in (CHOICES | _ALLOWANCES).items()
            if getattr(self, field) != values[0]
        }
        words = []
        for name, word in WORDS.items():
            if left >= set(word.sets.items()):
                left -= set(word.sets.items())
                words.append(name)
        return words

    def __str__(self) -> str:
        return ",".join(self.words()) or "rounded"


ROUNDED = Profile()
