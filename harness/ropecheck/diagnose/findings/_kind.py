"""`FindingKind`: what all findings with one id have in common."""

from dataclasses import dataclass
from typing import Literal

from ropecheck.results.case import Finding, Stage

# What somebody who runs a model can change without changing code.
Setting = Literal["theta", "scaling", "rotary_dim", "context"]


@dataclass(frozen=True, kw_only=True)
class FindingKind:
    """Users' programs rely on ids, so an id is never renamed or reused.

    Attributes:
        stage: the step of the computation that is wrong, if the kind says so.
        meaning, causes, fix: whole sentences, for `ropecheck explain` and the reference page.
        names_cause: False if the finding only describes a symptom.
        is_convention: the outputs differ from the model's, but q·k does not.
        depends_on_history: the failure shows only after certain earlier calls.
        is_flaky: the same call gives different results.
        leaves_garbage: some outputs are arbitrary, and need no further explanation.
        is_self_comparison: it is found by comparing the port with itself, which does not tell
            what the outputs will be.
        quantity: what it changes. A diagnosis never combines two causes that change the same
            quantity, since together they could imitate any value.
        setting: the setting whose wrong value would cause it, for `fixes.in_users_terms`.
    """

    id: str
    stage: Stage | None
    meaning: str
    causes: str
    fix: str
    names_cause: bool = True
    is_convention: bool = False
    depends_on_history: bool = False
    is_flaky: bool = False
    leaves_garbage: bool = False
    is_self_comparison: bool = False
    quantity: str | None = None
    setting: Setting | None = None

    def finding(
        self, message: str, fix: str | None = None, *, stage: Stage | None = None
    ) -> Finding:
        """`message` continues the words "The port". `fix` and `stage` replace the kind's own."""
        return Finding(
            id=self.id,
            message=message,
            fix=fix or self.fix,
            convention=self.is_convention,
            stage=stage or self.stage,
        )

    def matches(self, finding: Finding | None) -> bool:
        return finding is not None and finding.id == self.id
