#ifndef ROPECHECK_FLOAT_MODE_H
#define ROPECHECK_FLOAT_MODE_H

/* The settings of the calling thread that change a result. All zeros is IEEE 754's default. */
typedef struct {
    int rounding;   /* to nearest, upward, downward, or toward zero */
    unsigned flush; /* the CPU's own bits that turn subnormal inputs or results into zero */
} rc_float_mode;

rc_float_mode rc_get_float_mode(void);
void rc_set_float_mode(rc_float_mode mode);

#endif
