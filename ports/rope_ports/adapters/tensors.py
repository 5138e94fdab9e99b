"""Between numpy and torch, for the adapters whose engines run on torch."""

from typing import Any

import ml_dtypes
import numpy as np
import torch

from rope_ports.adapters.common import Array


def to_torch(array: Array) -> Any:
    if array.dtype.name == "bfloat16":
        return torch.tensor(np.ascontiguousarray(array).view(np.int16)).view(torch.bfloat16)
    return torch.tensor(np.ascontiguousarray(array))


def to_numpy(tensor: Any) -> Array:
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.contiguous().view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return np.asarray(tensor.contiguous().numpy())
