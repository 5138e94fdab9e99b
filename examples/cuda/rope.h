#ifndef ROPE_H
#define ROPE_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Rotate x, [tokens, heads, head_dim] in host memory, on the GPU. Returns a cudaError_t. */
int rope_cuda(float *x, const int32_t *positions, const float *inv_freq, float mscale, int tokens,
              int heads, int head_dim, int rotary_dim, bool is_neox);

#ifdef __cplusplus
}
#endif

#endif
