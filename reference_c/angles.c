/* From a spec to a plan, and from a plan and a position to angles and tables. */
#include "narrow.h"
#include "real.h"

static int axis_of(const ropecheck_spec *spec, int pair) {
    return spec->axes ? spec->axes[pair] : 0;
}

/* The formulas that reach each pair's frequency from the ratio of neighbouring pairs. All pairs
 * stand on one ladder, unless the spec has exponents: then each axis has its own. */

static int uses_ratio(const rc_profile *profile) {
    return profile->frequency == RC_FREQ_ITERATED || profile->frequency == RC_FREQ_ITERATED_FREQ ||
           profile->frequency == RC_FREQ_POW_RATIO;
}

static int is_on_ladder(const ropecheck_spec *spec, int pair, int axis) {
    return !spec->exponents || axis_of(spec, pair) == axis;
}

/* The mean step of the exponent from one rung of an axis's ladder to the next. */
static double exponent_step(const ropecheck_spec *spec, int axis) {
    if (!spec->exponents) return 2.0 / spec->rotary_dim;
    double first = 0, last = 0;
    int rungs = 0;
    for (int i = 0; i < spec->rotary_dim / 2; i++) {
        if (!is_on_ladder(spec, i, axis)) continue;
        last = spec->exponents[i];
        if (rungs++ == 0) first = last;
    }
    return rungs > 1 ? (last - first) / (rungs - 1) : 0;
}

static void plan_ladder(rc_plan *plan, int axis) {
    const ropecheck_spec *spec = plan->spec;
    const rc_profile *profile = &plan->profile;
    double exponent = exponent_step(spec, axis);
    double base = rc_effective_theta_f64(spec, profile);
    float ratio = real_pow(profile, rc_effective_theta(spec, profile), -(float)exponent);
    float step = rc_from_bits(rc_bits(ratio) + (uint32_t)profile->step_ulps);
    plan->step[axis] = step;
    float repeated = 1;
    for (int i = 0, rung = 0; i < spec->rotary_dim / 2; i++) {
        if (!is_on_ladder(spec, i, axis)) continue;
        double unscaled = 1 / pow(base, rung * exponent);
        float plain = profile->frequency == RC_FREQ_POW_RATIO ? real_pow(profile, step, (float)rung)
                                                              : repeated;
        plan->divisor[i] = (float)(unscaled / plan->inv_freq_f64[i]);
        plan->inv_freq[i] = plain / plan->divisor[i];
        repeated *= step;
        rung++;
    }
}

/* The plan */

static ropecheck_spec layout_of(const ropecheck_spec *spec) {
    ropecheck_spec layout = *spec;
    if (spec->op != ROPECHECK_OP_FORWARD) layout.pairing = spec->output_pairing;
    if (spec->op == ROPECHECK_OP_BACKWARD) layout.output_pairing = spec->pairing;
    return layout;
}

void rc_make_plan(const ropecheck_spec *spec, const rc_profile *profile, int dtype, rc_plan *plan) {
    int formula = profile->frequency;
    plan->spec = spec;
    plan->layout = layout_of(spec);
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
    if (uses_ratio(profile))
        for (int axis = 0; axis < spec->axis_count; axis++) plan_ladder(plan, axis);
}

/* One token's angles */

void rc_read_position(const rc_plan *plan, const rc_positions *positions, int64_t token,
                      double *position) {
    for (int axis = 0; axis < plan->spec->axis_count; axis++) {
        int64_t index = axis * positions->tokens + token;
        position[axis] =
            positions->whole ? (double)positions->whole[index] : positions->fractional[index];
    }
}

/* The subtraction leaves position 0 a positive zero. */
static double signed_position(const ropecheck_spec *spec, double position) {
    return spec->direction > 0 ? position : 0 - position;
}

double rc_angle_f64(const rc_plan *plan, const double *position, int pair) {
    double p = signed_position(plan->spec, position[axis_of(plan->spec, pair)]);
    return p * plan->inv_freq_f64[pair];
}

/* This formula multiplies the position itself down, pair by pair. */
static void iterate_angles(const rc_plan *plan, float *p, float *angles) {
    const ropecheck_spec *spec = plan->spec;
    for (int i = 0; i < spec->rotary_dim / 2; i++) {
        angles[i] = p[axis_of(spec, i)] / plan->divisor[i];
        for (int axis = 0; axis < spec->axis_count; axis++)
            if (is_on_ladder(spec, i, axis)) p[axis] *= plan->step[axis];
    }
}

void rc_angle_row(const rc_plan *plan, const double *position, float *restrict angles) {
    const ropecheck_spec *spec = plan->spec;
    float p[RC_MAX_AXES];
    for (int axis = 0; axis < spec->axis_count; axis++)
        p[axis] = (float)signed_position(spec, position[axis]);
    if (plan->profile.frequency == RC_FREQ_ITERATED) {
        iterate_angles(plan, p, angles);
        return;
    }
    for (int i = 0; i < spec->rotary_dim / 2; i++)
        angles[i] = p[axis_of(spec, i)] * plan->inv_freq[i];
}

/* Tables */

void rc_cos_sin(const rc_profile *profile, float angle, float mscale, float *c, float *s) {
    double wide = profile->math == RC_MATH_FAST_SINE ? rc_less_whole_turns(angle) : angle;
    float cosine = profile->math == RC_MATH_LIBM ? cosf(angle) : (float)cos(wide);
    float sine = profile->math == RC_MATH_LIBM ? sinf(angle) : (float)sin(wide);
    *c = cosine * mscale;
    *s = sine * mscale;
}

void rc_table_row(const rc_plan *plan, const double *position, float mscale, float *c, float *s) {
    int pairs = plan->spec->rotary_dim / 2;
    if (rc_has_f64_angles(&plan->profile)) {
        for (int i = 0; i < pairs; i++) {
            double angle = rc_angle_f64(plan, position, i);
            c[i] = (float)cos(angle) * mscale;
            s[i] = (float)sin(angle) * mscale;
        }
        return;
    }
    float angles[RC_MAX_PAIRS];
    rc_angle_row(plan, position, angles);
    for (int i = 0; i < pairs; i++) rc_cos_sin(&plan->profile, angles[i], mscale, &c[i], &s[i]);
}
