"""Steps in words."""

from ropecheck.cases.sequence import ModelCalls
from ropecheck.cases.steps import Step, Values, format_runs

_SHOWN_RUNS = 6
VALUES_IN_WORDS: dict[Values, str] = {
    "few-zeros": "the input has an exact zero",
    "zeros": "the input has exact zeros",
    "nan-first": "the first token is padding that holds NaN",
    "nan-last": "the last token is padding that holds NaN",
}


def describe_step(step: Step, calls: ModelCalls) -> str:
    """Such as "3 tokens at positions 7-9, 32 + 8 heads"."""
    where = format_runs(step.runs[:_SHOWN_RUNS]) + (",…" if len(step.runs) > _SHOWN_RUNS else "")
    noun = "position" if calls.grid is None else "grid place"
    parts = [
        f"{step.tokens} tokens at {noun}s {where}"
        if step.tokens > 1
        else f"1 token at {noun} {where}",
        "{} + {} heads".format(*calls.heads_of(step)),
    ]
    if step.rows > 1:
        parts.append(f"{step.rows} rows")
    if step.layer is not None:
        parts.append(f"layer {step.layer}")
    return ", ".join(parts)
