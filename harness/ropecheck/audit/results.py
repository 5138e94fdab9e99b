"""An audit's results: one for each layer in each pass, and the checks that compare no tensors."""

import hashlib
from typing import NamedTuple

import msgspec

from ropecheck.audit.opening import one_line
from ropecheck.core.calls import PortFailure
from ropecheck.results import CaseResult, Finding

_ID_LENGTH = 12


class LayerKey(NamedTuple):
    """Says which result is meant: that of one layer, in one pass over the model.

    Attributes:
        label: the pass, such as "decoding". It is empty for the main pass.
        layer_type: if the model has several.
    """

    layer: int
    label: str = ""
    layer_type: str | None = None

    @property
    def name(self) -> str:
        name = f"layer {self.layer}" + (f" ({self.layer_type})" if self.layer_type else "")
        return f"{self.label}: {name}" if self.label else name

    def stamp(self, result: CaseResult) -> CaseResult:
        """`result` under this layer's name and id, with the fields that reports group by."""
        series = ", ".join(filter(None, (self.label, self.layer_type))) or None
        return msgspec.structs.replace(
            result, id=result_id(self.name), name=self.name, layer=self.layer, series=series
        )


def result_id(name: str) -> str:
    """An id from the name alone, because keys differ in their last bits between machines."""
    return hashlib.sha256(name.encode()).hexdigest()[:_ID_LENGTH]


def _result(name: str, **fields: object) -> CaseResult:
    blank = CaseResult(id=result_id(name), name=name, status="skip", verdict=None, max_ulp=None)
    return msgspec.structs.replace(blank, **fields)


def unchecked(
    name: str, reason: str, elements: int = 0, *, scope_flags: str | None = None
) -> CaseResult:
    """A skip inside the scope, which makes the run incomplete."""
    return _result(
        name, reason=reason, elements=elements, unchecked=elements, scope_flags=scope_flags
    )


def checked(name: str, description: str, finding: Finding | None) -> CaseResult:
    """A check that compares no tensors. It fails if there is a finding."""
    if finding is None:
        return _result(name, status="pass", verdict="match", description=description)
    return _result(
        name,
        status="fail",
        verdict="fault",
        blame="port",
        description=description,
        findings=(finding,),
    )


def crashed(name: str, failure: PortFailure) -> CaseResult:
    kind, reason = failure.kind, one_line(failure)
    return _result(name, status="error", verdict="fault", blame="port", failure=kind, reason=reason)
