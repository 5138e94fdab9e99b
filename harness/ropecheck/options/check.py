"""The options that say how outputs are judged."""

from ropecheck.core.choices import StoredFormat
from ropecheck.options.known_failures import KnownFailure
from ropecheck.options.paths import locate_command, locate_reference
from ropecheck.options.table import OptionGroup, option


def _check_contract(text: str) -> None:
    from ropecheck.core.contract import Contract

    Contract.parse(text)


class CheckOptions(OptionGroup):
    title = "The check"

    contract: str = option(
        "ulp:4",
        "ulp, pair-ulp or budget, and its limit; or rounding, which allows any honest rounding. "
        "A fault fails under every contract.",
        metavar="METRIC[:LIMIT]",
        check=_check_contract,
    )
    reference: str = option(
        "rounded",
        "The reference's arithmetic, in words from `ropecheck profiles`; or your own .c or .so "
        "file.",
        metavar="PROFILE",
        locate=locate_reference,
    )
    complete: bool = option(
        True,
        "End with INCOMPLETE if anything in scope was skipped. --no-complete accepts such skips.",
        negatable=True,
    )
    diagnose: bool = option(
        True, "Look for the cause of a failure.", negatable=True, affects_result=False
    )
    known_failures: tuple[KnownFailure, ...] = option(
        (), "Cases that may fail, each with its reason.", flag="", affects_result=False
    )


class StorageOptions(OptionGroup):
    title = CheckOptions.title

    stored_as: StoredFormat | None = option(
        None, "k was stored in this format and read back.", describes="port"
    )


class CompilerOptions(OptionGroup):
    title = CheckOptions.title

    cc: str | None = option(
        None,
        "Rebuild the reference with this compiler.",
        metavar="COMPILER",
        locate=locate_command,
    )
    cflags: str | None = option(
        None, "Rebuild the reference with these flags.", metavar="FLAGS", may_be_empty=True
    )
