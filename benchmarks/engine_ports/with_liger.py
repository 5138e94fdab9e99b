"""Liger's Triton kernel, under Triton's interpreter. It is given its tables."""

import os
from typing import Any

os.environ["TRITON_INTERPRET"] = "1"

import torch
from liger_kernel.transformers.rope import liger_rotary_pos_emb

import ropecheck
from ropecheck import RopeSpec, Unsupported


@ropecheck.port(args="q,k,cos_full,sin_full,spec", layout="bhtd", framework="torch")
def port(q: Any, k: Any, cos: Any, sin: Any, spec: RopeSpec) -> Any:
    if spec.pairing != "half" or spec.rotary_offset:
        raise Unsupported("this kernel rotates halves at the start of a head")
    if q.dtype == torch.bfloat16:
        raise Unsupported("Triton's interpreter does not compute in bfloat16")
    return liger_rotary_pos_emb(q, k, cos, sin)
