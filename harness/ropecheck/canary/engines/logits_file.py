"""A file with the logits of the prompts in prompts.txt, in the same order."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ropecheck.canary.design import Canary
from ropecheck.canary.engines.protocol import NoAnswer, last_row
from ropecheck.core.arrays import Array, Floats
from ropecheck.core.errors import InputError
from ropecheck.core.files import naming, require_file
from ropecheck.core.tensorfile import MAX_FILE_BYTES
from ropecheck.dumps.reading import RawFormat, read_dump


class LogitsFile:
    """It may stop early: the prompts are listed from short to long."""

    gives_all_logits, generates, is_ollama = True, False, False

    def __init__(self, canary: Canary, path: Path, listed: Sequence[Array]) -> None:
        self._canary, self.name = canary, str(path)
        tensors = _read(path, canary.vocabulary.size)
        with naming(path):
            each = _for_each_prompt(tensors, [len(tokens) for tokens in listed])
        self._logits = {tokens.tobytes(): rows for tokens, rows in zip(listed, each, strict=False)}

    def logits(self, tokens: Array) -> list[Floats]:
        if (logits := self._logits.get(tokens.tobytes())) is None:
            raise NoAnswer("the file ends before this prompt", "refused")
        return [last_row(self._canary, logits, len(tokens))]


def _read(path: Path, vocabulary: int) -> dict[str, Array]:
    if path.suffix.lower() not in (".txt", ".csv"):
        return read_dump(path, RawFormat((-1, vocabulary), "float32"))
    with naming(path):
        require_file(path, MAX_FILE_BYTES)
        lines = path.read_text("utf-8-sig").replace(",", " ").splitlines()
        if not any(map(str.strip, lines)):
            raise InputError("it is empty")
        return {path.stem: np.loadtxt(lines, ndmin=2)}


def _for_each_prompt(tensors: dict[str, Array], lengths: Sequence[int]) -> list[Array]:
    """From a tensor for each prompt, or one with a row for each prompt or for each token."""
    if len(tensors) > 1:
        each = [tensors[name] for name in sorted(tensors, key=_number_in)]
    else:
        rows = np.atleast_2d(*tensors.values())
        ends = np.cumsum(lengths)
        if len(rows) > len(lengths) and len(rows) in ends:
            return np.split(rows, ends[ends < len(rows)])
        each = list(rows)
    if len(each) > len(lengths):
        raise InputError(
            f"it has logits for {len(each):,} prompts; the canary lists {len(lengths)}"
        )
    return each


def _number_in(name: str) -> int:
    if not (numbers := re.findall(r"[0-9]+", name)):
        raise InputError(f"the tensor {name} has no number in its name to say which prompt it is")
    return int(numbers[-1])
