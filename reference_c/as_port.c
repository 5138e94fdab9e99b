/* The reference behind the port interface, for rebuilding it with another compiler and flags. */
#include "reference.h"

#ifndef RC_PROFILE
#define RC_PROFILE 0 /* the fields of rc_profile, in order */
#endif

int ropecheck_port(ropecheck_call *call) {
    const rc_profile profile = {RC_PROFILE};
    rc_plan plan;
    rc_make_plan(call->spec, &profile, call->dtype, &plan);
    rc_rotate(&plan, call->positions, call->tokens, call->q.heads, call->q.in, call->q.out);
    rc_rotate(&plan, call->positions, call->tokens, call->k.heads, call->k.in, call->k.out);
    return ROPECHECK_OK;
}
