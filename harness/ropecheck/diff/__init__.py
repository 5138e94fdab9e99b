"""How two models' rotations differ."""

from ropecheck.diff.comparing import diff_models
from ropecheck.diff.results import Difference, Drift, LayerDiff, ModelDiff, Side, WeightOrder

__all__ = ["Difference", "Drift", "LayerDiff", "ModelDiff", "Side", "WeightOrder", "diff_models"]
