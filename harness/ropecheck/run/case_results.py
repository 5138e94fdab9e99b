"""From a judgement, or from what went wrong before there was one, to a `CaseResult`."""

import msgspec

from ropecheck.cases.narrowing import LeftOut
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import Unsupported
from ropecheck.core.redaction import redacted
from ropecheck.judge import Judgement
from ropecheck.judge.bias import Bias
from ropecheck.judge.elements import finite, worst_elements
from ropecheck.judge.heatmap import error_map
from ropecheck.judge.judgement import OracleDistance
from ropecheck.judge.ulp import UNBOUNDED_ULP
from ropecheck.results import CaseResult, Distance

MAX_REASON = 600


def _bounded(text: str) -> str:
    """Secrets go first, so that none is cut in half. JSON cannot hold a lone surrogate."""
    text = redacted(text).encode(errors="replace").decode()
    return text if len(text) <= MAX_REASON else text[: MAX_REASON - 1] + "…"


def skipped(case_id: str, name: str, reason: str, elements: int) -> CaseResult:
    return CaseResult(
        id=case_id,
        name=name,
        status="skip",
        verdict=None,
        max_ulp=None,
        reason=_bounded(reason),
        elements=elements,
        unchecked=elements,
    )


def left_out(case: LeftOut) -> CaseResult:
    result = skipped(case.id, case.name, case.reason, case.elements)
    return msgspec.structs.replace(result, beyond_budget=case.beyond_budget, out_of_scope=True)


def unmeasured(case_id: str, name: str, problem: Exception, elements: int) -> CaseResult:
    """`problem` is `Unsupported`, a `PortFailure`, or the reference's failure."""
    if isinstance(problem, Unsupported):
        return skipped(case_id, name, f"unsupported: {problem}".removesuffix(": "), elements)
    result = CaseResult(
        id=case_id,
        name=name,
        status="error",
        verdict=None,
        max_ulp=None,
        reason=_bounded(str(problem)),
    )
    if not isinstance(problem, PortFailure):
        return result
    status = "fail" if problem.completed else "error"
    return msgspec.structs.replace(
        result, status=status, verdict="fault", blame="port", failure=problem.kind
    )


def measured(case_id: str, name: str, judgement: Judgement) -> CaseResult:
    port, is_skip = judgement.port, judgement.checks_nothing
    has_distance = port.any_checked or port.rounding > 0
    return CaseResult(
        id=case_id,
        name=name,
        status="skip" if is_skip else "pass" if judgement.holds else "fail",
        verdict=None if is_skip else judgement.verdict,
        blame=judgement.blame,
        max_ulp=None if is_skip or judgement.max_ulp == UNBOUNDED_ULP else judgement.max_ulp,
        reason="; ".join(_reasons(judgement)) or None,
        score=None if is_skip else finite(judgement.score),
        elements=judgement.elements,
        over=judgement.over,
        unchecked=judgement.unchecked,
        first_failing_position=judgement.first_failing,
        histogram=judgement.histogram,
        port_distance=_distance(port) if has_distance else None,
        reference_distance=_distance(judgement.reference) if has_distance else None,
        worst=worst_elements(judgement.leads),
        out_of_scope=is_skip,
        error_map=error_map(judgement.spans, judgement.cells, judgement.contract.limit),
    )


def _distance(side: OracleDistance) -> Distance:
    return Distance(
        pair_ulp=finite(side.pair_ulp), budget=finite(side.budget), rounding=finite(side.rounding)
    )


def _reasons(judgement: Judgement) -> list[str]:
    """What the figures alone do not say."""
    if judgement.checks_nothing:
        return ["the budget is too wide to check any element"]
    reasons = []
    if judgement.way != "dense":
        reasons.append(f"in the {judgement.way} call")
    if judgement.blame == "reference":
        reasons.append("the port is within the budget and the reference is not")
    if judgement.blame == "port" and not (judgement.over or judgement.damaged or judgement.bias):
        reasons.append("it is within the contract, but further from the exact result than rounding")
    if judgement.bias is not None:
        reasons.append(f"pooled over tokens and heads, {_describe_bias(judgement.bias)}")
    if judgement.damaged:
        reasons.append(f"{judgement.damaged:,} that are not rotated did not come back bit for bit")
    if judgement.unwritten:
        reasons.append(f"{judgement.unwritten:,} were never written")
    if judgement.max_ulp == UNBOUNDED_ULP:
        reasons.append(f"{judgement.histogram[-1]:,} with a NaN or an infinity on one side only")
    if judgement.verdict == "rounding" and not judgement.port.any_checked:
        reasons.append("the budget is too wide here to show a fault")
    return reasons


def _describe_bias(bias: Bias) -> str:
    size, length = f"{abs(bias.size):.2%}", "long" if bias.size > 0 else "short"
    match bias.kind:
        case "gain":
            return f"the pairs are {size} too {length}"
        case "pair-gain":
            return f"pair {bias.pair} is {size} too {length}"
        case "token-gain":
            return f"one token's pairs are {size} too {length}"
        case "drift":
            return f"pair {bias.pair} turns {size} too {'fast' if bias.size > 0 else 'slowly'}"
        case "scatter":
            what = "one token" if bias.pair is None else f"pair {bias.pair}"
            return f"{what} is {bias.size:.3g} times as far off as storage can explain"
