"""The factor on q that grows with the position, as Ministral 3 and Llama 4 have."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ropecheck.core.errors import InputError
from ropecheck.core.spec import QueryScale
from ropecheck.models.config.layer_keys import LayerKeys
from ropecheck.models.config.scalings import ORIGINAL
from ropecheck.models.keys import KeyValue


class ScaledLayers(NamedTuple):
    scale: QueryScale | None = None
    layers: Literal["rotating", "unrotated"] = "rotating"


def read_query_scale(views: Sequence[LayerKeys]) -> ScaledLayers:
    keys = next(view for view in views if view.rotates)
    config = keys.config
    beta = keys.scaling_key("llama_4_scaling_beta") or config.find("llama_4_scaling", "beta")
    if beta and beta.to(float):
        length = config.find("llama_4_scaling", ORIGINAL) or keys.scaling_key(ORIGINAL)
        if length is None:
            raise InputError(f"{beta.origin} needs {ORIGINAL}; pass --set {ORIGINAL}=N")
        return ScaledLayers(QueryScale(beta.to(float), length.to(int)))
    tuning, beta, length = map(keys.size, ("attn_temperature_tuning", "attn_scale", "floor_scale"))
    if tuning and beta and length and _is_on(tuning) and not all(view.rotates for view in views):
        return ScaledLayers(QueryScale(beta.to(float), length.to(int), offset=1), "unrotated")
    return ScaledLayers()


def _is_on(tuning: KeyValue) -> bool:
    """Llama 4's first configs have 4 for true."""
    return bool(tuning.value) if isinstance(tuning.value, int) else tuning.to(bool)
