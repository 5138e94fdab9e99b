"""Calls that a model's own cases do not include, for faults that those cannot show."""

from typing import cast

from ropecheck.cases import for_model
from ropecheck.cases.case import Case
from ropecheck.cases.positions import context
from ropecheck.cases.recipe import Recipe, Span
from ropecheck.core.arrays import DType
from ropecheck.core.spec import RopeSpec
from ropecheck.diagnose.measure.wiring import at_width

_SLIM_WIDTH = 8


def _last(spec: RopeSpec) -> int:
    return context(spec) - 1 if spec.anchor is None else spec.anchor


def _case(name: str, spec: RopeSpec, dtype: str, *positions: int | Span) -> Case:
    at = (*positions, _last(spec))
    return Recipe(name=name, spec=spec, positions=at, dtype=cast(DType, dtype)).build()


def negative(like: Case) -> Case:
    return _case("negative-positions", like.spec, like.dtype, 1, -1, 2, -257)


def slim_and_large(like: Case) -> Case:
    """As many tokens as a model's largest call, in a head so narrow that they take little time."""
    width = min(like.spec.rotary_dim, _SLIM_WIDTH)
    slim = at_width(like.spec, width, width)
    positions = Span(stop=_last(slim) + 1, random=for_model.LARGE_CALL - 1)
    return _case("slim-and-large", slim, like.dtype, positions)
