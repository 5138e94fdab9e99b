"""The closed sets of names that users choose from. The pytest plugin loads this without numpy."""

from typing import Literal

DType = Literal["float32", "float16", "bfloat16"]
Framework = Literal["numpy", "torch", "jax", "mlx"]
Layout = Literal["thd", "bthd", "bhtd", "flat"]
NormOrder = Literal["before", "after"]
Operation = Literal["forward", "backward", "shift"]
Pairing = Literal["half", "interleaved"]
StoredFormat = Literal["e4m3", "e4m3fnuz", "e5m2", "int8", "q8_0", "q4_0"]
