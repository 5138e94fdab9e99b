/* rc_rotate_head for every type and profile, eight pairs at a time, where nothing is fused.
 *
 * Each function does to eight values what its namesake in rotate.c does to one. Every CPU with
 * AVX2 also has F16C's conversions.
 */
#include "core.h"
#include "isa.h"
#include "narrow.h"

#if RC_X86
#include <immintrin.h>

#define FOR_LANES __attribute__((target("avx2,fma,f16c")))
#define LANE_BODY FOR_LANES BODY

/* Eight values */

LANE_BODY __m256 zero_below(float smallest, __m256 x) {
    __m256 size = _mm256_andnot_ps(_mm256_set1_ps(-0.0f), x);
    __m256 is_below = _mm256_cmp_ps(size, _mm256_set1_ps(smallest), _CMP_LT_OQ);
    return _mm256_xor_ps(x, _mm256_and_ps(size, is_below));
}

LANE_BODY __m256 flushed(rc_profile profile, __m256 x) {
    return profile.flush ? zero_below(rc_smallest_normal(ROPECHECK_FLOAT32), x) : x;
}

LANE_BODY __m256 flushed_narrow(rc_profile profile, int dtype, __m256 x) {
    return profile.flush == RC_FLUSH_NARROW ? zero_below(rc_smallest_normal(dtype), x) : x;
}

LANE_BODY __m128i to_float16(rc_profile profile, __m256 x) {
    return profile.store == RC_STORE_TRUNCATE ? _mm256_cvtps_ph(x, _MM_FROUND_TO_ZERO)
                                              : _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
}

/* The upper half of each lane is the bfloat16. A NaN stays one: its lower half is zero, as it
 * comes from a bfloat16 or from the CPU. */
LANE_BODY __m256i to_bfloat16(rc_profile profile, __m256 x) {
    __m256i bits = _mm256_castps_si256(x);
    if (profile.store == RC_STORE_TRUNCATE) return bits;
    __m256i is_odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    return _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), is_odd);
}

LANE_BODY __m256i upper_halves(__m256i lanes) {
    return _mm256_andnot_si256(_mm256_set1_epi32(0xffff), lanes);
}

LANE_BODY __m256 narrowed(rc_profile profile, int dtype, __m256 x) {
    if (dtype == ROPECHECK_FLOAT16) x = _mm256_cvtph_ps(to_float16(profile, x));
    if (dtype == ROPECHECK_BFLOAT16) x = _mm256_castsi256_ps(upper_halves(to_bfloat16(profile, x)));
    return flushed_narrow(profile, dtype, x);
}

LANE_BODY __m256 product(rc_profile profile, int dtype, __m256 x, __m256 factor) {
    __m256 rounded = flushed(profile, _mm256_mul_ps(x, factor));
    return profile.narrow >= RC_NARROW_PRODUCTS ? narrowed(profile, dtype, rounded) : rounded;
}

LANE_BODY __m256 sum_of_products(rc_profile profile, int dtype, int fuse, __m256 x0, __m256 a,
                                 __m256 x1, __m256 b) {
    __m256 sum = fuse == RC_FUSE_FIRST    ? _mm256_fmadd_ps(x0, a, product(profile, dtype, x1, b))
                 : fuse == RC_FUSE_SECOND ? _mm256_fmadd_ps(x1, b, product(profile, dtype, x0, a))
                                          : _mm256_add_ps(product(profile, dtype, x0, a),
                                                          product(profile, dtype, x1, b));
    return flushed(profile, sum);
}

/* Memory */

LANE_BODY __m256 load(int dtype, const char *block, int index) {
    if (dtype == ROPECHECK_FLOAT32) return _mm256_loadu_ps((const float *)block + index);
    __m128i stored = _mm_loadu_si128((const __m128i_u *)((const uint16_t *)block + index));
    if (dtype == ROPECHECK_FLOAT16) return _mm256_cvtph_ps(stored);
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(stored), 16));
}

