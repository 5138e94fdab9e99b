/* Rotates float32 pairs with the given tables. -DFLAGS sets its flags and -DFAULT what goes wrong. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ropecheck.h"

enum { NONE, ROW_0_ONLY, ROW_0_TABLES, DENSE, NO_COPY, OVERRUN, SCRATCH, CRASH, HANG, EXIT, FAIL,
       DECLINE, CONFIG };

int ropecheck_port_flags(void) { return ROPECHECK_TABLES | FLAGS; }

static void rotate(const ropecheck_call *call, ropecheck_tensor tensor) {
    const ropecheck_spec *spec = call->spec;
    int pairs = spec->rotary_dim / 2, half = spec->pairing == ROPECHECK_HALF;
    if (FAULT == DENSE) tensor.token_stride = tensor.heads * (tensor.head_stride = spec->head_dim);
    for (int64_t token = 0; token < (FAULT == ROW_0_ONLY ? 1 : call->batch) * call->tokens; token++)
        for (int64_t head = 0; head < tensor.heads; head++) {
            int64_t start = token * tensor.token_stride + head * tensor.head_stride;
            int64_t row = (FAULT == ROW_0_TABLES ? token % call->tokens : token) * pairs;
            float *x = (float *)tensor.in + start, *y = (float *)tensor.out + start;
            if (FAULT != NO_COPY) memmove(y, x, spec->head_dim * sizeof *y);
            for (int i = 0; i < pairs; i++) {
                int a = spec->rotary_offset + (half ? i : 2 * i), b = a + (half ? pairs : 1);
                float x0 = x[a], x1 = x[b], c = call->cos[row + i], s = call->sin[row + i];
                y[a] = x0 * c - x1 * s;
                y[b] = x0 * s + x1 * c;
                if (FAULT == SCRATCH) x[a] = 0;
            }
        }
}

int ropecheck_port(ropecheck_call *call) {
    rotate(call, call->q);
    rotate(call, call->k);
    if (FAULT == OVERRUN) ((char *)call->k.out)[call->tokens * call->k.token_stride * 4] = 0xFF;
    if (call->spec->theta != 20000) return ROPECHECK_OK;
    switch (FAULT) {
    case CRASH:
        printf("about to crash");
        return raise(SIGSEGV);
    case HANG:
        return pause();
    case EXIT:
        exit(0);
    case FAIL:
        memset(call->message, 'x', sizeof call->message); /* with no end */
        return ROPECHECK_FAILED;
    case DECLINE:
        strcpy(call->message, "theta is fixed");
        return ROPECHECK_UNSUPPORTED;
    case CONFIG:
        snprintf(call->message, sizeof call->message, "%s", call->config_json);
        return ROPECHECK_FAILED;
    }
    return ROPECHECK_OK;
}
