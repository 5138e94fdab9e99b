"""Writing case files."""

from collections.abc import Iterable
from pathlib import Path

from ropecheck.cases.casefile import write_case
from ropecheck.cases.for_model import model_recipes
from ropecheck.cases.recipe import Recipe
from ropecheck.cases.suite import read_suite
from ropecheck.models.model import Model
from ropecheck.profile import Profile
from ropecheck.tensorfile import SUFFIX


def generate(
    source: str | Path | Model,
    out: str | Path,
    *,
    dtype: str = "float32",
    reference: str = "rounded",
) -> list[Path]:
    """Write the cases of a TOML suite, or those of a model in `dtype`, and return their paths."""
    profile = Profile.parse(reference)
    recipes: Iterable[Recipe] = (
        model_recipes(source, dtype) if isinstance(source, Model) else read_suite(Path(source))
    )
    paths = []
    for recipe in recipes:
        paths.append(Path(out) / (recipe.name + SUFFIX))
        write_case(recipe.build(), paths[-1], profile, marks=recipe)
    return paths
