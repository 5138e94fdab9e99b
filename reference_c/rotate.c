/* The rotation itself, and the batched entry: the plain loops that define every result. */
#include "narrow.h"
#include "real.h"

/* One value */

static float zero_below(float smallest, float x) {
    return fabsf(x) < smallest ? copysignf(0, x) : x;
}

/* A float32 operand or result. */
static float flushed(const rc_profile *profile, float x) {
    return profile->flush ? zero_below(rc_smallest_normal(ROPECHECK_FLOAT32), x) : x;
}

/* An operand or result in the data's type. */
static float flushed_narrow(const rc_profile *profile, int dtype, float x) {
    return profile->flush == RC_FLUSH_NARROW ? zero_below(rc_smallest_normal(dtype), x) : x;
}

/* x as the profile holds it in the data's type. */
static float narrowed(const rc_profile *profile, int dtype, float x) {
    int truncates = profile->store == RC_STORE_TRUNCATE;
    float held = truncates ? rc_truncate_to(dtype, x) : rc_round_to(dtype, x);
    return flushed_narrow(profile, dtype, held);
}

static float table_entry(const rc_profile *profile, int dtype, float x) {
    return profile->narrow >= RC_NARROW_TABLES ? narrowed(profile, dtype, x) : x;
}

static float intermediate(const rc_profile *profile, int dtype, float x) {
    return profile->narrow >= RC_NARROW_PRODUCTS ? narrowed(profile, dtype, x) : x;
}

static float product(const rc_profile *profile, int dtype, float x, float factor) {
    return intermediate(profile, dtype, flushed(profile, x * factor));
}

/* One pair */

