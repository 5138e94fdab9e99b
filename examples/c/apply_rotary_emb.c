/* A C function that knows nothing of ropecheck, checked as it is:
 *
 *     ropecheck run --model qwen3-8b --port examples/c/apply_rotary_emb.c:apply_rotary_emb \
 *         --args pos,q,k,q_heads,kv_heads,head_dim,rotary_dim,theta --contract rounding
 */
#include "apply_rotary_emb.h"

#include <math.h>

static void turn_pair(float *x, int heads, int head_dim, int first, int second, float c, float s) {
    for (int head = 0; head < heads; head++, x += head_dim) {
        float x0 = x[first], x1 = x[second];
        x[first] = x0 * c - x1 * s;
        x[second] = x0 * s + x1 * c;
    }
}

void apply_rotary_emb(int pos, float *q, float *k, int num_heads, int num_kv_heads, int head_dim,
                      int rotary_dim, float theta) {
    int pairs = rotary_dim / 2;
    for (int i = 0; i < pairs; i++) {
        /* pow, cos and sin in double and rounded once, so that no libm gives other bits. */
        float period = (float)pow(theta, (float)(2 * i) / (float)rotary_dim);
        float angle = (float)pos * (1.0f / period);
        float c = (float)cos(angle), s = (float)sin(angle);
        turn_pair(q, num_heads, head_dim, i, i + pairs, c, s);
        turn_pair(k, num_kv_heads, head_dim, i, i + pairs, c, s);
    }
}