/* Eight values to `first` and eight to `second`. */
LANE_BODY void store(rc_profile profile, int dtype, char *block, int first, int second, __m256 a,
                     __m256 b) {
    if (dtype == ROPECHECK_FLOAT32) {
        _mm256_storeu_ps((float *)block + first, a);
        _mm256_storeu_ps((float *)block + second, b);
        return;
    }
    __m128i of_a, of_b;
    if (dtype == ROPECHECK_FLOAT16) {
        of_a = to_float16(profile, a), of_b = to_float16(profile, b);
    } else {
        __m256i packed = _mm256_packus_epi32(_mm256_srli_epi32(to_bfloat16(profile, a), 16),
                                             _mm256_srli_epi32(to_bfloat16(profile, b), 16));
        packed = _mm256_permute4x64_epi64(packed, _MM_SHUFFLE(3, 1, 2, 0));
        of_a = _mm256_castsi256_si128(packed), of_b = _mm256_extracti128_si256(packed, 1);
    }
    _mm_storeu_si128((__m128i_u *)((uint16_t *)block + first), of_a);
    _mm_storeu_si128((__m128i_u *)((uint16_t *)block + second), of_b);
}

/* Shuffles work within each half of a vector. This puts the quarters back in order. */
LANE_BODY __m256 swap_middle_quarters(__m256 x) {
    return _mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(x), _MM_SHUFFLE(3, 1, 2, 0)));
}

/* Two neighbouring bfloat16 values are the halves of one 32-bit lane, and need no shuffle. */
LANE_BODY void load_pairs(int dtype, int pairing, int pairs, const char *block, int pair,
                          __m256 *x0, __m256 *x1) {
    if (pairing == ROPECHECK_HALF) {
        *x0 = load(dtype, block, pair), *x1 = load(dtype, block, pairs + pair);
    } else if (dtype == ROPECHECK_BFLOAT16) {
        __m256i both = _mm256_loadu_si256((const __m256i_u *)((const uint16_t *)block + 2 * pair));
        *x0 = _mm256_castsi256_ps(_mm256_slli_epi32(both, 16));
        *x1 = _mm256_castsi256_ps(upper_halves(both));
    } else {
        __m256 low = load(dtype, block, 2 * pair), high = load(dtype, block, 2 * pair + RC_LANES);
        *x0 = swap_middle_quarters(_mm256_shuffle_ps(low, high, _MM_SHUFFLE(2, 0, 2, 0)));
        *x1 = swap_middle_quarters(_mm256_shuffle_ps(low, high, _MM_SHUFFLE(3, 1, 3, 1)));
    }
}

LANE_BODY void store_pairs(rc_profile profile, int dtype, int pairing, int pairs, char *block,
                           int pair, __m256 y0, __m256 y1) {
    if (profile.flush == RC_FLUSH_NARROW)
        y0 = narrowed(profile, dtype, y0), y1 = narrowed(profile, dtype, y1);
    if (pairing == ROPECHECK_HALF) {
        store(profile, dtype, block, pair, pairs + pair, y0, y1);
    } else if (dtype == ROPECHECK_BFLOAT16) {
        __m256i both = _mm256_or_si256(_mm256_srli_epi32(to_bfloat16(profile, y0), 16),
                                       upper_halves(to_bfloat16(profile, y1)));
        _mm256_storeu_si256((__m256i_u *)((uint16_t *)block + 2 * pair), both);
    } else if (dtype == ROPECHECK_FLOAT16) {
        __m128i first = to_float16(profile, y0), second = to_float16(profile, y1);
        __m128i_u *to = (__m128i_u *)((uint16_t *)block + 2 * pair);
        _mm_storeu_si128(to, _mm_unpacklo_epi16(first, second));
        _mm_storeu_si128(to + 1, _mm_unpackhi_epi16(first, second));
    } else {
        y0 = swap_middle_quarters(y0), y1 = swap_middle_quarters(y1);
        store(profile, dtype, block, 2 * pair, 2 * pair + RC_LANES, _mm256_unpacklo_ps(y0, y1),
              _mm256_unpackhi_ps(y0, y1));
    }
}

