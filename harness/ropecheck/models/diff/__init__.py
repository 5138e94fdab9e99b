"""How two models' rotations differ."""

from ropecheck.models.diff.compare import diff_models
from ropecheck.models.diff.results import Difference, Drift, LayerDiff, ModelDiff, Side, WeightOrder

__all__ = ["Difference", "Drift", "LayerDiff", "ModelDiff", "Side", "WeightOrder", "diff_models"]
