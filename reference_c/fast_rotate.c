/* The rotation with shared trig and vector loops. */
#include "core.h"
#include "fast.h"
#include "isa.h"
#include "narrow.h"

/* cos and sin
 *
 * The definition rounds libm's double to float. Any other double that is as close to the truth
 * rounds to the same float, unless it lies next to the midpoint of two floats. So: Taylor series
 * good to a few double ULP, and libm for every result within 256 of them of a midpoint.
 */

BODY uint64_t bits_f64(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

BODY uint32_t is_near_midpoint(double x) {
    return (((uint32_t)bits_f64(x) + 256 - (1u << 28)) & ((1u << 29) - 1)) <= 512;
}

/* Past 2^31 the reduction runs out of digits; below 2^-100 the sine nears the subnormals. */
BODY uint32_t is_out_of_range(float angle) {
    uint32_t size = rc_bits(angle) & 0x7fffffff;
    return (size > (127u + 31) << 23) | (size < (127u - 100) << 23);
}

BODY void cos_sin_series(int math, const float *restrict angles, int count, float *restrict c,
                         float *restrict s) {
    const double shift = 0x1.8p52; /* adding it leaves the nearest integer in the low bits */
    uint32_t doubtful[RC_MAX_PAIRS], any = 0;
    for (int i = 0; i < count; i++) {
        double angle = math == RC_MATH_FAST_SINE ? rc_less_whole_turns(angles[i]) : angles[i];
        double shifted = fma(angle, 0x1.45f306dc9c883p-1, shift); /* 2/pi */
        double quarters = shifted - shift;
        double r = fma(quarters, -0x1.921fb54442d18p0, angle); /* pi/2, in three parts */
        r = fma(quarters, -0x1.1a62633145c07p-54, r);
        r = fma(quarters, 0x1.f1976b7ed8fbcp-110, r);
        double r2 = r * r;
        double odd = -1.0 / 1307674368000, even = 1.0 / 20922789888000;
        odd = fma(odd, r2, 1.0 / 6227020800), even = fma(even, r2, -1.0 / 87178291200);
        odd = fma(odd, r2, -1.0 / 39916800), even = fma(even, r2, 1.0 / 479001600);
        odd = fma(odd, r2, 1.0 / 362880), even = fma(even, r2, -1.0 / 3628800);
        odd = fma(odd, r2, -1.0 / 5040), even = fma(even, r2, 1.0 / 40320);
        odd = fma(odd, r2, 1.0 / 120), even = fma(even, r2, -1.0 / 720);
        odd = fma(odd, r2, -1.0 / 6), even = fma(even, r2, 1.0 / 24);
        double sine = fma(odd * r2, r, r), cosine = fma(fma(even, r2, -0.5), r2, 1);

        uint32_t quadrant = (uint32_t)bits_f64(shifted);
        uint32_t sine_bits = rc_bits((float)sine), cosine_bits = rc_bits((float)cosine);
        uint32_t swap = (sine_bits ^ cosine_bits) & -(quadrant & 1);
        s[i] = rc_from_bits(sine_bits ^ swap ^ (quadrant & 2) << 30);
        c[i] = rc_from_bits(cosine_bits ^ swap ^ ((quadrant + 1) & 2) << 30);
        doubtful[i] =
            is_near_midpoint(sine) | is_near_midpoint(cosine) | is_out_of_range(angles[i]);
        any |= doubtful[i];
    }
    for (int i = 0; any && i < count; i++)
        if (doubtful[i]) rc_cos_sin(&(rc_profile){.math = math}, angles[i], 1, &c[i], &s[i]);
}

#define COS_SIN(name)                                                                              \
    static void name(int math, const float *angles, int count, float *c, float *s) {               \
        if (math == RC_MATH_FAST_SINE) cos_sin_series(RC_MATH_FAST_SINE, angles, count, c, s);     \
        else cos_sin_series(RC_MATH_ROUNDED, angles, count, c, s);                                 \
    }
FOR_AVX2 COS_SIN(cos_sin_avx2)
FOR_AVX512 COS_SIN(cos_sin_avx512)

void rc_cos_sin_fast(int isa, int math, const float *angles, int count, float *c, float *s) {
    /* Without a fused multiply-add in hardware, libm is the faster. */
    if (isa == RC_PORTABLE || math == RC_MATH_LIBM) {
        for (int i = 0; i < count; i++)
            rc_cos_sin(&(rc_profile){.math = math}, angles[i], 1, &c[i], &s[i]);
        return;
    }
    for (int at = 0; at < count; at += RC_MAX_PAIRS) {
        int size = count - at < RC_MAX_PAIRS ? count - at : RC_MAX_PAIRS;
        (isa == RC_AVX512 ? cos_sin_avx512 : cos_sin_avx2)(math, angles + at, size, c + at, s + at);
    }
}

/* Tables */

static void table_row(int isa, const rc_plan *plan, const double *position, float mscale,
                      float *restrict c, float *restrict s) {
    if (rc_has_f64_angles(&plan->profile)) {
        rc_table_row(plan, position, mscale, c, s);
        return;
    }
    int pairs = plan->spec->rotary_dim / 2;
    float angles[RC_MAX_PAIRS];
    rc_angle_row(plan, position, angles);
    rc_cos_sin_fast(isa, plan->profile.math, angles, pairs, c, s);
    if (mscale != 1)
        for (int i = 0; i < pairs; i++) c[i] *= mscale, s[i] *= mscale;
}

void rc_tables_fast(int isa, const rc_plan *plan, const rc_positions *positions, float *c,
                    float *s) {
    int pairs = plan->spec->rotary_dim / 2;
    double position[RC_MAX_AXES];
    for (int64_t token = 0; token < positions->tokens; token++) {
        rc_read_position(plan, positions, token, position);
        table_row(isa, plan, position, plan->mscale, c + token * pairs, s + token * pairs);
    }
}

/* Heads. GCC can fuse the alternating subtract and add of interleaved pairs even under
 * -ffp-contract=off, so both results are written as sums, with a table of negated sines. */

BODY void turn_heads(const ropecheck_spec *spec, const float *restrict c, const float *restrict s,
                     const float *restrict minus_s, int64_t heads, const float *restrict x,
                     float *restrict y) {
    int pairs = spec->rotary_dim / 2, head_dim = spec->head_dim;
    x += spec->rotary_offset, y += spec->rotary_offset;
    for (int64_t head = 0; head < heads; head++, x += head_dim, y += head_dim) {
        if (spec->pairing == ROPECHECK_HALF) {
            for (int i = 0; i < pairs; i++) y[i] = x[i] * c[i] + x[pairs + i] * minus_s[i];
            for (int i = 0; i < pairs; i++) y[pairs + i] = x[i] * s[i] + x[pairs + i] * c[i];
        } else {
            for (int i = 0; i < pairs; i++) {
                y[2 * i] = x[2 * i] * c[i] + x[2 * i + 1] * minus_s[i];
                y[2 * i + 1] = x[2 * i] * s[i] + x[2 * i + 1] * c[i];
            }
        }
    }
}

#define TURN_HEADS(name)                                                                           \
    static void name(const ropecheck_spec *spec, const float *c, const float *s,                   \
                     const float *minus_s, int64_t heads, const float *x, float *y) {              \
        turn_heads(spec, c, s, minus_s, heads, x, y);                                              \
    }
TURN_HEADS(turn_heads_portable)
FOR_AVX2 TURN_HEADS(turn_heads_avx2)
FOR_AVX512 TURN_HEADS(turn_heads_avx512)

/* What all of a token's heads share. */
typedef struct {
    int64_t index;
    double position[RC_MAX_AXES];
    float c[RC_MAX_PAIRS], s[RC_MAX_PAIRS], minus_s[RC_MAX_PAIRS];
} token_row;

static int is_plain_float32(const rc_plan *plan) {
    const rc_profile *profile = &plan->profile;
    return plan->dtype == ROPECHECK_FLOAT32 && plan->layout.pairing == plan->layout.output_pairing &&
           !profile->fuse_y0 && !profile->fuse_y1 && !profile->flush &&
           profile->narrow != RC_NARROW_MSCALE;
}

static int has_lanes(int isa, const rc_plan *plan) {
    return RC_X86 && isa != RC_PORTABLE && plan->spec->rotary_dim / 2 >= RC_LANES;
}

static void rotate_token(int isa, const rc_plan *plan, const token_row *row, int tensor,
                         int64_t heads, const void *x, void *out) {
    const ropecheck_spec *layout = &plan->layout;
    size_t head_bytes = (size_t)layout->head_dim * rc_element_size(plan->dtype);
    const char *from = (const char *)x + (size_t)(row->index * heads) * head_bytes;
    char *to = (char *)out + (size_t)(row->index * heads) * head_bytes;
    if (rc_is_fused(layout, tensor) || !(is_plain_float32(plan) || has_lanes(isa, plan))) {
        for (int64_t head = 0; head < heads; head++, from += head_bytes, to += head_bytes)
            rc_rotate_head(plan, tensor, row->position, row->c, row->s, from, to);
        return;
    }
    if (layout->rotary_dim < layout->head_dim) memcpy(to, from, (size_t)heads * head_bytes);
    int is_backward = layout->op == ROPECHECK_OP_BACKWARD;
    const float *s = is_backward ? row->minus_s : row->s;
    const float *minus_s = is_backward ? row->s : row->minus_s;
#if RC_X86
    if (!is_plain_float32(plan)) {
        rc_turn_lanes(plan, &(rc_heads){row->c, s, minus_s, heads, from, to});
        return;
    }
#endif
    (isa == RC_AVX512 ? turn_heads_avx512
     : isa == RC_AVX2 ? turn_heads_avx2
                      : turn_heads_portable)(layout, row->c, s, minus_s, heads, (const float *)from,
                                             (float *)to);
}

static void fill_row(int isa, const rc_plan *plan, const rc_positions *positions, token_row *row) {
    rc_read_position(plan, positions, row->index, row->position);
    table_row(isa, plan, row->position, rc_table_scale(plan), row->c, row->s);
#if RC_X86
    if (plan->profile.narrow >= RC_NARROW_TABLES && has_lanes(isa, plan)) {
        rc_narrow_lanes(plan, row->c);
        rc_narrow_lanes(plan, row->s);
    }
#endif
    for (int i = 0; i < plan->spec->rotary_dim / 2; i++) row->minus_s[i] = -row->s[i];
}

void rc_rotate_fast(int isa, const rc_plan *plan, const rc_positions *positions, int64_t q_heads,
                    const void *q, void *q_out, int64_t k_heads, const void *k, void *k_out) {
    if (plan->profile.frequency == RC_FREQ_F64) { /* it has no float32 tables to share */
        rc_rotate(plan, positions, RC_Q, q_heads, q, q_out);
        rc_rotate(plan, positions, RC_K, k_heads, k, k_out);
        return;
    }
    token_row row;
    for (row.index = 0; row.index < positions->tokens; row.index++) {
        fill_row(isa, plan, positions, &row);
        rotate_token(isa, plan, &row, RC_Q, q_heads, q, q_out);
        rotate_token(isa, plan, &row, RC_K, k_heads, k, k_out);
    }
}
