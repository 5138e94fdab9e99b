"""A whole diagnosis, from settings to findings and the smallest case that shows them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ropecheck.cases.case import Source
from ropecheck.cases.casefile import write_case
from ropecheck.core.errors import InputError
from ropecheck.core.float_mode import standard_mode
from ropecheck.core.port_target import port_name
from ropecheck.core.profile import Profile
from ropecheck.core.tensorfile import SUFFIX
from ropecheck.diagnose import Explanation
from ropecheck.diagnose.evidence import LARGE_TOKENS
from ropecheck.diagnose.result import Diagnosis
from ropecheck.options.settings import Settings
from ropecheck.results import CaseResult, Verdict
from ropecheck.run.observations import explain, shows_fault
from ropecheck.run.session import Session

_BLAMES_REFERENCE = (
    "The reference has a fault: in {count} of the cases the port is within the budget and the "
    "reference is not."
)


def diagnose_port(
    port: str | Callable[..., Any] = "numpy",
    *cases: object,
    save: str | Path | None = None,
    **settings: Any,
) -> Diagnosis:
    """Name a port's faults; `settings` are the fields of `Settings`, such as `model`."""
    chosen = Settings(port=port, **settings)
    return run_diagnosis(chosen.replace(cases=(*cases, *chosen.cases)), save)


@standard_mode()
def run_diagnosis(settings: Settings, save: str | Path | None = None) -> Diagnosis:
    """The smallest case that shows the top finding goes to `save`, a file or a directory."""
    with Session(settings.replace(known_failures=())) as session:
        selection, profile = session.selection, session.builder.profile
        sources, large = _set_aside_large(selection.sources, selection.model is not None)
        records = [session.check(source) for source in sources]
        # A large call is slow. Once the verdict is settled, a cheap stand-in for it will do.
        is_settled = any(shows_fault(record.result) for record in records)
        if not is_settled:
            records += [session.check(source) for source in large]
        _require_checked([record.result for record in records])

        taken = (s for s, record in zip(sources, records, strict=False) if record.observation)
        like = max(taken, key=lambda source: source.representative, default=sources[0]).load()
        explanation, results = explain(
            records,
            profile,
            session.probe,
            session.decoy_calls,
            extras_like=like if selection.model else None,
            slim_large_call=is_settled and bool(large),
        )
        notes = [
            *(selection.model.warnings if selection.model else ()),
            *selection.notes,
            *explanation.notes,
            *session.port_notes(),
            *session.builder.notes_on(records),
        ]
        if count := sum(result.blame == "reference" for result in results):
            notes.append(_BLAMES_REFERENCE.format(count=count))
        verdicts = [result.verdict for result in results if result.verdict]
        return Diagnosis(
            verdict="fault" if explanation.findings else _gravest(verdicts),
            findings=tuple(explanation.findings),
            port=port_name(settings.port),
            model=settings.model,
            contract=session.builder.contract,
            checked=len(verdicts),
            skipped=len(results) - len(verdicts) + len(selection.left_out),
            failed=verdicts.count("fault"),
            measurements=explanation.measurements(like),
            saved=_save(explanation, Path(save), profile) if save and explanation.findings else (),
            notes=tuple(notes),
        )


def _set_aside_large(sources: list[Source], of_model: bool) -> tuple[list[Source], list[Source]]:
    """The cases to check first, and a model's large ones."""
    small = [source for source in sources if source.tokens <= LARGE_TOKENS]
    if not (of_model and small):
        return sources, []
    return small, [source for source in sources if source.tokens > LARGE_TOKENS]


def _require_checked(results: Sequence[CaseResult]) -> None:
    for result in results:
        if result.status == "error" and result.verdict is None:
            raise InputError(f"{result.name}: {result.reason}")
    if all(result.status == "skip" for result in results):
        why = results[0].reason if results else "every case was left out"
        raise InputError(f"nothing was checked: {why}")


def _gravest(verdicts: Sequence[Verdict]) -> Verdict:
    return max(verdicts, key=("match", "rounding", "fault").index)


def _save(explanation: Explanation, target: Path, profile: Profile) -> tuple[str, ...]:
    """A fault that needs an earlier call is saved as a group of two, which run in order."""
    calls = explanation.smallest_calls()
    stem = target / f"{explanation.findings[0].id}-{calls[-1].id[:8]}"
    if target.suffix.lower() == SUFFIX:
        stem = target.with_suffix("")
    paths = []
    for step, case in enumerate(calls, 1):
        name = f"{stem.name}@{step}" if len(calls) > 1 else stem.name
        paths.append(stem.with_name(name + SUFFIX))
        write_case(case, paths[-1], profile)
    return tuple(map(str, paths))
