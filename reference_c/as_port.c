/* The reference behind the port interface, for rebuilding it with another compiler and flags. */
#include "reference.h"

#ifndef RC_PROFILE
#define RC_PROFILE 0 /* the fields of rc_profile, in order */
#endif

int ropecheck_port(ropecheck_call *call) {
    const rc_profile profile = {RC_PROFILE};
    rc_plan plan;
    rc_make_plan(call->spec, &profile, call->dtype, &plan);
    const rc_positions positions = {call->positions, call->fractional_positions, call->tokens};
    rc_rotate(&plan, &positions, RC_Q, call->q.heads, call->q.in, call->q.out);
    rc_rotate(&plan, &positions, RC_K, call->k.heads, call->k.in, call->k.out);
    return ROPECHECK_OK;
}

int ropecheck_port_flags(void) {
    return ROPECHECK_READS_EXPONENTS | ROPECHECK_READS_FRACTIONAL_POSITIONS | ROPECHECK_READS_OP |
           ROPECHECK_READS_NORM | ROPECHECK_READS_QUERY_SCALE;
}
