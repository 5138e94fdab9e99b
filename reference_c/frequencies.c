/* Each pair's frequency, and the magnitude, for every scaling. */
#include "real.h"

/* Unscaled frequencies */

static int inverts_a_power(const rc_profile *profile) {
    return profile->frequency != RC_FREQ_NEG_POW && profile->frequency != RC_FREQ_EXP_LOG;
}

static real usual_exponent(int pair, int dim) { return (real)(2 * pair) / (real)dim; }

/* 1 / (divisor * base^exponent) */
static real divided_frequency(const rc_profile *profile, real base, real exponent, real divisor) {
    if (inverts_a_power(profile)) {
        real power = real_pow(profile, base, exponent);
        real period = divisor * power;
        return 1 / period;
    }
    if (profile->frequency == RC_FREQ_NEG_POW) return real_pow(profile, base, -exponent) / divisor;
    real logarithm = -exponent * real_log(profile, base);
    return real_exp(profile, logarithm) / divisor;
}

real NAMED(rc_plain_frequency)(const rc_profile *profile, real base, int pair, int dim) {
    return divided_frequency(profile, base, usual_exponent(pair, dim), 1);
}

/* YaRN */

real NAMED(yarn_find_correction_dim)(const rc_profile *profile, real num_rotations, int dim,
                                     real base, real max_position_embeddings) {
    real radians = TWO_PI * num_rotations;
    real ratio = max_position_embeddings / radians;
    real numerator = (real)dim * real_log(profile, ratio);
    real denominator = 2 * real_log(profile, base);
    return numerator / denominator;
}

void NAMED(yarn_find_correction_range)(const rc_profile *profile, real beta_fast, real beta_slow,
                                       int dim, real base, real max_position_embeddings,
                                       int truncate, real *low, real *high) {
    real first =
        NAMED(yarn_find_correction_dim)(profile, beta_fast, dim, base, max_position_embeddings);
    real last =
        NAMED(yarn_find_correction_dim)(profile, beta_slow, dim, base, max_position_embeddings);
    *low = real_clamp(truncate ? (real)floor(first) : first, 0, (real)(dim - 1));
    *high = real_clamp(truncate ? (real)ceil(last) : last, 0, (real)(dim - 1));
}

void NAMED(yarn_linear_ramp_mask)(real min, real max, int dim, real *ramp) {
    if (min == max) max += (real)0.001;
    real width = max - min;
    for (int i = 0; i < dim; i++) {
        real distance = (real)i - min;
        ramp[i] = real_clamp(distance / width, 0, 1);
    }
}

real NAMED(yarn_get_mscale)(const rc_profile *profile, real scale, real mscale) {
    if (scale <= 1) return 1;
    real slope = (real)0.1 * mscale;
    real logarithm = real_log(profile, scale);
    if (profile->mscale == RC_MSCALE_FMA) return FUSED(slope, logarithm, 1);
    real growth = slope * logarithm;
    return growth + 1;
}

real NAMED(yarn_get_mscale_full)(const rc_profile *profile, real scale, real mscale,
                                 real mscale_all_dim) {
    return NAMED(yarn_get_mscale)(profile, scale, mscale) /
           NAMED(yarn_get_mscale)(profile, scale, mscale_all_dim);
}

static real yarn_blend(const rc_profile *profile, real slow, real plain, real ramp) {
    real rest = 1 - ramp;
    if (profile->fuse_blend == RC_FUSE_FIRST) return FUSED(slow, ramp, plain * rest);
    if (profile->fuse_blend == RC_FUSE_SECOND) return FUSED(plain, rest, slow * ramp);
    real slow_part = slow * ramp;
    real plain_part = plain * rest;
    return slow_part + plain_part;
}

void NAMED(compute_yarn_inv_freq)(const rc_profile *profile, int dim, real base, real factor,
                                  real original_max_position, real beta_fast, real beta_slow,
                                  int truncate, int scaled_base, real *inv_freq) {
    real low, high;
    NAMED(yarn_find_correction_range)(profile, beta_fast, beta_slow, dim, base,
                                      original_max_position, truncate, &low, &high);
    real *ramp = inv_freq; /* each entry is read just before it is replaced */
    NAMED(yarn_linear_ramp_mask)(low, high, dim / 2, ramp);
    for (int i = 0; i < dim / 2; i++) {
        real exponent = usual_exponent(i, dim);
        real plain = divided_frequency(profile, base, exponent, 1);
        real slow = scaled_base ? divided_frequency(profile, factor * base, exponent, 1)
                                : divided_frequency(profile, base, exponent, factor);
        inv_freq[i] = yarn_blend(profile, slow, plain, ramp[i]);
    }
}

