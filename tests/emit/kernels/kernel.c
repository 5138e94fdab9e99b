/* A float32 kernel for every scaling, set up by numbers on the command line. See programs.py. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { TEST, KIND, WIDTH, START, DIM, INTERLEAVED, THETA, FACTOR, ORIGINAL, A, B, M, FAULT, BITS, LISTS };
enum { PLAIN, LINEAR, DYNAMIC, YARN, LLAMA3, LONGROPE, PROPORTIONAL };
enum { NONE, SCALED_BASE, HALF_TABLES, NOT_A_NUMBER, STRAY };
static float p[512];

static float rounded(float value, int bits) {
    uint32_t word, lost = 24 - bits;
    memcpy(&word, &value, 4);
    if (lost) word = (word + (1u << (lost - 1))) >> lost << lost;
    memcpy(&value, &word, 4);
    return value;
}

static float frequency(int i, long long position) {
    float theta = p[THETA], e = -2 * (float)i / p[DIM], length = (float)(position + 1);
    if (p[KIND] == DYNAMIC && length > p[ORIGINAL])
        theta *= powf(p[FACTOR] * length / p[ORIGINAL] - (p[FACTOR] - 1), p[DIM] / (p[DIM] - 2));
    float plain = powf(theta, e), slow = plain / p[FACTOR], w = 0;
    if (p[FAULT] == SCALED_BASE) slow = powf(theta * p[FACTOR], e);
    if (p[KIND] == LONGROPE) return plain / p[LISTS + i + (length > p[ORIGINAL] ? (int)p[DIM] / 2 : 0)];
    if (p[KIND] == PROPORTIONAL) return i < p[A] ? slow : 0;
    if (p[KIND] == LINEAR) w = 1;
    if (p[KIND] == YARN) w = (i - p[A]) / (p[B] - p[A]);
    if (p[KIND] == LLAMA3) w = (p[B] - p[ORIGINAL] * plain / 6.2831853f) / (p[B] - p[A]);
    w = fminf(fmaxf(w, 0), 1);
    return slow * w + plain * (1 - w);
}

static void rope(float *x, int heads, long long position) {
    int pairs = (int)p[DIM] / 2, bits = (int)p[BITS], tables = p[FAULT] == HALF_TABLES ? 11 : bits;
    for (int i = 0; i < pairs; i++) {
        float angle = (float)position * frequency(i, position);
        float c = rounded(p[M] * cosf(angle), tables), s = rounded(p[M] * sinf(angle), tables);
        for (int head = 0; head < heads; head++) {
            int a = head * (int)p[WIDTH] + (int)p[START] + (p[INTERLEAVED] ? 2 * i : i);
            int b = a + (p[INTERLEAVED] ? 1 : pairs);
            float x0 = x[a], x1 = x[b];
            x[a] = rounded(x0 * c - x1 * s, bits);
            x[b] = rounded(x0 * s + x1 * c, bits);
        }
    }
    if (p[FAULT] == NOT_A_NUMBER && position == 200) memset(x, 0xff, 4);
    if (p[FAULT] == STRAY) x[heads * (int)p[WIDTH] - 1] = 5;
}

#include "tests.h"

int main(int count, char **arguments) {
    for (int at = 1; at < count; at++) p[at - 1] = strtof(arguments[at], NULL);
    return TESTS[(int)p[TEST]](rope);
}
