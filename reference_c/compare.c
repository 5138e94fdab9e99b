/* ULP distances: the definition, and a one-pass vector kernel that gives the same answer. */
#include "fast.h"
#include "isa.h"

#define SIGN 0x80000000u

static const uint32_t BIN_ENDS[RC_BINS] = {0,   1,    2,     3,              4,         16,
                                           256, 4096, 65536, UINT32_MAX - 1, UINT32_MAX};

static uint32_t infinity_of(int dtype) {
    return dtype == ROPECHECK_FLOAT32 ? 0x7f800000 : dtype == ROPECHECK_FLOAT16 ? 0x7c00 : 0x7f80;
}

/* An element with its sign in bit 31. The rest counts the values between it and zero. */
BODY uint32_t widened(int dtype, const void *data, int64_t index) {
    if (dtype == ROPECHECK_FLOAT32) return ((const uint32_t *)data)[index];
    uint32_t stored = ((const uint16_t *)data)[index];
    return (stored & 0x8000) << 16 | (stored & 0x7fff);
}

/* The definition */

BODY uint32_t distance(uint32_t a, uint32_t b, uint32_t infinity) {
    uint32_t size_a = a & ~SIGN, size_b = b & ~SIGN;
    if (a == b || (size_a > infinity && size_b > infinity)) return 0;
    if (size_a >= infinity || size_b >= infinity) return UINT32_MAX;
    if ((a ^ b) & SIGN) return size_a + size_b;
    return size_a > size_b ? size_a - size_b : size_b - size_a;
}

void rc_distances(int dtype, const void *a, const void *b, int64_t count, uint32_t *distances) {
    uint32_t infinity = infinity_of(dtype);
    for (int64_t i = 0; i < count; i++)
        distances[i] = distance(widened(dtype, a, i), widened(dtype, b, i), infinity);
}

static void compare_range(int dtype, const void *a, const void *b, int64_t start, int64_t stop,
                          uint32_t limit, rc_comparison *result) {
    for (int64_t i = start; i < stop; i++) {
        uint32_t apart = distance(widened(dtype, a, i), widened(dtype, b, i), infinity_of(dtype));
        int bin = 0;
        while (apart > BIN_ENDS[bin]) bin++;
        result->histogram[bin]++;
        result->over += apart > limit;
        if (apart > result->max) result->max = apart, result->where = i;
    }
}

rc_comparison rc_compare(int dtype, const void *a, const void *b, int64_t count, uint32_t limit) {
    rc_comparison result = {0};
    compare_range(dtype, a, b, 0, count, limit, &result);
    return result;
}

/* The kernel
 *
 * A block's distances are taken as if all values were finite, and counted in five 6-bit fields of
 * one word for each lane, which is right if they are all 0 to 4. The block's largest size and
 * distance then show whether either assumption failed, and only then is it counted again, from
 * the cache. The loops have no branch, so that the compiler turns them into vector code.
 */

enum { LANES = 32, ROWS = 32, BLOCK = LANES * ROWS, FIELD_BITS = 6, SMALL = 4 };

BODY uint32_t larger(uint32_t a, uint32_t b) { return a > b ? a : b; }
BODY uint32_t smaller(uint32_t a, uint32_t b) { return a < b ? a : b; }

BODY int count_above(const uint32_t *distances, uint32_t limit) {
    int count = 0;
    for (int i = 0; i < BLOCK; i++) count += distances[i] > limit;
    return count;
}

BODY void add_small_counts(const uint32_t *fields, uint32_t limit, rc_comparison *result) {
    for (uint32_t bin = 0; bin <= SMALL; bin++) {
        uint32_t count = 0;
        for (int lane = 0; lane < LANES; lane++)
            count += fields[lane] >> (FIELD_BITS * bin) & ((1u << FIELD_BITS) - 1);
        result->histogram[bin] += count;
        if (bin > limit) result->over += count;
    }
}

BODY void add_any_counts(const uint32_t *distances, uint32_t limit, rc_comparison *result) {
    int left = BLOCK;
    for (int bin = 0; left; bin++) {
        int above = count_above(distances, BIN_ENDS[bin]);
        result->histogram[bin] += left - above;
        left = above;
    }
    result->over += count_above(distances, limit);
}

BODY void compare_block(int dtype, const void *a, const void *b, int64_t start, uint32_t limit,
                        rc_comparison *result) {
    uint32_t distances[BLOCK], fields[LANES] = {0}, sizes[LANES] = {0}, maxima[LANES] = {0};
    for (int row = 0; row < BLOCK; row += LANES) {
#pragma GCC unroll 1 /* unrolled first, this loop would not be seen as one vector operation */
        for (int lane = 0; lane < LANES; lane++) {
            uint32_t x = widened(dtype, a, start + row + lane);
            uint32_t y = widened(dtype, b, start + row + lane);
            uint32_t far = larger(x & ~SIGN, y & ~SIGN), near = smaller(x & ~SIGN, y & ~SIGN);
            uint32_t apart = (x ^ y) & SIGN ? far + near : far - near;
            distances[row + lane] = apart;
            fields[lane] += 1u << (FIELD_BITS * smaller(apart, SMALL));
            sizes[lane] = larger(sizes[lane], far);
            maxima[lane] = larger(maxima[lane], apart);
        }
    }
    uint32_t size = 0, max = 0;
#pragma GCC unroll 1
    for (int lane = 0; lane < LANES; lane++)
        size = larger(size, sizes[lane]), max = larger(max, maxima[lane]);
    if (size >= infinity_of(dtype)) {
        compare_range(dtype, a, b, start, start + BLOCK, limit, result);
        return;
    }
    if (max == 0) result->histogram[0] += BLOCK;
    else if (max <= SMALL) add_small_counts(fields, limit, result);
    else add_any_counts(distances, limit, result);
    if (max > result->max) {
        int at = 0;
        while (distances[at] != max) at++;
        result->max = max, result->where = start + at;
    }
}

#define COMPARE_BLOCKS(name)                                                                       \
    static void name(int dtype, const void *a, const void *b, int64_t count, uint32_t limit,       \
                     rc_comparison *result) {                                                      \
        for (int64_t start = 0; start < count; start += BLOCK) {                                   \
            if (dtype == ROPECHECK_FLOAT32) /* a constant here specialises the inlined loop */     \
                compare_block(ROPECHECK_FLOAT32, a, b, start, limit, result);                      \
            else                                                                                   \
                compare_block(dtype, a, b, start, limit, result);                                  \
        }                                                                                          \
    }
COMPARE_BLOCKS(compare_portable)
FOR_AVX2 COMPARE_BLOCKS(compare_avx2)
FOR_AVX512 COMPARE_BLOCKS(compare_avx512)

rc_comparison rc_compare_fast(int isa, int dtype, const void *a, const void *b, int64_t count,
                              uint32_t limit) {
    rc_comparison result = {0};
    int64_t whole = count - count % BLOCK;
    (isa == RC_AVX512 ? compare_avx512
     : isa == RC_AVX2 ? compare_avx2
                      : compare_portable)(dtype, a, b, whole, limit, &result);
    compare_range(dtype, a, b, whole, count, limit, &result);
    return result;
}