/* llama3. The tests come in this order so that equal factors make a step and divide by nothing. */

static real llama3_frequency(const ropecheck_spec *spec, const rc_profile *profile, real plain) {
    real original = (real)spec->original_max_position, factor = (real)spec->factor;
    real low = (real)spec->low_freq_factor, high = (real)spec->high_freq_factor;
    real wavelength = TWO_PI / plain;
    if (wavelength < original / high) return plain;
    if (wavelength >= original / low) return plain / factor;
    real turns = original / wavelength;
    real above = turns - low;
    real smooth = above / (high - low);
    real rest = 1 - smooth;
    real weighted = rest * plain;
    real slow_part = weighted / factor;
    /* The division leaves only one product for a compiler to fuse. */
    if (profile->fuse_blend != RC_FUSE_NONE) return FUSED(smooth, plain, slow_part);
    real plain_part = smooth * plain;
    return slow_part + plain_part;
}

/* Dynamic NTK and LongRoPE switch at the first length past the original one. */

static int is_extended(const ropecheck_spec *spec) {
    return spec->seq_len > spec->original_max_position;
}

real NAMED(rc_effective_theta)(const ropecheck_spec *spec, const rc_profile *profile) {
    real theta = (real)spec->theta, factor = (real)spec->factor;
    int dim = spec->rotary_dim;
    if (spec->scaling != ROPECHECK_DYNAMIC || !is_extended(spec) || dim == 2) return theta;
    real scaled_length = factor * (real)spec->seq_len;
    real ratio = scaled_length / (real)spec->original_max_position;
    real stretch = ratio - (factor - 1);
    real exponent = (real)dim / (real)(dim - 2);
    return theta * real_pow(profile, stretch, exponent);
}

static real longrope_magnitude(const ropecheck_spec *spec, const rc_profile *profile) {
    double of_table = is_extended(spec) ? spec->long_mscale : spec->short_mscale;
    if (of_table != 0) return (real)of_table;
    if (spec->attention_factor != 0) return (real)spec->attention_factor;
    if (spec->factor <= 1) return 1;
    real growth = real_log(profile, (real)spec->factor) /
                  real_log(profile, (real)spec->original_max_position);
    real square = 1 + growth;
    return (real)sqrt(square);
}

/* A whole spec */

static real pair_frequency(const ropecheck_spec *spec, const rc_profile *profile, real base,
                           int pair) {
    int dim = spec->rotary_dim;
    real exponent = spec->exponents ? (real)spec->exponents[pair] : usual_exponent(pair, dim);
    if (spec->scaling == ROPECHECK_LONGROPE) {
        const double *divisors = is_extended(spec) ? spec->long_factor : spec->short_factor;
        return divided_frequency(profile, base, exponent, (real)divisors[pair]);
    }
    real plain = divided_frequency(profile, base, exponent, 1);
    switch (spec->scaling) {
    case ROPECHECK_LINEAR:
        return plain / (real)spec->factor;
    case ROPECHECK_PROPORTIONAL:
        return pair < (int)(spec->fraction * dim / 2) ? plain / (real)spec->factor : 0;
    case ROPECHECK_LLAMA3:
        return llama3_frequency(spec, profile, plain);
    default:
        return plain;
    }
}

void NAMED(rc_frequencies)(const ropecheck_spec *spec, const rc_profile *profile, real *inv_freq) {
    real base = NAMED(rc_effective_theta)(spec, profile);
    if (spec->scaling == ROPECHECK_YARN) {
        NAMED(compute_yarn_inv_freq)(profile, spec->rotary_dim, base, (real)spec->factor,
                                     (real)spec->original_max_position, (real)spec->beta_fast,
                                     (real)spec->beta_slow, spec->truncate, spec->scaled_base,
                                     inv_freq);
        return;
    }
    for (int i = 0; i < spec->rotary_dim / 2; i++)
        inv_freq[i] = pair_frequency(spec, profile, base, i);
}

real NAMED(rc_magnitude)(const ropecheck_spec *spec, const rc_profile *profile) {
    if (spec->op == ROPECHECK_OP_SHIFT) return 1;
    if (spec->scaling == ROPECHECK_LONGROPE) return longrope_magnitude(spec, profile);
    if (spec->scaling != ROPECHECK_YARN) return 1;
    if (spec->attention_factor != 0) return (real)spec->attention_factor;
    if (spec->mscale != 0 && spec->mscale_all_dim != 0)
        return NAMED(yarn_get_mscale_full)(profile, (real)spec->factor, (real)spec->mscale,
                                           (real)spec->mscale_all_dim);
    return NAMED(yarn_get_mscale)(profile, (real)spec->factor, 1);
}
