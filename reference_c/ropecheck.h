/* The interface between ropecheck and a port in a shared library.
 *
 * Export ropecheck_port, and optionally ropecheck_port_flags. Then:
 *
 *     cc -shared -fPIC -I"$(ropecheck include)" port.c -o port.so -lm
 *     ropecheck run --port ./port.so
 *
 * Fields are only ever added at the end of ropecheck_spec and ropecheck_call, and a port is handed
 * a rotation that needs a later field only if its flags say that it reads it. So a built port
 * keeps working.
 */
#ifndef ROPECHECK_H
#define ROPECHECK_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { ROPECHECK_FLOAT32, ROPECHECK_FLOAT16, ROPECHECK_BFLOAT16 };

/* Pair i is channels (i, i + rotary_dim/2) or (2i, 2i + 1) of the rotated block. */
enum { ROPECHECK_HALF, ROPECHECK_INTERLEAVED };

enum {
    ROPECHECK_UNSCALED,
    ROPECHECK_LINEAR,
    ROPECHECK_DYNAMIC,
    ROPECHECK_YARN,
    ROPECHECK_LLAMA3,
    ROPECHECK_LONGROPE,
    ROPECHECK_PROPORTIONAL
};

/* BACKWARD takes the gradients of the outputs to those of the inputs. SHIFT moves outputs by
 * `positions` more, and does not apply the magnitude again. The rest of the spec describes the
 * forward rotation in each case. */
enum { ROPECHECK_OP_FORWARD, ROPECHECK_OP_BACKWARD, ROPECHECK_OP_SHIFT };

/* RMSNorm over each whole head: x / sqrt(mean(x * x) + norm_eps) * weight. */
enum { ROPECHECK_NORM_NONE, ROPECHECK_NORM_BEFORE, ROPECHECK_NORM_AFTER };

/* A number that the scaling does not use, or that the config does not give, is 0. */
typedef struct {
    int32_t head_dim;
    int32_t rotary_dim;     /* the rotated block's width */
    int32_t rotary_offset;  /* and its first channel; all other channels are copied */
    int32_t pairing;        /* of the input */
    int32_t output_pairing; /* where the results go */
    int32_t direction;      /* 1 or -1 */
    int32_t scaling;
    int32_t axis_count;     /* rows of positions; 1 unless the model has M-RoPE */
    const int32_t *axes;    /* [rotary_dim/2]: the row that each pair reads; NULL means row 0 */
    double theta;
    double factor;
    int64_t original_max_position;
    int64_t seq_len;                          /* dynamic, LongRoPE */
    double attention_factor;                  /* YaRN, LongRoPE */
    double beta_fast, beta_slow;              /* YaRN */
    double mscale, mscale_all_dim;            /* YaRN */
    int32_t truncate, scaled_base;            /* YaRN, as booleans */
    double low_freq_factor, high_freq_factor; /* llama3 */
    const double *short_factor, *long_factor; /* LongRoPE, [rotary_dim/2] */
    double short_mscale, long_mscale;         /* LongRoPE */
    double fraction;                          /* proportional */
    const double *exponents; /* [rotary_dim/2]: of 1/theta; NULL means 2i / rotary_dim */
    int32_t op;
    int32_t norm;
    double norm_eps;
    const float *q_weight, *k_weight; /* the norm's, [head_dim] */
    /* Last, q times 1 + beta * ln(1 + floor(max(position + offset, 0) / length)). */
    double query_scale_beta;
    int64_t query_scale_length, query_scale_offset; /* length is 0 if there is no such scale */
} ropecheck_spec;

/* [batch * tokens, heads, head_dim]. Channels are adjacent; strides count elements. */
typedef struct {
    void *in;  /* leave it alone, unless it is also `out` */
    void *out; /* poisoned: write every channel, unless the port is ROPECHECK_IN_PLACE */
    int64_t heads;
    int64_t token_stride; /* heads * head_dim, unless the port is ROPECHECK_STRIDED */
    int64_t head_stride;  /* head_dim, likewise */
} ropecheck_tensor;

typedef struct {
    const ropecheck_spec *spec;
    int32_t dtype;
    int32_t batch;            /* 1, unless the port is ROPECHECK_BATCH */
    int64_t tokens;           /* in each batch row */
    const int64_t *positions; /* [axis_count, batch, tokens]; may be negative or unordered */
    ropecheck_tensor q, k;
    const float *cos, *sin;   /* ROPECHECK_TABLES only: [batch * tokens, rotary_dim/2] */
    const char *config_json;  /* the model's config, to test your own parsing of it */
    char message[256];        /* say why, when you do not return ROPECHECK_OK */
    const float *fractional_positions; /* NULL, or else `positions` is NULL and these hold */
} ropecheck_call;

enum { ROPECHECK_OK, ROPECHECK_UNSUPPORTED, ROPECHECK_FAILED };

enum {
    ROPECHECK_IN_PLACE = 1, /* `out` is `in` */
    ROPECHECK_TABLES = 2,   /* give me cos and sin, with magnitude and direction applied */
    ROPECHECK_BATCH = 4,    /* also call me with several batch rows */
    ROPECHECK_STRIDED = 8,  /* also call me with views that have gaps */
    /* The later fields that the port reads. Cases that need any other are skipped. */
    ROPECHECK_READS_EXPONENTS = 16,
    ROPECHECK_READS_FRACTIONAL_POSITIONS = 32,
    ROPECHECK_READS_OP = 64,
    ROPECHECK_READS_NORM = 128,
    ROPECHECK_READS_QUERY_SCALE = 256
};

int ropecheck_port(ropecheck_call *call);
int ropecheck_port_flags(void);

#ifdef __cplusplus
}
#endif

#endif