/* x0 * a + x1 * b, as a profile computes it. */
static float sum_of_products(const rc_profile *profile, int dtype, int fuse, float x0, float a,
                             float x1, float b) {
    x0 = flushed(profile, x0);
    x1 = flushed(profile, x1);
    a = table_entry(profile, dtype, a);
    b = table_entry(profile, dtype, b);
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

/* One head's block */

static size_t channel(const ropecheck_spec *spec, int pairing, int pair, int member) {
    int in_block =
        pairing == ROPECHECK_HALF ? pair + member * (spec->rotary_dim / 2) : 2 * pair + member;
    return (size_t)(spec->rotary_offset + in_block);
}

void rc_turn_block(const ropecheck_spec *layout, const rc_profile *profile, int dtype,
                   const float *c, const float *s, const float *x, float *y) {
    for (int i = 0; i < layout->rotary_dim / 2; i++) {
        float x0 = x[channel(layout, layout->pairing, i, 0)];
        float x1 = x[channel(layout, layout->pairing, i, 1)];
        float sine = layout->op == ROPECHECK_OP_BACKWARD ? -s[i] : s[i];
        float y0, y1;
        rotate_pair(profile, dtype, x0, x1, c[i], sine, &y0, &y1);
        y[channel(layout, layout->output_pairing, i, 0)] = y0;
        y[channel(layout, layout->output_pairing, i, 1)] = y1;
    }
}

/* The f64 profile: nothing is rounded before the result. */
static void turn_block_f64(const rc_plan *plan, const double *position, const float *x, float *y) {
    const ropecheck_spec *layout = &plan->layout;
    for (int i = 0; i < layout->rotary_dim / 2; i++) {
        double angle = rc_angle_f64(plan, position, i);
        double c = cos(angle) * plan->mscale_f64;
        double s = sin(angle) * plan->mscale_f64;
        if (layout->op == ROPECHECK_OP_BACKWARD) s = -s;
        double x0 = x[channel(layout, layout->pairing, i, 0)];
        double x1 = x[channel(layout, layout->pairing, i, 1)];
        y[channel(layout, layout->output_pairing, i, 0)] = (float)(x0 * c - x1 * s);
        y[channel(layout, layout->output_pairing, i, 1)] = (float)(x0 * s + x1 * c);
    }
}

/* narrow-mscale: the magnitude, in the data's type, goes on the input. */
static void scale_block(const rc_plan *plan, float *x) {
    const rc_profile *profile = &plan->profile;
    float mscale = narrowed(profile, plan->dtype, plan->mscale);
    float *block = x + plan->spec->rotary_offset;
    for (int i = 0; i < plan->spec->rotary_dim; i++)
        block[i] = product(profile, plan->dtype, flushed(profile, block[i]), mscale);
}

/* What is fused with the rotation */

static void normalise(const rc_plan *plan, int tensor, float *x) {
    const ropecheck_spec *spec = plan->spec;
    const float *weight = tensor == RC_Q ? spec->q_weight : spec->k_weight;
    float sum = 0;
    for (int i = 0; i < spec->head_dim; i++) {
        float square = x[i] * x[i];
        sum += square;
    }
    float mean = sum / (float)spec->head_dim;
    float padded = mean + (float)spec->norm_eps;
    float root = sqrtf(padded);
    float scale = 1 / root;
    for (int i = 0; i < spec->head_dim; i++) {
        float unit = product(&plan->profile, plan->dtype, flushed(&plan->profile, x[i]), scale);
        x[i] = product(&plan->profile, plan->dtype, unit, weight[i]);
    }
}

static void scale_query(const rc_plan *plan, double position, float *x) {
    const ropecheck_spec *spec = plan->spec;
    double counted = fmax(position + (double)spec->query_scale_offset, 0);
    float lengths = (float)(floor(counted / (double)spec->query_scale_length) + 1);
    float growth = (float)spec->query_scale_beta * real_log(&plan->profile, lengths);
    float scale = table_entry(&plan->profile, plan->dtype, growth + 1);
    for (int i = 0; i < spec->head_dim; i++)
        x[i] = product(&plan->profile, plan->dtype, x[i], scale);
}

/* One head */

void rc_rotate_head(const rc_plan *plan, int tensor, const double *position, const float *c,
                    const float *s, const void *x, void *out) {
    const ropecheck_spec *spec = plan->spec;
    const rc_profile *profile = &plan->profile;
    int dtype = plan->dtype, is_fused = rc_is_fused(spec, tensor);
    /* The channels that change. All others are copied, bit for bit. */
    size_t start = is_fused ? 0 : (size_t)spec->rotary_offset;
    size_t stop = is_fused ? (size_t)spec->head_dim : start + (size_t)spec->rotary_dim;
    memcpy(out, x, (size_t)spec->head_dim * rc_element_size(dtype));

    float before[RC_MAX_HEAD_DIM], after[RC_MAX_HEAD_DIM];
    for (size_t i = start; i < stop; i++)
        before[i] = flushed_narrow(profile, dtype, rc_load(dtype, x, i));
    if (spec->norm == ROPECHECK_NORM_BEFORE) normalise(plan, tensor, before);
    for (size_t i = start; i < stop; i++) after[i] = before[i];

    if (profile->frequency == RC_FREQ_F64) {
        turn_block_f64(plan, position, before, after);
    } else {
        if (profile->narrow == RC_NARROW_MSCALE) scale_block(plan, before);
        rc_turn_block(&plan->layout, profile, dtype, c, s, before, after);
    }

    if (is_fused)
        for (size_t i = start; i < stop; i++) after[i] = intermediate(profile, dtype, after[i]);
    if (spec->norm == ROPECHECK_NORM_AFTER) normalise(plan, tensor, after);
    if (tensor == RC_Q && spec->query_scale_length != 0) scale_query(plan, position[0], after);
    for (size_t i = start; i < stop; i++)
        rc_store(dtype, out, i, narrowed(profile, dtype, after[i]));
}

/* The batched entry */

void rc_rotate(const rc_plan *plan, const rc_positions *positions, int tensor, int64_t heads,
               const void *x, void *out) {
    size_t head_bytes = (size_t)plan->spec->head_dim * rc_element_size(plan->dtype);
    double position[RC_MAX_AXES];
    float c[RC_MAX_PAIRS], s[RC_MAX_PAIRS];
    for (int64_t token = 0; token < positions->tokens; token++) {
        rc_read_position(plan, positions, token, position);
        for (int64_t head = 0; head < heads; head++) {
            size_t offset = (size_t)(token * heads + head) * head_bytes;
            if (plan->profile.frequency != RC_FREQ_F64)
                rc_table_row(plan, position, rc_table_scale(plan), c, s);
            rc_rotate_head(plan, tensor, position, c, s, (const char *)x + offset,
                           (char *)out + offset);
        }
    }
}
