/*
 * packed.c
 *    Every variant of the kernels on halves, bits and pages, against their definitions.
 */
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "kernel/distance.h"

#define WORDS 2038

static double
value_of(int half)
{
    int exponent = half >> 10, fraction = half & 1023;

    return exponent == 0 ? ldexp(fraction, -24) : ldexp(1024 + fraction, exponent - 25);
}

/* Nine at a time, so that the vector loop and its tail both get each. */
static bool
halves_round_to_nearest_even(const VdbPackedKernels *kernels)
{
    bool sound = true;

    for (int half = 0; half < VDB_HALF_INFINITY; half++)
    {
        float own = (float) value_of(half), tie = (float) ((own + value_of(half + 1)) / 2);
        float x[9] = {own, -own, tie, nextafterf(tie, 0), nextafterf(tie, INFINITY), 0, 0, 0, tie};
        int even = half + half % 2;
        VdbHalf expected[9] = {half, half | VDB_HALF_SIGN, even, half, half + 1, 0, 0, 0, even};
        VdbHalf found[9];

        kernels->narrow(x, found, 9);
        sound &= memcmp(found, expected, sizeof(found)) == 0;
        found[8] = half;
        kernels->widen(found, x, 9);
        sound &= x[0] == own && x[1] == -own && signbit(x[1]) && x[8] == own;
    }

    float odd[2];

    kernels->widen((VdbHalf[]){VDB_HALF_INFINITY, VDB_HALF_INFINITY + 1}, odd, 2);
    return sound && isinf(odd[0]) && isnan(odd[1]);
}

static bool
halves_are_as_far_as_their_floats(uint32_t features)
{
    const VdbDistanceKernels *kernels = vdb_distance_select(features);
    bool sound = true;

    for (int dim = 1; dim < 200; dim++)
    {
        VdbHalf *halves = malloc(2 * sizeof(VdbHalf) * dim);
        float x[400];

        for (int i = 0; i < 2 * dim; i++)
            halves[i] = (1 + random_below(VDB_HALF_INFINITY - 1)) | (random_bits() & VDB_HALF_SIGN);
        vdb_packed->widen(halves, x, 2 * dim);
        for (VdbMetric metric = VDB_METRIC_L2; metric <= VDB_METRIC_L1; metric++)
            sound &= vdb_half_distance_with(kernels, metric, halves, halves + dim, dim) ==
                     vdb_distance_with(kernels, metric, x, x + dim, dim);
        free(halves);
    }
    return sound;
}

static bool
bits_are_counted(const VdbPackedKernels *kernels)
{
    bool sound = true;

    for (size_t bytes = 1; bytes < 300; bytes++)
    {
        uint8_t *a = malloc(bytes), *b = malloc(bytes);
        int both = 0, either = 0, mask = bytes % 7 == 0 ? 0 : 255;

        for (size_t i = 0; i < bytes; i++)
        {
            a[i] = random_bits() & mask;
            b[i] = random_bits() & mask;
            for (int bit = 0; bit < 8; bit++)
            {
                both += (a[i] & b[i]) >> bit & 1;
                either += (a[i] | b[i]) >> bit & 1;
            }
        }
        sound &= kernels->hamming(a, b, bytes) == either - both &&
                 kernels->jaccard(a, b, bytes) == (both ? 1 - (double) both / either : 1);
        free(a);
        free(b);
    }
    return sound;
}

static bool
checksums_notice_flips(const VdbPackedKernels *kernels)
{
    uint32_t words[WORDS] = {0};
    bool sound = true;

    for (int i = 0; i < WORDS / 2; i++)
        words[i] = (uint32_t) random_bits();
    for (int trial = 0; trial < 2000; trial++)
    {
        int count = 2 + random_below(WORDS - 1), first = random_below(count - 1);
        uint32_t before = kernels->checksum(words, count, trial), bit = 1U << random_below(32);

        sound &= before == vdb_packed_select(0)->checksum(words, count, trial);
        sound &= before == kernels->checksum(words, first, trial) +
                               kernels->checksum(words + first, count - first,
                                                 trial + first * VDB_CHECKSUM_STEP);
        words[first] ^= bit;
        sound &= kernels->checksum(words, count, trial) != before;
        words[count - 1] ^= bit;
        sound &= kernels->checksum(words, count, trial) != before;
    }
    return sound;
}

int
main(void)
{
    static const struct
    {
        const char *name;
        uint32_t features;
    } variants[] = {
        {"portable", 0}, {"AVX2", VDB_CPU_AVX2}, {"AVX-512", VDB_CPU_AVX512 | VDB_CPU_AVX512_VNNI}};

    for (int v = 0; v < lengthof(variants); v++)
    {
        const VdbPackedKernels *kernels = vdb_packed_select(variants[v].features);

        if (!check_cpu(variants[v].features, variants[v].name))
            continue;
        check(halves_round_to_nearest_even(kernels), "%s halves", variants[v].name);
        check(halves_are_as_far_as_their_floats(variants[v].features), "%s distances",
              variants[v].name);
        check(bits_are_counted(kernels), "%s bits", variants[v].name);
        check(checksums_notice_flips(kernels), "%s checksums", variants[v].name);
    }
    return check_finish();
}
