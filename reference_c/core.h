/* What the reference's files share and Python does not call. */
#ifndef ROPECHECK_CORE_H
#define ROPECHECK_CORE_H

#include "reference.h"

/* frequencies.c, in float32 and, through frequencies_f64.c, in float64. */
float rc_effective_theta(const ropecheck_spec *spec, const rc_profile *profile);
float rc_step(const rc_profile *profile, float base, int dim);
float rc_plain_frequency(const rc_profile *profile, float base, int pair, int dim);
void rc_frequencies(const ropecheck_spec *spec, const rc_profile *profile, float *inv_freq);
float rc_magnitude(const ropecheck_spec *spec, const rc_profile *profile);
double rc_effective_theta_f64(const ropecheck_spec *spec, const rc_profile *profile);
double rc_plain_frequency_f64(const rc_profile *profile, double base, int pair, int dim);
void rc_frequencies_f64(const ropecheck_spec *spec, const rc_profile *profile, double *inv_freq);
double rc_magnitude_f64(const ropecheck_spec *spec, const rc_profile *profile);

/* rotate.c */
void rc_cos_sin(const rc_profile *profile, float angle, float mscale, float *c, float *s);
/* Rotate one head's block; x and out may be the same when the two pairings are. */
void rc_rotate_head(const ropecheck_spec *spec, const rc_profile *profile, int dtype,
                    const float *c, const float *s, const void *x, void *out);

#endif
