/* A port in C: every scaling and layout, in float32.
 *
 *     cc -O2 -ffp-contract=off -shared -fPIC -I"$(ropecheck include)" rope.c -o rope.so -lm
 *     ropecheck run --model gpt-oss-20b --port ./rope.so --reference libm
 *
 * Build it with `-O2 -march=native` instead, and the compiler fuses its multiply-adds. ropecheck
 * then reports rounding, and prints the --reference under which the port holds 4 ULP again.
 */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "ropecheck.h"

#define MAX_PAIRS 512
#define TAU 6.28318530718f

static float clamp(float x, float low, float high) { return fminf(fmaxf(x, low), high); }

static int is_extended(const ropecheck_spec *spec) {
    return spec->seq_len > spec->original_max_position;
}

static float base_of(const ropecheck_spec *spec) {
    float theta = spec->theta, factor = spec->factor, dim = spec->rotary_dim;
    if (spec->scaling != ROPECHECK_DYNAMIC || !is_extended(spec) || dim == 2) return theta;
    float stretch = factor * spec->seq_len / spec->original_max_position - (factor - 1);
    return theta * powf(stretch, dim / (dim - 2));
}

/* The pair, as a fraction, that makes this many turns in the original context. */
static float pair_with_turns(const ropecheck_spec *spec, float turns) {
    float period = spec->original_max_position / (TAU * turns);
    return spec->rotary_dim * logf(period) / (2 * logf(spec->theta));
}

/* How much of YaRN's slow frequency a pair takes, from 0 to 1. */
static float yarn_ramp(const ropecheck_spec *spec, int pair) {
    float from = pair_with_turns(spec, spec->beta_fast);
    float to = pair_with_turns(spec, spec->beta_slow);
    from = clamp(spec->truncate ? floorf(from) : from, 0, spec->rotary_dim - 1);
    to = clamp(spec->truncate ? ceilf(to) : to, 0, spec->rotary_dim - 1);
    if (from == to) to += 0.001f;
    return clamp((pair - from) / (to - from), 0, 1);
}

static float llama3(const ropecheck_spec *spec, float plain) {
    float context = spec->original_max_position, factor = spec->factor;
    float low = spec->low_freq_factor, high = spec->high_freq_factor;
    float wavelength = TAU / plain;
    if (wavelength < context / high) return plain;
    if (wavelength >= context / low) return plain / factor;
    float kept = (context / wavelength - low) / (high - low);
    return (1 - kept) * plain / factor + kept * plain;
}

static float frequency(const ropecheck_spec *spec, int pair) {
    float base = base_of(spec), factor = spec->factor;
    float exponent = 2.0f * pair / spec->rotary_dim;
    float period = powf(base, exponent), plain = 1 / period;
    switch (spec->scaling) {
    case ROPECHECK_LINEAR:
        return plain / factor;
    case ROPECHECK_PROPORTIONAL:
        return pair < (int)(spec->fraction * spec->rotary_dim / 2) ? plain / factor : 0;
    case ROPECHECK_LLAMA3:
        return llama3(spec, plain);
    case ROPECHECK_LONGROPE: {
        float divisor = (is_extended(spec) ? spec->long_factor : spec->short_factor)[pair];
        return 1 / (divisor * period);
    }
    case ROPECHECK_YARN: {
        float slow = 1 / (spec->scaled_base ? powf(factor * base, exponent) : factor * period);
        float ramp = yarn_ramp(spec, pair);
        return slow * ramp + plain * (1 - ramp);
    }
    default:
        return plain;
    }
}

static float yarn_growth(float factor, float slope) {
    return factor > 1 ? 0.1f * slope * logf(factor) + 1 : 1;
}

static float magnitude(const ropecheck_spec *spec) {
    float factor = spec->factor;
    float of_table = is_extended(spec) ? spec->long_mscale : spec->short_mscale;
    if (of_table) return of_table;
    if (spec->attention_factor) return spec->attention_factor;
    if (spec->scaling == ROPECHECK_LONGROPE && factor > 1)
        return sqrtf(1 + logf(factor) / logf(spec->original_max_position));
    if (spec->scaling != ROPECHECK_YARN) return 1;
    if (!spec->mscale || !spec->mscale_all_dim) return yarn_growth(factor, 1);
    return yarn_growth(factor, spec->mscale) / yarn_growth(factor, spec->mscale_all_dim);
}

/* Pair i is channels i * step and i * step + apart of the rotated block. */
typedef struct {
    int step, apart;
} layout;

static layout layout_of(int pairing, int pairs) {
    return pairing == ROPECHECK_HALF ? (layout){1, pairs} : (layout){2, 1};
}

static void rotate_token(const ropecheck_spec *spec, const ropecheck_tensor *tensor, int64_t token,
                         const float *c, const float *s) {
    int pairs = spec->rotary_dim / 2;
    layout from = layout_of(spec->pairing, pairs), to = layout_of(spec->output_pairing, pairs);
    for (int64_t head = 0; head < tensor->heads; head++) {
        int64_t start = token * tensor->token_stride + head * tensor->head_stride;
        const float *x = (const float *)tensor->in + start;
        float *y = (float *)tensor->out + start;
        memcpy(y, x, spec->head_dim * sizeof *y); /* for the channels that do not turn */
        x += spec->rotary_offset;
        y += spec->rotary_offset;
        for (int i = 0; i < pairs; i++) {
            float x0 = x[i * from.step], x1 = x[i * from.step + from.apart];
            y[i * to.step] = x0 * c[i] - x1 * s[i];
            y[i * to.step + to.apart] = x0 * s[i] + x1 * c[i];
        }
    }
}

int ropecheck_port_flags(void) { return ROPECHECK_BATCH | ROPECHECK_STRIDED; }

int ropecheck_port(ropecheck_call *call) {
    const ropecheck_spec *spec = call->spec;
    int pairs = spec->rotary_dim / 2;
    if (call->dtype != ROPECHECK_FLOAT32 || pairs > MAX_PAIRS) {
        snprintf(call->message, sizeof call->message, "only float32, up to %d pairs", MAX_PAIRS);
        return ROPECHECK_UNSUPPORTED;
    }
    float m = magnitude(spec), inv_freq[MAX_PAIRS], c[MAX_PAIRS], s[MAX_PAIRS];
    for (int i = 0; i < pairs; i++) inv_freq[i] = frequency(spec, i);

    int64_t tokens = call->batch * call->tokens;
    for (int64_t token = 0; token < tokens; token++) {
        for (int i = 0; i < pairs; i++) {
            int axis = spec->axes ? spec->axes[i] : 0;
            float angle = spec->direction * call->positions[axis * tokens + token] * inv_freq[i];
            c[i] = cosf(angle) * m;
            s[i] = sinf(angle) * m;
        }
        rotate_token(spec, &call->q, token, c, s);
        rotate_token(spec, &call->k, token, c, s);
    }
    return ROPECHECK_OK;
}
