/* The fast paths. Each gives the same bits as the plain loop that it names. */
#ifndef ROPECHECK_FAST_H
#define ROPECHECK_FAST_H

#include "reference.h"

enum { RC_PORTABLE, RC_AVX2, RC_AVX512 };

/* The widest instruction set that this CPU runs. Pass it, or a narrower one, as `isa`. */
int rc_best_isa(void);

/* The compiler and the flags that built this library. */
const char *rc_compiler(void);
const char *rc_flags(void);

/* rc_cos_sin with a magnitude of 1, for `count` angles. `math` is the profile's. */
void rc_cos_sin_fast(int isa, int math, const float *angles, int count, float *c, float *s);

/* rc_table_row for every token, with the magnitude; c and s are [tokens, pairs]. */
void rc_tables_fast(int isa, const rc_plan *plan, const rc_positions *positions, float *c,
                    float *s);

/* rc_rotate for q and k at once, with one table row for all of a token's heads. */
void rc_rotate_fast(int isa, const rc_plan *plan, const rc_positions *positions, int64_t q_heads,
                    const void *q, void *q_out, int64_t k_heads, const void *k, void *k_out);

/* ULP distances. Zeros of either sign are equal, and so are any two NaNs. A NaN or an infinity
 * on one side only is UINT32_MAX away. */

/* The bins end at 0, 1, 2, 3, 4, 16, 256, 4096, 65536, any finite distance, and UINT32_MAX. */
enum { RC_BINS = 11 };

typedef struct {
    uint32_t max;
    int64_t where; /* the first element at that distance */
    int64_t over;  /* how many are above the limit */
    int64_t histogram[11];
} rc_comparison;

void rc_distances(int dtype, const void *a, const void *b, int64_t count, uint32_t *distances);
rc_comparison rc_compare(int dtype, const void *a, const void *b, int64_t count, uint32_t limit);
rc_comparison rc_compare_fast(int isa, int dtype, const void *a, const void *b, int64_t count,
                              uint32_t limit);

#endif
