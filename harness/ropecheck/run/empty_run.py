"""A run that has no cases: one that ended in an error, or had nothing to check."""

from contextlib import suppress
from datetime import UTC, datetime

from ropecheck.core.contract import Contract
from ropecheck.core.errors import InputError
from ropecheck.core.port_target import port_name
from ropecheck.core.redaction import redacted
from ropecheck.options.scope import parse_shard
from ropecheck.options.settings import Settings
from ropecheck.results import FORMAT_VERSION, Run, Shard
from ropecheck.run.environment import environment, git_checkout


def shard_of(settings: Settings) -> Shard | None:
    if settings.shard is None:
        return None
    index, count = parse_shard(settings.shard)
    return Shard(index=index, count=count)


def empty_run(settings: Settings, **fields: object) -> Run:
    """`fields` are those of `Run`, such as `error`."""
    reference = settings.reference
    with suppress(InputError):
        reference = settings.reference_name
    run = Run(
        format_version=FORMAT_VERSION,
        passed=False,
        max_ulp=None,
        contract=Contract.parse(settings.contract),
        reference=reference,
        port=port_name(settings.port),
        model=settings.model,
        dtype=settings.case_dtype,
        started=datetime.now(UTC).isoformat(timespec="milliseconds"),
        seconds=0,
        environment=environment("unknown", "unknown"),
        shard=shard_of(settings),
        complete=settings.complete,
        cases=(),
        **git_checkout()._asdict(),
    )
    return redacted(run.replace(**fields))
