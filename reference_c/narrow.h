/* float16 and bfloat16, held in float32 between a load and a store. */
#ifndef ROPECHECK_NARROW_H
#define ROPECHECK_NARROW_H

#include <math.h>
#include <string.h>

#include "ropecheck.h"

static inline uint32_t rc_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float rc_from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline size_t rc_element_size(int dtype) { return dtype == ROPECHECK_FLOAT32 ? 4 : 2; }

/* Clear the low `dropped` bits, rounding to nearest, ties to even. */
static inline float rc_drop_bits(float x, int dropped) {
    uint32_t bits = rc_bits(x);
    bits += (1u << (dropped - 1)) - 1 + ((bits >> dropped) & 1);
    return rc_from_bits(bits >> dropped << dropped);
}

/* The value of `dtype` nearest to x. */
static inline float rc_round_to(int dtype, float x) {
    if (dtype == ROPECHECK_FLOAT32) return x;
    if (isnan(x)) return NAN;
    if (dtype == ROPECHECK_BFLOAT16) return rc_drop_bits(x, 16);
    if (fabsf(x) >= 65520.0f) return copysignf(INFINITY, x);
    if (fabsf(x) < 0x1p-14f) return rintf(x * 0x1p24f) * 0x1p-24f;
    return rc_drop_bits(x, 13);
}

/* The value of `dtype` next to x on the side of zero. */
static inline float rc_truncate_to(int dtype, float x) {
    if (dtype == ROPECHECK_FLOAT32 || isinf(x)) return x;
    if (isnan(x)) return NAN;
    if (dtype == ROPECHECK_BFLOAT16) return rc_from_bits(rc_bits(x) >> 16 << 16);
    if (fabsf(x) >= 65504.0f) return copysignf(65504.0f, x);
    if (fabsf(x) < 0x1p-14f) return truncf(x * 0x1p24f) * 0x1p-24f;
    return rc_from_bits(rc_bits(x) >> 13 << 13);
}

static inline float rc_smallest_normal(int dtype) {
    return dtype == ROPECHECK_FLOAT16 ? 0x1p-14f : 0x1p-126f;
}

/* float16's exponent bias is 112 below float32's, and its fraction 13 bits shorter. */
static inline float rc_load(int dtype, const void *data, size_t index) {
    if (dtype == ROPECHECK_FLOAT32) return ((const float *)data)[index];
    uint32_t stored = ((const uint16_t *)data)[index];
    if (dtype == ROPECHECK_BFLOAT16) return rc_from_bits(stored << 16);
    uint32_t size = stored & 0x7fff;
    uint32_t wide = size >= 0x7c00  ? 0x7f800000 | size << 13
                    : size < 0x0400 ? rc_bits((float)size * 0x1p-24f)
                                    : (size << 13) + (112u << 23);
    return rc_from_bits((stored & 0x8000) << 16 | wide);
}

/* x must already be a value of `dtype`. */
static inline void rc_store(int dtype, void *data, size_t index, float x) {
    if (dtype == ROPECHECK_FLOAT32) {
        ((float *)data)[index] = x;
        return;
    }
    uint32_t wide = rc_bits(x);
    uint32_t stored = wide >> 16;
    if (dtype == ROPECHECK_FLOAT16) {
        uint32_t size = wide & 0x7fffffff;
        stored &= 0x8000;
        stored |= size >= 0x7f800000    ? size >> 13 & 0x7fff
                  : size < (113u << 23) ? (uint32_t)(rc_from_bits(size) * 0x1p24f)
                                        : (size - (112u << 23)) >> 13;
    }
    ((uint16_t *)data)[index] = (uint16_t)stored;
}

#endif
