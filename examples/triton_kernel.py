"""A Triton kernel with vLLM's signature. Under Triton's interpreter it needs no GPU:

    TRITON_INTERPRET=1 ropecheck run --model qwen3-8b --port examples/triton_kernel.py:rope \
        --framework torch --args positions,q,k,cos_sin_cache,is_neox --max-tokens 300

On a GPU, leave out TRITON_INTERPRET and --max-tokens, and add `--device cuda`.
"""

import torch
import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def _rotate(
    x: tl.tensor,
    positions: tl.tensor,
    cos_sin_cache: tl.tensor,
    token_stride: int,
    head_stride: int,
    heads: int,
    pairs: int,
    is_neox: tl.constexpr,
    head_block: tl.constexpr,
    pair_block: tl.constexpr,
) -> None:
    """One program for each token."""
    token = tl.program_id(0).to(tl.int64)
    head, pair = tl.arange(0, head_block)[:, None], tl.arange(0, pair_block)[None, :]
    row = cos_sin_cache + tl.load(positions + token) * 2 * pairs
    cos = tl.load(row + pair, mask=pair < pairs).to(tl.float32)
    sin = tl.load(row + pairs + pair, mask=pair < pairs).to(tl.float32)

    start = x + token * token_stride + head * head_stride
    if is_neox:
        first, second = start + pair, start + pair + pairs
    else:
        first, second = start + 2 * pair, start + 2 * pair + 1
    inside = (head < heads) & (pair < pairs)
    x0 = tl.load(first, mask=inside).to(tl.float32)
    x1 = tl.load(second, mask=inside).to(tl.float32)
    tl.store(first, x0 * cos - x1 * sin, mask=inside)
    tl.store(second, x0 * sin + x1 * cos, mask=inside)


def rope(
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    cos_sin_cache: torch.Tensor,
    is_neox: bool,
) -> None:
    """Rotate `[tokens, heads, head_dim]` tensors in place."""
    pairs = cos_sin_cache.shape[1] // 2
    for x in (query, key):
        tokens, heads, _ = x.shape
        blocks = triton.next_power_of_2(heads), triton.next_power_of_2(pairs)
        _rotate[(tokens,)](
            x, positions, cos_sin_cache, x.stride(0), x.stride(1), heads, pairs, is_neox, *blocks
        )
