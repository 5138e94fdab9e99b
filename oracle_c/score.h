/* Scoring one tensor in one pass. The definition is harness/ropecheck/judge/definition.py, and the
 * tests hold this to it. No arithmetic here comes from the reference: not even a 16-bit load.
 */
#ifndef ROPECHECK_SCORE_H
#define ROPECHECK_SCORE_H

#include "ropecheck.h"

enum {
    ORACLE_BUDGET,   /* the distance from the exact result, over the bound */
    ORACLE_SHARED,   /* the distance from `target`, over the bound */
    ORACLE_PAIR_ULP, /* the distance from `target`, in ULP of the pair's length */
    ORACLE_ULP       /* the distance from `target`, in ULP */
};

/* Pair i has the channels first + i * step and second + i * step. */
typedef struct {
    int32_t first, second, step;
} oracle_channels;

typedef struct {
    int32_t metric, dtype, head_dim, pairs;
    int64_t tokens, heads;
    const void *x, *values, *target; /* each [tokens, heads, head_dim] */
    oracle_channels from, to;

    const double *positions; /* [axes, tokens] */
    const int32_t *axes;     /* each pair's row of positions, or NULL for row 0 */
    /* Signed turns per position, as a sum. The head has 21 bits, so its products are exact. */
    const double *turns_head, *turns_tail;
    double magnitude;
    const float *cos, *sin; /* [tokens, pairs]: tables that count as exact, or NULL */

    /* The bound: of_length * m|pair| + floor + m|pair| * angle * (1 + of_value) + of_value * |due|,
     * where the angle is off by |position| * drift, and by frequency times the position's rounding.
     * With ORACLE_SHARED all but the angle's term count twice. */
    const double *frequency, *drift;
    double of_length, of_value, floor;
    double limit;

    /* These are raised to the largest score, so they start at -1, which means unchecked. */
    const int32_t *rows; /* each token's row of `cells` */
    double *cells;       /* [rows, pairs] */
    double *by_token;    /* [tokens] */
} oracle_job;

typedef struct {
    int64_t over;      /* elements above the limit */
    int64_t unchecked; /* elements that the budget cannot check, and that show nothing else */
    int64_t checked;   /* pairs that it can check */
    double pair_ulp;   /* ORACLE_BUDGET: the farthest of those, in ULP of the pair's length */
} oracle_counts;

/* `isa` is as for the reference's fast paths. Every one gives the same bits. */
oracle_counts oracle_score(int isa, const oracle_job *job);

#endif
