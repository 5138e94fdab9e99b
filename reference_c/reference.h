/* The reference rotation. docs/explanation/rotation.md states the same definition in formulas.
 *
 * Every statement rounds once, and the order of the statements is part of the definition. Build
 * with -ffp-contract=off: multiply-adds are fused only where a profile says so.
 */
#ifndef ROPECHECK_REFERENCE_H
#define ROPECHECK_REFERENCE_H

#include <stddef.h>

#include "ropecheck.h"

enum { RC_MAX_PAIRS = 2048, RC_MAX_HEAD_DIM = 4096, RC_MAX_AXES = 8 };

/* Profiles. Each field is an independent choice, and all zeros is the default. */

enum { RC_MATH_ROUNDED, RC_MATH_LIBM, RC_MATH_FAST_SINE };
enum {
    RC_FREQ_INV_POW,
    RC_FREQ_NEG_POW,
    RC_FREQ_EXP_LOG,
    RC_FREQ_ITERATED,
    RC_FREQ_ITERATED_FREQ,
    RC_FREQ_F64_FREQ,
    RC_FREQ_F64_ANGLE,
    RC_FREQ_F64,
    RC_FREQ_POW_RATIO
};
/* Which product of a sum of two stays unrounded. */
enum { RC_FUSE_NONE, RC_FUSE_FIRST, RC_FUSE_SECOND };
enum { RC_MSCALE_F32, RC_MSCALE_FMA, RC_MSCALE_F64 };
enum { RC_FLUSH_OFF, RC_FLUSH_FLOAT32, RC_FLUSH_NARROW };
/* What is held in the data's type. Each includes those before it. */
enum { RC_NARROW_RESULT, RC_NARROW_TABLES, RC_NARROW_PRODUCTS, RC_NARROW_MSCALE };
enum { RC_STORE_NEAREST, RC_STORE_TRUNCATE };

typedef struct {
    int32_t math;
    int32_t frequency;
    int32_t fuse_y0; /* x0*c - x1*s */
    int32_t fuse_y1; /* x0*s + x1*c */
    int32_t fuse_blend; /* slow*ramp + plain*(1 - ramp) */
    int32_t mscale;
    int32_t flush;
    int32_t narrow;
    int32_t store;
    int32_t step_ulps; /* moves the ratio of neighbouring pairs by this many ULP */
} rc_profile;

/* YaRN's helpers. */

float yarn_find_correction_dim(const rc_profile *profile, float num_rotations, int dim, float base,
                               float max_position_embeddings);
void yarn_find_correction_range(const rc_profile *profile, float beta_fast, float beta_slow,
                                int dim, float base, float max_position_embeddings, int truncate,
                                float *low, float *high);
void yarn_linear_ramp_mask(float min, float max, int dim, float *ramp);
float yarn_get_mscale(const rc_profile *profile, float scale, float mscale);
float yarn_get_mscale_full(const rc_profile *profile, float scale, float mscale,
                           float mscale_all_dim);
void compute_yarn_inv_freq(const rc_profile *profile, int dim, float base, float factor,
                           float original_max_position, float beta_fast, float beta_slow,
                           int truncate, int scaled_base, float *inv_freq);

/* The named interfaces. They change nothing when they return an error. */

enum {
    RC_OK,
    RC_NEGATIVE_POSITION,
    RC_Q_LENGTH,
    RC_K_LENGTH,
    RC_X_LENGTH,
    RC_X_MULTIPLE,
    RC_TABLE_LENGTH,
    RC_ROTARY_DIM,
    RC_BASE,
    RC_MAX_SEQ_LEN,
    RC_EMPTY_INPUT,
    RC_SEQ_TOO_LONG
};

typedef struct {
    int32_t code;
    int64_t got, expected;
} rc_status;

rc_status apply_rotary_emb(const rc_profile *profile, int64_t pos, float *q, int64_t q_length,
                           float *k, int64_t k_length, int num_heads, int num_kv_heads,
                           int head_dim, int rotary_dim, float theta);
rc_status apply_rotary_emb_yarn(const rc_profile *profile, int64_t pos, float *x, int64_t length,
                                int rotary_dim, const float *inv_freq, int64_t table_length,
                                float mscale);

/* The caller owns the two tables, each [max_seq_len, d_head/2]. */
typedef struct {
    rc_profile profile;
    int32_t d_head;
    int64_t max_seq_len;
    float base;
    float *cos, *sin;
} rc_rope;

rc_status rope_check(const rc_rope *rope);
void rope_fill_tables(const rc_rope *rope);
rc_status rope_apply(const rc_rope *rope, const float *x, int64_t length, int64_t seq_len,
                     int64_t n_heads, float *out);

/* The batched entry. The spec must be valid, and outlive the plan. */

typedef struct {
    const ropecheck_spec *spec;
    ropecheck_spec layout; /* the spec, with the pairings that its operation reads and writes */
    rc_profile profile;
    int32_t dtype;
    float mscale;
    double mscale_f64;
    float inv_freq[2048];
    double inv_freq_f64[2048];
    float step[8];       /* the formulas with a ratio: that of neighbours on each ladder, */
    float divisor[2048]; /* and what the scaling then divides each pair by */
} rc_plan;

void rc_make_plan(const ropecheck_spec *spec, const rc_profile *profile, int dtype, rc_plan *plan);

/* [axis_count, tokens]. One of the two pointers is NULL. */
typedef struct {
    const int64_t *whole;
    const float *fractional;
    int64_t tokens;
} rc_positions;

enum { RC_Q, RC_K };

/* Apply the spec's operation to x, [tokens, heads, head_dim], which is `tensor`: RC_Q or RC_K.
 * x and out must not overlap. */
void rc_rotate(const rc_plan *plan, const rc_positions *positions, int tensor, int64_t heads,
               const void *x, void *out);

#endif
