/*
 * floats.c
 *    Bulk operations on arrays of floats.
 *
 * The loops are written for the compiler to vectorise, so they note a failure and carry on rather
 * than stop at it.
 */
#include "postgres.h"

#include <math.h>

#include "port/pg_bswap.h"

#include "type/floats.h"

/* At -O2, GCC vectorises no loop of unknown length unless asked. */
#ifdef __clang__
#define VECTORISED
#else
#define VECTORISED __attribute__((optimize("tree-vectorize", "vect-cost-model=dynamic")))
#endif

/* All ones for NaN too, as a SIMD comparison gives it. */
#define NOT_BELOW(x, limit) (-(int) !(fabsf(x) < (limit)))

typedef float FourFloats __attribute__((vector_size(16)));
typedef int32 FourIntegers __attribute__((vector_size(16)));
typedef uint16 EightHalves __attribute__((vector_size(16)));
typedef uint32 FourWords __attribute__((vector_size(16)));

VECTORISED bool
vdb_floats_are_below(const float *x, float limit, int n)
{
    int failed = 0;

    for (int i = 0; i < n; i++)
        failed |= NOT_BELOW(x[i], limit);
    return !failed;
}

VECTORISED int
vdb_floats_count_nonzero(const float *x, int n)
{
    int count = 0;

    for (int i = 0; i < n; i++)
        count += x[i] != 0;
    return count;
}

VECTORISED bool
vdb_floats_add(float *restrict x, float sign, const float *restrict y, float limit, int n)
{
    int failed = 0;

    for (int i = 0; i < n; i++)
    {
        x[i] += sign * y[i];
        failed |= NOT_BELOW(x[i], limit);
    }
    return !failed;
}

VECTORISED bool
vdb_floats_multiply(float *restrict product, const float *x, const float *y, float tiny, int n)
{
    int failed = 0;

    for (int i = 0; i < n; i++)
    {
        product[i] = x[i] * y[i];
        failed |= (fabsf(product[i]) <= tiny) & (x[i] != 0) & (y[i] != 0);
    }
    return !failed;
}

VECTORISED void
vdb_floats_scale(float *restrict scaled, const float *x, double factor, int n)
{
    for (int i = 0; i < n; i++)
        scaled[i] = (float) (x[i] * factor);
}

VECTORISED void
vdb_floats_accumulate(double *restrict sums, const float *x, int n)
{
    for (int i = 0; i < n; i++)
        sums[i] += x[i];
}

VECTORISED void
vdb_floats_from_doubles(float *restrict x, const double *source, int n)
{
    for (int i = 0; i < n; i++)
        x[i] = (float) source[i];
}

VECTORISED void
vdb_floats_from_integers(float *restrict x, const int32 *source, int n)
{
    for (int i = 0; i < n; i++)
        x[i] = (float) source[i];
}

static inline FourFloats
load_four(const float *x)
{
    FourFloats four;

    memcpy(&four, x, sizeof(four));
    return four;
}

/* The bitwise OR of the lanes. */
static inline uint32
merge_lanes(FourIntegers lanes)
{
    uint64 halves[2];

    memcpy(halves, &lanes, sizeof(halves));
    halves[0] |= halves[1];
    return (uint32) (halves[0] | halves[0] >> 32);
}

void
vdb_floats_to_bits(uint8 *bits, const float *x, int n)
{
    const FourIntegers high_bits = {128, 64, 32, 16};
    const FourIntegers low_bits = {8, 4, 2, 1};

    for (; n >= 8; n -= 8, x += 8)
        *bits++ = (uint8) merge_lanes(((load_four(x) > 0) & high_bits) |
                                      ((load_four(x + 4) > 0) & low_bits));
    if (n > 0)
        *bits = 0;
    for (int i = 0; i < n; i++)
        *bits |= (x[i] > 0) << (7 - i);
}

void
vdb_floats_swap_bytes(void *target, const void *source, int n)
{
    char *to = target;
    const char *from = source;

#ifndef WORDS_BIGENDIAN
    /* Baseline x86-64 has no byte shuffle, so this swaps by halves. */
    for (; n >= 4; n -= 4, to += sizeof(FourWords), from += sizeof(FourWords))
    {
        EightHalves halves;

        memcpy(&halves, from, sizeof(halves));

        FourWords words = (FourWords) (halves << 8 | halves >> 8);

        words = words << 16 | words >> 16;
        memcpy(to, &words, sizeof(words));
    }
#endif
    for (; n > 0; n--, to += sizeof(uint32), from += sizeof(uint32))
    {
        uint32 word;

        memcpy(&word, from, sizeof(word));
        word = pg_hton32(word);
        memcpy(to, &word, sizeof(word));
    }
}

VECTORISED void
vdb_halves_swap_bytes(void *restrict target, const void *source, int n)
{
    for (size_t at = 0; at < n * sizeof(uint16); at += sizeof(uint16))
    {
        uint16 half;

        memcpy(&half, (const char *) source + at, sizeof(half));
        half = pg_hton16(half);
        memcpy((char *) target + at, &half, sizeof(half));
    }
}

int
vdb_floats_compare(const float *x, const float *y, int n)
{
    int i = 0;

    while (i + 4 <= n && merge_lanes(load_four(x + i) != load_four(y + i)) == 0)
        i += 4;
    for (; i < n; i++)
    {
        if (x[i] != y[i])
            return x[i] < y[i] ? -1 : 1;
    }
    return 0;
}
