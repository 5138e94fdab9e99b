"""The errors of the named interfaces, which the C reference and the Python port both raise."""


class RopeError(ValueError):
    """An argument is wrong. Nothing was changed."""

    template = ""

    def __init__(self, got: float, expected: int | None = None) -> None:
        super().__init__(got, expected)
        self.got = got
        self.expected = expected

    def __str__(self) -> str:
        return self.template.format(got=self.got, expected=self.expected)


class NegativePosition(RopeError):
    template = "position is {got}; expected 0 or more"


class QLength(RopeError):
    template = "q has {got} values; expected {expected} (num_heads × head_dim)"


class KLength(RopeError):
    template = "k has {got} values; expected {expected} (num_kv_heads × head_dim)"


class XLength(RopeError):
    template = "x has {got} values; expected {expected} (seq_len × n_heads × d_head)"


class XMultiple(RopeError):
    template = "x has {got} values; expected a multiple of rotary_dim, {expected}"


class TableLength(RopeError):
    template = "inv_freq has {got} entries; expected {expected} (rotary_dim / 2)"


class BadRotaryDim(RopeError):
    template = "the rotated width is {got}; expected an even one from 2 to 4096 that fits the head"


class BadBase(RopeError):
    template = "the base is {got}; expected a finite float32 above 1"


class BadMaxSeqLen(RopeError):
    template = "max_seq_len is {got}; expected 1 or more"


class EmptyInput(RopeError):
    template = "seq_len or n_heads is {got}; expected 1 or more"


class SeqTooLong(RopeError):
    template = "seq_len is {got}; expected at most max_seq_len, {expected}"
