/* Loading stored values, and the exact cosine and sine, in shapes that a compiler can vectorise. */
#ifndef ROPECHECK_EXACT_H
#define ROPECHECK_EXACT_H

#include <math.h>
#include <string.h>

#include "isa.h"
#include "ropecheck.h"

typedef struct {
    int precision;
    double smallest_normal, largest;
} format;

BODY format format_of(int dtype) {
    if (dtype == ROPECHECK_FLOAT16) return (format){11, 0x1p-14, 0x1.ffcp15};
    if (dtype == ROPECHECK_BFLOAT16) return (format){8, 0x1p-126, 0x1.fep127};
    return (format){24, 0x1p-126, 0x1.fffffep127};
}

BODY float float_with_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

BODY int64_t bits_of(double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

BODY double double_with_bits(int64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The steps from zero to a stored value, with its sign. A NaN or an infinity stays what it is. */
BODY double rank_of(uint32_t stored, int sign_bit, int32_t infinity) {
    int32_t steps = (int32_t)(stored & ((1u << sign_bit) - 1));
    double size = steps, sign = 1 - 2 * (int32_t)(stored >> sign_bit);
    return sign * (size < infinity ? size : size == infinity ? INFINITY : NAN);
}

BODY float float16_value(uint32_t stored) {
    int32_t exponent = stored >> 10 & 31, fraction = stored & 1023;
    int32_t significand = exponent ? fraction + 1024 : fraction;
    /* The last bit of a float16 is worth 2^(exponent - 25), and float32's bias is 127. */
    float last_bit = float_with_bits((uint32_t)((exponent ? exponent : 1) + 102) << 23);
    float size = (float)significand * last_bit;
    float not_finite = float_with_bits(0x7f800000u | (uint32_t)fraction << 13);
    size = exponent == 31 ? not_finite : size;
    return stored >> 15 ? -size : size;
}

/* The nearest whole number, for sizes below 2^51. */
BODY double nearest(double value) { return (value + 0x1.8p52) - 0x1.8p52; }

/* (head + tail) turns, as -2 to 2 whole quarters and the rest in radians. */
BODY void split_turns(double head, double tail, double *quarters, double *radians) {
    double turns = (head - nearest(head)) + tail;
    turns -= nearest(turns);
    *quarters = nearest(4 * turns);
    *radians = (turns - *quarters / 4) * 6.283185307179586476925;
}

/* Taylor's series, good to 1e-13 within an eighth of a turn, where the next term is 2e-14. The
 * terms are summed in twos, so that few operations wait for one another. */
BODY void exact_cos_sin(double quarters, double a, double *cos, double *sin) {
    double a2 = a * a, a4 = a2 * a2, a8 = a4 * a4;
    double s = (1 - a2 * (1.0 / 6)) + a4 * (1.0 / 120 - a2 * (1.0 / 5040));
    s += a8 * ((1.0 / 362880 - a2 * (1.0 / 39916800)) + a4 * (1.0 / 6227020800));
    s *= a;
    double c = (1 - a2 * (1.0 / 2)) + a4 * (1.0 / 24 - a2 * (1.0 / 720));
    c += a8 * ((1.0 / 40320 - a2 * (1.0 / 3628800)) +
               a4 * (1.0 / 479001600 - a2 * (1.0 / 87178291200)));

    double cos_quarters = 1 - fabs(quarters);
    double sin_quarters = quarters * (2 - fabs(quarters));
    *cos = c * cos_quarters - s * sin_quarters;
    *sin = s * cos_quarters + c * sin_quarters;
}

#endif
