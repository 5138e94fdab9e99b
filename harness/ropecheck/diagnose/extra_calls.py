"""Calls that a model's own cases do not include, for faults that those cannot show."""

from typing import cast

from ropecheck.arrays import DType
from ropecheck.cases import for_model
from ropecheck.cases.case import Case
from ropecheck.cases.recipe import Recipe, Span
from ropecheck.diagnose.behaviour import Behaviour
from ropecheck.diagnose.wiring import resized
from ropecheck.spec import RopeSpec


def _length(spec: RopeSpec) -> int:
    return (spec.seq_len if spec.depends_on_length else spec.max_position) or 4096


def _case(name: str, behaviour: Behaviour, dtype: str, *positions: int | Span) -> Case:
    spec = behaviour.spec
    last = _length(spec) - 1
    recipe = Recipe(name=name, spec=spec, positions=(*positions, last), dtype=cast(DType, dtype))
    return recipe.build()


def negative(like: Case) -> Case:
    return _case("negative-positions", Behaviour(spec=like.spec), like.dtype, 1, -1, 2, -257)


def slim_and_large(like: Case) -> Case:
    """As many tokens as a model's largest call, in a head so narrow that they take little time."""
    slim = resized(Behaviour(spec=like.spec), min(like.spec.rotary_dim, 8), rotary_offset=0)
    slim = slim.on(head_dim=slim.spec.rotary_dim, config=None)
    positions = Span(stop=_length(slim.spec), random=for_model.LARGE_CALL - 1)
    return _case("slim-and-large", slim, like.dtype, positions)
