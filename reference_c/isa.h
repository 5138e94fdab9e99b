/* Compiling one function body for several instruction sets. */
#ifndef ROPECHECK_ISA_H
#define ROPECHECK_ISA_H

#if defined(__x86_64__) && defined(__GNUC__)
#define RC_X86 1
#define FOR_AVX2 __attribute__((target("avx2,fma")))
#define FOR_AVX512 __attribute__((target("avx2,fma,avx512f,avx512dq,avx512bw,avx512vl")))
#define BODY static inline __attribute__((always_inline))
#else
#define RC_X86 0
#define FOR_AVX2
#define FOR_AVX512
#define BODY static inline
#endif

#endif
