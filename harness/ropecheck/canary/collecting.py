"""Sending the prompts, and keeping what could be read when an engine stops answering."""

from collections.abc import Callable, Sequence

from ropecheck.audit.results import LayerKey, checked, unchecked
from ropecheck.canary.design import Canary
from ropecheck.canary.engines.protocol import LogitSource, NoAnswer
from ropecheck.canary.prompts import Prompt
from ropecheck.canary.readings import KeysUnseen, Reading, read_prompt
from ropecheck.diagnose.findings.positions import TABLE_SHORT
from ropecheck.results import CaseResult

Progress = Callable[[int, int], None]

_LONG_PROMPTS = "long prompts"


def collect(
    canary: Canary, source: LogitSource, prompts: Sequence[Prompt], progress: Progress | None
) -> tuple[list[Reading], list[CaseResult]]:
    """The readings, and a result for each reason that some prompts gave none."""
    readings: list[Reading] = []
    unseen: dict[int, CaseResult] = {}
    refusal: tuple[int, NoAnswer] | None = None
    for done, prompt in enumerate(prompts, 1):
        if refusal is None or (prompt.position < refusal[0] and refusal[1].kind != "lost"):
            try:
                readings += read_prompt(canary, canary.layer(prompt.layer), source, prompt)
            except KeysUnseen:
                unseen.setdefault(prompt.layer, _keys_unseen(prompt))
            except NoAnswer as problem:
                if not readings:
                    raise
                refusal = prompt.position, problem
        if progress is not None:
            progress(done, len(prompts))
    gaps = list(unseen.values())
    return readings, gaps if refusal is None else [*gaps, _refused(*refusal, readings)]


def _keys_unseen(prompt: Prompt) -> CaseResult:
    reason = (
        f"the query does not attend to a token {prompt.position - prompt.start:,} positions "
        "before it: the engine cuts the prompt, or its window is shorter than the model's"
    )
    return LayerKey(prompt.layer, "distant keys").stamp(unchecked("", reason))


def _refused(position: int, problem: NoAnswer, readings: Sequence[Reading]) -> CaseResult:
    worked = max((each.prompt.position for each in readings if each.position < position), default=0)
    reason = f"with a prompt of {position + 1:,} tokens, {problem}"
    if problem.kind == "out of range" and worked:
        message = f"has a table that ends between {worked} and {position}: {reason}"
        return checked(_LONG_PROMPTS, reason, TABLE_SHORT.finding(message))
    is_limit = problem.kind == "refused" and worked
    flags = f"--max-position {worked + 1}" if is_limit else None
    return unchecked(_LONG_PROMPTS, reason, scope_flags=flags)
