/* Rotate the calls that .ci/aarch64 writes to the standard input, and write out their results.
 *
 * A call is a row of blocks, each after its size in bytes. Structs come as they lie in memory,
 * which is the same on any little-endian machine with 64-bit pointers.
 */
#include <stdio.h>
#include <stdlib.h>

#include "fast.h"

/* In the order of the input. */
enum { SPEC, PROFILE, SHAPE, AXES, SHORT, LONG, EXPONENTS, Q_WEIGHT, K_WEIGHT, AT, Q, K, BLOCKS };

typedef struct {
    int64_t dtype, tokens, q_heads, k_heads;
} shape;

static void replay(void *block[], const int64_t size[]) {
    ropecheck_spec *spec = block[SPEC];
    spec->axes = block[AXES];
    spec->short_factor = block[SHORT], spec->long_factor = block[LONG];
    spec->exponents = block[EXPONENTS];
    spec->q_weight = block[Q_WEIGHT], spec->k_weight = block[K_WEIGHT];
    const shape *of = block[SHAPE];
    const rc_positions positions = {.whole = block[AT], .tokens = of->tokens};
    rc_plan plan;
    rc_make_plan(spec, block[PROFILE], (int)of->dtype, &plan);

    size_t bytes = (size_t)(size[Q] + size[K]);
    char *plain = malloc(bytes), *fast = malloc(bytes);
    rc_rotate(&plan, &positions, RC_Q, of->q_heads, block[Q], plain);
    rc_rotate(&plan, &positions, RC_K, of->k_heads, block[K], plain + size[Q]);
    rc_rotate_fast(RC_PORTABLE, &plan, &positions, of->q_heads, block[Q], fast, of->k_heads,
                   block[K], fast + size[Q]);
    fwrite(plain, 1, bytes, stdout);
    fwrite(fast, 1, bytes, stdout);
    free(plain);
    free(fast);
}

int main(void) {
    for (;;) {
        void *block[BLOCKS];
        int64_t size[BLOCKS];
        for (int i = 0; i < BLOCKS; i++) {
            if (fread(&size[i], sizeof size[i], 1, stdin) != 1) return i == 0 ? 0 : 1;
            block[i] = size[i] ? malloc((size_t)size[i]) : NULL;
            if (size[i] && fread(block[i], (size_t)size[i], 1, stdin) != 1) return 1;
        }
        replay(block, size);
        for (int i = 0; i < BLOCKS; i++) free(block[i]);
    }
}
