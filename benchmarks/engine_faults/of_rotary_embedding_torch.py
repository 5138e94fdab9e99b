"""rotary-embedding-torch's fault: a bfloat16 tensor is rotated by bfloat16 positions."""

import torch
from effect import report_angles
from rotary_embedding_torch import RotaryEmbedding

POSITION = 4088  # In bfloat16 this is 4096.


def turned(dtype: torch.dtype) -> torch.Tensor:
    """Where each pair's (1, 0) is at the last position of a sequence."""
    x = torch.tensor([1, 0], dtype=dtype).repeat(POSITION + 1, 64)
    last = RotaryEmbedding(128).rotate_queries_or_keys(x)[-1]
    return torch.view_as_complex(last.float().reshape(-1, 2))


# It is exactly the rotation of another position, so the angles can be had without their wrapping.
rope = RotaryEmbedding(128)
used = rope.get_seq_pos(POSITION + 1, dtype=torch.bfloat16)[-1].item()
errors = abs(used - POSITION) * rope.freqs.detach()
seen = turned(torch.bfloat16) / turned(torch.float32)
assert torch.allclose(seen, torch.polar(torch.ones(64), errors), atol=0.01)
report_angles("positions", "llama-2-7b", errors.numpy(), POSITION)
