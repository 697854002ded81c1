/*
 * packed.c
 *    The variants of the kernels on halves, bits and pages.
 */
#include "kernel/packed.h"

#include <math.h>
#include <string.h>

#include "kernel/cpu.h"

#define TARGET
#define NAMED(name) name##_portable
#include "kernel/packed_body.h"

#ifdef __aarch64__

static void
widen_portable(const VdbHalf *restrict halves, float *restrict x, int count)
{
    for (int i = 0; i < count; i++)
        x[i] = ((const __fp16 *) halves)[i];
}

static void
narrow_portable(const float *restrict x, VdbHalf *restrict halves, int count)
{
    for (int i = 0; i < count; i++)
        ((__fp16 *) halves)[i] = (__fp16) x[i];
}

#else

#define FRACTION_BITS 10

static void
widen_portable(const VdbHalf *halves, float *x, int count)
{
    for (int i = 0; i < count; i++)
    {
        int size = halves[i] & ~VDB_HALF_SIGN, exponent = size >> FRACTION_BITS;
        int binade = exponent > 0 ? exponent - 1 : 0;
        float value = (float) (size - (binade << FRACTION_BITS)) * (float) (1 << binade) * 0x1p-24F;

        if (size >= VDB_HALF_INFINITY)
            value = size == VDB_HALF_INFINITY ? INFINITY : NAN;
        x[i] = halves[i] & VDB_HALF_SIGN ? -value : value;
    }
}

static void
narrow_portable(const float *x, VdbHalf *halves, int count)
{
    for (int i = 0; i < count; i++)
    {
        float size = fabsf(x[i]);
        int bits = VDB_HALF_INFINITY + isnan(size);

        if (size < VDB_HALF_OVERFLOW)
        {
            int binade = ilogbf(fmaxf(size, 0x1p-14F)) + 14;

            bits = (binade << FRACTION_BITS) + (int) rintf(ldexpf(size, 24 - binade));
        }
        halves[i] = (VdbHalf) (bits | (signbit(x[i]) ? VDB_HALF_SIGN : 0));
    }
}

#endif

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET VDB_TARGET_AVX2
#define NAMED(name) name##_avx2
#include "kernel/packed_body.h"

#define TARGET VDB_TARGET_AVX512_VNNI
#define NAMED(name) name##_avx512
#include "kernel/packed_body.h"

VDB_TARGET_AVX2 static void
widen_avx2(const VdbHalf *halves, float *x, int count)
{
    int i = 0;

    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(x + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *) (halves + i))));
    for (; i < count; i++)
        x[i] = _cvtsh_ss(halves[i]);
}

VDB_TARGET_AVX2 static void
narrow_avx2(const float *x, VdbHalf *halves, int count)
{
    int i = 0;

    for (; i + 8 <= count; i += 8)
        _mm_storeu_si128((__m128i *) (halves + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(x + i), _MM_FROUND_TO_NEAREST_INT));
    for (; i < count; i++)
        halves[i] = _cvtss_sh(x[i], _MM_FROUND_TO_NEAREST_INT);
}

#endif

/* Fastest first; the portable entry needs nothing and ends the search. */
static const VdbPackedKernels candidates[] = {
#ifdef __x86_64__
    {VDB_CPU_AVX512_VNNI, widen_avx2, narrow_avx2, hamming_avx512, jaccard_avx512, checksum_avx512},
    {VDB_CPU_AVX2, widen_avx2, narrow_avx2, hamming_avx2, jaccard_avx2, checksum_avx2},
#endif
    {0, widen_portable, narrow_portable, hamming_portable, jaccard_portable, checksum_portable},
};

const VdbPackedKernels *vdb_packed = &candidates[sizeof(candidates) / sizeof(*candidates) - 1];

const VdbPackedKernels *
vdb_packed_select(uint32_t features)
{
    return vdb_cpu_choose(candidates, sizeof(*candidates), features);
}
