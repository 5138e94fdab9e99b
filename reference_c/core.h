/* What the reference's files share and Python does not call. */
#ifndef ROPECHECK_CORE_H
#define ROPECHECK_CORE_H

#include <math.h>

#include "reference.h"

#define RC_TURN 6.283185307179586 /* radians */

/* frequencies.c, in float32 and, through frequencies_f64.c, in float64. */
float rc_effective_theta(const ropecheck_spec *spec, const rc_profile *profile);
float rc_plain_frequency(const rc_profile *profile, float base, int pair, int dim);
void rc_frequencies(const ropecheck_spec *spec, const rc_profile *profile, float *inv_freq);
float rc_magnitude(const ropecheck_spec *spec, const rc_profile *profile);
double rc_effective_theta_f64(const ropecheck_spec *spec, const rc_profile *profile);
void rc_frequencies_f64(const ropecheck_spec *spec, const rc_profile *profile, double *inv_freq);
double rc_magnitude_f64(const ropecheck_spec *spec, const rc_profile *profile);

/* angles.c */
void rc_cos_sin(const rc_profile *profile, float angle, float mscale, float *c, float *s);
/* What a fast sine leaves of the angle, in radians, as it takes off whole turns in float32. */
static inline double rc_less_whole_turns(float angle) {
    float turns = angle * (float)(1 / RC_TURN);
    float fraction = turns - rintf(turns);
    return fraction * RC_TURN;
}
/* One token's position on each axis. A double holds either kind exactly. */
void rc_read_position(const rc_plan *plan, const rc_positions *positions, int64_t token,
                      double *position);
double rc_angle_f64(const rc_plan *plan, const double *position, int pair);
/* Each pair's angle, under a profile whose angles are float32. */
void rc_angle_row(const rc_plan *plan, const double *position, float *angles);
/* Each pair's cos and sin, times mscale. */
void rc_table_row(const rc_plan *plan, const double *position, float mscale, float *c, float *s);

static inline int rc_has_f64_angles(const rc_profile *profile) {
    return profile->frequency == RC_FREQ_F64_ANGLE || profile->frequency == RC_FREQ_F64;
}

/* The magnitude that the rotation's tables carry. narrow-mscale puts it on the input instead. */
static inline float rc_table_scale(const rc_plan *plan) {
    return plan->profile.narrow == RC_NARROW_MSCALE ? 1 : plan->mscale;
}

/* Whether a norm or a query scale acts on this tensor. */
static inline int rc_is_fused(const ropecheck_spec *spec, int tensor) {
    return spec->norm != ROPECHECK_NORM_NONE || (tensor == RC_Q && spec->query_scale_length != 0);
}

/* rotate.c */
/* Turn the pairs of one float32 head. x and y may be the same when the two pairings are. */
void rc_turn_block(const ropecheck_spec *layout, const rc_profile *profile, int dtype,
                   const float *c, const float *s, const float *x, float *y);
/* The whole operation on one head of the plan's type, given the forward rotation's tables. */
void rc_rotate_head(const rc_plan *plan, int tensor, const double *position, const float *c,
                    const float *s, const void *x, void *out);

/* fast_profiles.c, on x86 with AVX2 alone, and for RC_LANES pairs or more. */
enum { RC_LANES = 8 };

/* One token's heads of one tensor, and the tables that turn them. */
typedef struct {
    const float *c, *s, *minus_s;
    int64_t count;
    const char *x;
    char *out;
} rc_heads;

/* Round a row of a table to the data's type, as the profile does. */
void rc_narrow_lanes(const rc_plan *plan, float *table);
/* Write the rotated block of every head. Narrow tables must have been rounded already. */
void rc_turn_lanes(const rc_plan *plan, const rc_heads *heads);

#endif
