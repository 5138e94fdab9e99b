/* The rotation itself, and the batched entry: the plain loops that define every result. */
#include <float.h>

#include "core.h"
#include "narrow.h"

/* One pair */

static float flushed(const rc_profile *profile, float x) {
    return profile->flush && fabsf(x) < FLT_MIN ? copysignf(0, x) : x;
}

static float product(const rc_profile *profile, int dtype, float x, float table) {
    float rounded = flushed(profile, x * table);
    return profile->narrow == RC_NARROW_PRODUCTS ? rc_round_to(dtype, rounded) : rounded;
}

/* x0 * a + x1 * b, as a profile computes it. */
static float sum_of_products(const rc_profile *profile, int dtype, int fuse, float x0, float a,
                             float x1, float b) {
    x0 = flushed(profile, x0);
    x1 = flushed(profile, x1);
    if (profile->narrow != RC_NARROW_RESULT) {
        a = rc_round_to(dtype, a);
        b = rc_round_to(dtype, b);
    }
    float first = product(profile, dtype, x0, a);
    float second = product(profile, dtype, x1, b);
    float sum = fuse == RC_FUSE_FIRST    ? fmaf(x0, a, second)
                : fuse == RC_FUSE_SECOND ? fmaf(x1, b, first)
                                         : first + second;
    return flushed(profile, sum);
}

static void rotate_pair(const rc_profile *profile, int dtype, float x0, float x1, float c, float s,
                        float *y0, float *y1) {
    if (profile->fuse_y0 || profile->fuse_y1 || profile->flush || profile->narrow) {
        *y0 = sum_of_products(profile, dtype, profile->fuse_y0, x0, c, x1, -s);
        *y1 = sum_of_products(profile, dtype, profile->fuse_y1, x0, s, x1, c);
        return;
    }
    float x0_c = x0 * c;
    float x1_s = x1 * s;
    *y0 = x0_c - x1_s;
    float x0_s = x0 * s;
    float x1_c = x1 * c;
    *y1 = x0_s + x1_c;
}

void rc_cos_sin(const rc_profile *profile, float angle, float mscale, float *c, float *s) {
    float cosine = profile->math == RC_MATH_LIBM ? cosf(angle) : (float)cos(angle);
    float sine = profile->math == RC_MATH_LIBM ? sinf(angle) : (float)sin(angle);
    *c = cosine * mscale;
    *s = sine * mscale;
}

/* One head */

static size_t channel(const ropecheck_spec *spec, int pairing, int pair, int member) {
    int in_block =
        pairing == ROPECHECK_HALF ? pair + member * (spec->rotary_dim / 2) : 2 * pair + member;
    return (size_t)(spec->rotary_offset + in_block);
}

void rc_rotate_head(const ropecheck_spec *spec, const rc_profile *profile, int dtype,
                    const float *c, const float *s, const void *x, void *out) {
    for (int i = 0; i < spec->rotary_dim / 2; i++) {
        float x0 = rc_load(dtype, x, channel(spec, spec->pairing, i, 0));
        float x1 = rc_load(dtype, x, channel(spec, spec->pairing, i, 1));
        float y0, y1;
        rotate_pair(profile, dtype, x0, x1, c[i], s[i], &y0, &y1);
        rc_store(dtype, out, channel(spec, spec->output_pairing, i, 0), y0);
        rc_store(dtype, out, channel(spec, spec->output_pairing, i, 1), y1);
    }
}

/* One token's angles */

static int axis_of(const ropecheck_spec *spec, int pair) {
    return spec->axes ? spec->axes[pair] : 0;
}

static double angle_f64(const rc_plan *plan, const int64_t *positions, int64_t axis_stride,
                        int pair) {
    int64_t position = positions[axis_of(plan->spec, pair) * axis_stride];
    return (double)(position * plan->spec->direction) * plan->inv_freq_f64[pair];
}

