/* The named interfaces: argument checks around the core of rotate.c. */
#include <math.h>

#include "core.h"

static rc_status status(int code, int64_t got, int64_t expected) {
    return (rc_status){.code = code, .got = got, .expected = expected};
}

static int is_valid_dim(int dim) { return dim > 0 && dim % 2 == 0 && dim <= 2 * RC_MAX_PAIRS; }

static int is_valid_base(float base) { return isfinite(base) && base > 1; }

static void fill_row(const rc_profile *profile, int64_t pos, int pairs, const float *inv_freq,
                     float mscale, float *c, float *s) {
    for (int i = 0; i < pairs; i++) {
        float angle = (float)pos * inv_freq[i];
        rc_cos_sin(profile, angle, mscale, &c[i], &s[i]);
    }
}

static void rotate_in_place(const rc_profile *profile, int64_t pos, float *x, int64_t heads,
                            int head_dim, int rotary_dim, const float *inv_freq, float mscale) {
    ropecheck_spec spec = {
        .rotary_dim = rotary_dim, .pairing = ROPECHECK_HALF, .output_pairing = ROPECHECK_HALF};
    float c[RC_MAX_PAIRS], s[RC_MAX_PAIRS];
    fill_row(profile, pos, rotary_dim / 2, inv_freq, mscale, c, s);
    for (int64_t head = 0; head < heads; head++) {
        float *channels = x + head * head_dim;
        rc_turn_block(&spec, profile, ROPECHECK_FLOAT32, c, s, channels, channels);
    }
}

/* In place, half pairing */

rc_status apply_rotary_emb(const rc_profile *profile, int64_t pos, float *q, int64_t q_length,
                           float *k, int64_t k_length, int num_heads, int num_kv_heads,
                           int head_dim, int rotary_dim, float theta) {
    int64_t q_expected = (int64_t)num_heads * head_dim;
    int64_t k_expected = (int64_t)num_kv_heads * head_dim;
    if (pos < 0) return status(RC_NEGATIVE_POSITION, pos, 0);
    if (q_length != q_expected) return status(RC_Q_LENGTH, q_length, q_expected);
    if (k_length != k_expected) return status(RC_K_LENGTH, k_length, k_expected);
    if (!is_valid_dim(rotary_dim) || rotary_dim > head_dim)
        return status(RC_ROTARY_DIM, rotary_dim, 0);
    if (!is_valid_base(theta)) return status(RC_BASE, 0, 0);

    float inv_freq[RC_MAX_PAIRS];
    for (int i = 0; i < rotary_dim / 2; i++)
        inv_freq[i] = rc_plain_frequency(profile, theta, i, rotary_dim);
    rotate_in_place(profile, pos, q, num_heads, head_dim, rotary_dim, inv_freq, 1);
    rotate_in_place(profile, pos, k, num_kv_heads, head_dim, rotary_dim, inv_freq, 1);
    return status(RC_OK, 0, 0);
}

rc_status apply_rotary_emb_yarn(const rc_profile *profile, int64_t pos, float *x, int64_t length,
                                int rotary_dim, const float *inv_freq, int64_t table_length,
                                float mscale) {
    if (pos < 0) return status(RC_NEGATIVE_POSITION, pos, 0);
    if (!is_valid_dim(rotary_dim)) return status(RC_ROTARY_DIM, rotary_dim, 0);
    if (length % rotary_dim != 0) return status(RC_X_MULTIPLE, length, rotary_dim);
    if (table_length != rotary_dim / 2)
        return status(RC_TABLE_LENGTH, table_length, rotary_dim / 2);

    rotate_in_place(profile, pos, x, length / rotary_dim, rotary_dim, rotary_dim, inv_freq, mscale);
    return status(RC_OK, 0, 0);
}

/* Cached tables, interleaved pairing */

rc_status rope_check(const rc_rope *rope) {
    if (!is_valid_dim(rope->d_head)) return status(RC_ROTARY_DIM, rope->d_head, 0);
    if (rope->max_seq_len <= 0) return status(RC_MAX_SEQ_LEN, rope->max_seq_len, 1);
    if (!is_valid_base(rope->base)) return status(RC_BASE, 0, 0);
    return status(RC_OK, 0, 0);
}

void rope_fill_tables(const rc_rope *rope) {
    int pairs = rope->d_head / 2;
    rc_profile profile = rope->profile;
    profile.frequency = RC_FREQ_NEG_POW;
    float inv_freq[RC_MAX_PAIRS];
    for (int i = 0; i < pairs; i++)
        inv_freq[i] = rc_plain_frequency(&profile, rope->base, i, rope->d_head);
    for (int64_t pos = 0; pos < rope->max_seq_len; pos++)
        fill_row(&profile, pos, pairs, inv_freq, 1, rope->cos + pos * pairs,
                 rope->sin + pos * pairs);
}

rc_status rope_apply(const rc_rope *rope, const float *x, int64_t length, int64_t seq_len,
                     int64_t n_heads, float *out) {
    if (seq_len <= 0) return status(RC_EMPTY_INPUT, seq_len, 1);
    if (n_heads <= 0) return status(RC_EMPTY_INPUT, n_heads, 1);
    if (seq_len > rope->max_seq_len) return status(RC_SEQ_TOO_LONG, seq_len, rope->max_seq_len);
    int64_t per_head = seq_len * rope->d_head;
    int64_t expected = n_heads > INT64_MAX / per_head ? INT64_MAX : n_heads * per_head;
    if (length != expected) return status(RC_X_LENGTH, length, expected);

    ropecheck_spec spec = {.rotary_dim = rope->d_head,
                           .pairing = ROPECHECK_INTERLEAVED,
                           .output_pairing = ROPECHECK_INTERLEAVED};
    for (int64_t pos = 0; pos < seq_len; pos++) {
        int64_t row = pos * (rope->d_head / 2);
        for (int64_t head = 0; head < n_heads; head++) {
            int64_t offset = (pos * n_heads + head) * rope->d_head;
            rc_turn_block(&spec, &rope->profile, ROPECHECK_FLOAT32, rope->cos + row,
                          rope->sin + row, x + offset, out + offset);
        }
    }
    return status(RC_OK, 0, 0);
}