/* Heads */

LANE_BODY __m256 operand(rc_profile profile, int dtype, __m256 x, __m256 mscale) {
    x = flushed(profile, flushed_narrow(profile, dtype, x));
    return profile.narrow == RC_NARROW_MSCALE ? product(profile, dtype, x, mscale) : x;
}

LANE_BODY void turn_heads(rc_profile profile, int dtype, const rc_plan *plan,
                          const rc_heads *heads) {
    const ropecheck_spec layout = plan->layout;
    const rc_heads on = *heads; /* copies, which no store can change */
    int pairs = layout.rotary_dim / 2;
    size_t head_bytes = (size_t)layout.head_dim * rc_element_size(dtype);
    size_t offset = (size_t)layout.rotary_offset * rc_element_size(dtype);
    __m256 mscale = narrowed(profile, dtype, _mm256_set1_ps(plan->mscale));
    for (int64_t head = 0; head < on.count; head++, offset += head_bytes) {
        for (int next = 0; next < pairs; next += RC_LANES) {
            /* The last eight may overlap those before them, which are then computed twice. */
            int pair = next + RC_LANES <= pairs ? next : pairs - RC_LANES;
            __m256 x0, x1;
            load_pairs(dtype, layout.pairing, pairs, on.x + offset, pair, &x0, &x1);
            x0 = operand(profile, dtype, x0, mscale), x1 = operand(profile, dtype, x1, mscale);
            __m256 c = _mm256_loadu_ps(on.c + pair), s = _mm256_loadu_ps(on.s + pair);
            __m256 minus_s = _mm256_loadu_ps(on.minus_s + pair);
            __m256 y0 = sum_of_products(profile, dtype, profile.fuse_y0, x0, c, x1, minus_s);
            __m256 y1 = sum_of_products(profile, dtype, profile.fuse_y1, x0, s, x1, c);
            store_pairs(profile, dtype, layout.output_pairing, pairs, on.out + offset, pair, y0, y1);
        }
    }
}

/* Constants take the branches out of the loop, so the usual profiles get loops of their own. */
LANE_BODY void turn_heads_of(int dtype, const rc_plan *plan, const rc_heads *heads) {
    rc_profile profile = plan->profile;
    rc_profile usual = {.fuse_y0 = profile.fuse_y0, .fuse_y1 = profile.fuse_y1};
    if (profile.flush || profile.store) {
        turn_heads(profile, dtype, plan, heads);
    } else if (profile.narrow == RC_NARROW_MSCALE) {
        usual.narrow = RC_NARROW_MSCALE;
        turn_heads(usual, dtype, plan, heads);
    } else if (profile.narrow == RC_NARROW_PRODUCTS && dtype != ROPECHECK_FLOAT32) {
        usual.narrow = RC_NARROW_PRODUCTS;
        turn_heads(usual, dtype, plan, heads);
    } else {
        turn_heads(usual, dtype, plan, heads);
    }
}

FOR_LANES void rc_turn_lanes(const rc_plan *plan, const rc_heads *heads) {
    if (plan->dtype == ROPECHECK_FLOAT32) turn_heads_of(ROPECHECK_FLOAT32, plan, heads);
    else if (plan->dtype == ROPECHECK_FLOAT16) turn_heads_of(ROPECHECK_FLOAT16, plan, heads);
    else turn_heads_of(ROPECHECK_BFLOAT16, plan, heads);
}

FOR_LANES void rc_narrow_lanes(const rc_plan *plan, float *table) {
    int pairs = plan->spec->rotary_dim / 2;
    for (int next = 0; next < pairs; next += RC_LANES) {
        float *entries = table + (next + RC_LANES <= pairs ? next : pairs - RC_LANES);
        _mm256_storeu_ps(entries, narrowed(plan->profile, plan->dtype, _mm256_loadu_ps(entries)));
    }
}

#endif
