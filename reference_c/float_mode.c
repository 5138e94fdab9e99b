/* A port in ropecheck's process may change these, as loading a -ffast-math library does. */
#include "float_mode.h"

#include <fenv.h>
#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

enum { FLUSH_BITS = 1 << 15 | 1 << 6 }; /* MXCSR's FTZ and DAZ */

static uint64_t get_control(void) { return _mm_getcsr(); }
static void set_control(uint64_t control) { _mm_setcsr((unsigned)control); }

/* SSE has a rounding mode of its own, which fegetround may not read. */
static int get_rounding(void) {
    switch (_MM_GET_ROUNDING_MODE()) {
    case _MM_ROUND_UP:
        return FE_UPWARD;
    case _MM_ROUND_DOWN:
        return FE_DOWNWARD;
    case _MM_ROUND_TOWARD_ZERO:
        return FE_TOWARDZERO;
    }
    return FE_TONEAREST;
}

#elif defined(__aarch64__)

enum { FLUSH_BITS = 1 << 24 | 1 << 19 | 1 }; /* FPCR's FZ, FZ16 and FIZ */

static uint64_t get_control(void) {
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control;
}
static void set_control(uint64_t control) { __asm__ volatile("msr fpcr, %0" : : "r"(control)); }
static int get_rounding(void) { return fegetround(); }

#else

enum { FLUSH_BITS = 0 };

static uint64_t get_control(void) { return 0; }
static void set_control(uint64_t control) { (void)control; }
static int get_rounding(void) { return fegetround(); }

#endif

static const int ROUNDINGS[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
enum { ROUNDING_COUNT = sizeof ROUNDINGS / sizeof *ROUNDINGS };

rc_float_mode rc_get_float_mode(void) {
    rc_float_mode mode = {0, (unsigned)(get_control() & FLUSH_BITS)};
    for (int index = 0; index < ROUNDING_COUNT; index++)
        if (ROUNDINGS[index] == get_rounding()) mode.rounding = index;
    return mode;
}

void rc_set_float_mode(rc_float_mode mode) {
    fesetround(ROUNDINGS[(unsigned)mode.rounding % ROUNDING_COUNT]);
    set_control((get_control() & ~(uint64_t)FLUSH_BITS) | (mode.flush & FLUSH_BITS));
}
