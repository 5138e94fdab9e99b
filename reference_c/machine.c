/* What this library was built with, and what the CPU can run. */
#include "fast.h"
#include "isa.h"

#ifndef RC_COMPILER
#define RC_COMPILER "unknown"
#define RC_FLAGS "unknown"
#endif

const char *rc_compiler(void) { return RC_COMPILER; }

const char *rc_flags(void) { return RC_FLAGS; }

int rc_best_isa(void) {
#if RC_X86
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return RC_PORTABLE;
    int has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                     __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    return has_avx512 ? RC_AVX512 : RC_AVX2;
#else
    return RC_PORTABLE;
#endif
}
