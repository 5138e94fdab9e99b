#ifndef APPLY_ROTARY_EMB_H
#define APPLY_ROTARY_EMB_H

#ifdef __cplusplus
extern "C" {
#endif

/* Rotate one token in place. q is [num_heads * head_dim], and k is [num_kv_heads * head_dim]. */
void apply_rotary_emb(int pos, float *q, float *k, int num_heads, int num_kv_heads, int head_dim,
                      int rotary_dim, float theta);

#ifdef __cplusplus
}
#endif

#endif