void rc_table_row(const rc_plan *plan, const int64_t *positions, int64_t axis_stride, float *c,
                  float *s) {
    const ropecheck_spec *spec = plan->spec;
    int formula = plan->profile.frequency;
    if (formula == RC_FREQ_F64_ANGLE || formula == RC_FREQ_F64) {
        for (int i = 0; i < spec->rotary_dim / 2; i++) {
            double angle = angle_f64(plan, positions, axis_stride, i);
            c[i] = (float)cos(angle) * plan->mscale;
            s[i] = (float)sin(angle) * plan->mscale;
        }
        return;
    }
    float position[RC_MAX_AXES];
    for (int axis = 0; axis < spec->axis_count; axis++)
        position[axis] = (float)(positions[axis * axis_stride] * spec->direction);
    for (int i = 0; i < spec->rotary_dim / 2; i++) {
        float p = position[axis_of(spec, i)];
        float angle = formula == RC_FREQ_ITERATED ? p / plan->divisor[i] : p * plan->inv_freq[i];
        rc_cos_sin(&plan->profile, angle, plan->mscale, &c[i], &s[i]);
        /* This formula multiplies the position itself down, pair by pair. */
        if (formula == RC_FREQ_ITERATED)
            for (int axis = 0; axis < spec->axis_count; axis++) position[axis] *= plan->step;
    }
}

/* The batched entry */

static void plan_iteration(rc_plan *plan) {
    const ropecheck_spec *spec = plan->spec;
    const rc_profile *profile = &plan->profile;
    int dim = spec->rotary_dim;
    float step = rc_step(profile, rc_effective_theta(spec, profile), dim);
    plan->step = rc_from_bits(rc_bits(step) + (uint32_t)profile->step_ulps);
    double base = rc_effective_theta_f64(spec, profile);
    float plain = 1;
    for (int i = 0; i < dim / 2; i++) {
        double unscaled = rc_plain_frequency_f64(profile, base, i, dim);
        plan->divisor[i] = (float)(unscaled / plan->inv_freq_f64[i]);
        plan->inv_freq[i] = plain / plan->divisor[i];
        plain *= plan->step;
    }
}

void rc_make_plan(const ropecheck_spec *spec, const rc_profile *profile, int dtype, rc_plan *plan) {
    int formula = profile->frequency;
    plan->spec = spec;
    plan->profile = *profile;
    plan->dtype = dtype;
    plan->mscale_f64 = rc_magnitude_f64(spec, profile);
    plan->mscale =
        profile->mscale == RC_MSCALE_F64 ? (float)plan->mscale_f64 : rc_magnitude(spec, profile);
    if (formula == RC_FREQ_INV_POW || formula == RC_FREQ_NEG_POW || formula == RC_FREQ_EXP_LOG) {
        rc_frequencies(spec, profile, plan->inv_freq);
        return;
    }
    rc_frequencies_f64(spec, profile, plan->inv_freq_f64);
    for (int i = 0; i < spec->rotary_dim / 2; i++) plan->inv_freq[i] = (float)plan->inv_freq_f64[i];
    if (formula == RC_FREQ_ITERATED || formula == RC_FREQ_ITERATED_FREQ) plan_iteration(plan);
}

/* The f64 profile: nothing is rounded before the result. */
static void rotate_head_f64(const rc_plan *plan, const int64_t *positions, int64_t axis_stride,
                            const void *x, void *out) {
    const ropecheck_spec *spec = plan->spec;
    for (int i = 0; i < spec->rotary_dim / 2; i++) {
        double angle = angle_f64(plan, positions, axis_stride, i);
        double c = cos(angle) * plan->mscale_f64;
        double s = sin(angle) * plan->mscale_f64;
        double x0 = rc_load(plan->dtype, x, channel(spec, spec->pairing, i, 0));
        double x1 = rc_load(plan->dtype, x, channel(spec, spec->pairing, i, 1));
        float y0 = (float)(x0 * c - x1 * s);
        float y1 = (float)(x0 * s + x1 * c);
        rc_store(plan->dtype, out, channel(spec, spec->output_pairing, i, 0), y0);
        rc_store(plan->dtype, out, channel(spec, spec->output_pairing, i, 1), y1);
    }
}

void rc_rotate(const rc_plan *plan, const int64_t *positions, int64_t tokens, int64_t heads,
               const void *x, void *out) {
    size_t head_bytes = (size_t)plan->spec->head_dim * rc_element_size(plan->dtype);
    float c[RC_MAX_PAIRS], s[RC_MAX_PAIRS];
    for (int64_t token = 0; token < tokens; token++) {
        for (int64_t head = 0; head < heads; head++) {
            size_t offset = (size_t)(token * heads + head) * head_bytes;
            const char *from = (const char *)x + offset;
            char *to = (char *)out + offset;
            memcpy(to, from, head_bytes);
            if (plan->profile.frequency == RC_FREQ_F64) {
                rotate_head_f64(plan, positions + token, tokens, from, to);
            } else {
                rc_table_row(plan, positions + token, tokens, c, s);
                rc_rotate_head(plan->spec, &plan->profile, plan->dtype, c, s, from, to);
            }
        }
    }
}
