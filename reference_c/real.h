/* The arithmetic of the frequency formulas: float32, or float64 where RC_F64 is defined. */
#ifndef ROPECHECK_REAL_H
#define ROPECHECK_REAL_H

#include <math.h>

#include "core.h"

#ifdef RC_F64
typedef double real;
#define NAMED(name) name##_f64
#define FUSED fma
#define USES_LIBM(profile) ((void)(profile), 0)
#else
typedef float real;
#define NAMED(name) name
#define FUSED fmaf
#define USES_LIBM(profile) ((profile)->math == RC_MATH_LIBM)
#endif

#define TWO_PI ((real)RC_TURN)

static inline real real_pow(const rc_profile *profile, real x, real y) {
    return USES_LIBM(profile) ? powf((float)x, (float)y) : (real)pow(x, y);
}

static inline real real_log(const rc_profile *profile, real x) {
    return USES_LIBM(profile) ? logf((float)x) : (real)log(x);
}

static inline real real_exp(const rc_profile *profile, real x) {
    return USES_LIBM(profile) ? expf((float)x) : (real)exp(x);
}

static inline real real_clamp(real x, real low, real high) {
    return x < low ? low : x > high ? high : x;
}

#endif
