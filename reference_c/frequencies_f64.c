/* The same formulas in float64, for the profiles that keep their frequencies wide. */
#define RC_F64
#include "frequencies.c"
