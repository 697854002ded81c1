/*
 * quant_avx512.h
 *    What the quantiser's two variants for AVX-512 share. The including file defines TARGET.
 */
#include <immintrin.h>

TARGET static inline uint32_t
sign_word(const float *x)
{
    return _mm512_movepi32_mask(_mm512_loadu_si512(x)) |
           (uint32_t) _mm512_movepi32_mask(_mm512_loadu_si512(x + 16)) << 16;
}

TARGET static inline float
least_lane(const float *x)
{
    return _mm512_reduce_min_ps(_mm512_loadu_ps(x));
}

/* From each lane's sum of entries. */
TARGET static inline void
store_bounds(const VdbTable *table, const VdbCodeBlock *block, __m512i sums, float base,
             float slack, float *bounds)
{
    __m512 product = _mm512_cvtepi32_ps(sums) * table->step + table->bias;
    __m512 error = _mm512_castsi512_ps(_mm512_slli_epi32(
        _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *) block->error)), 16));
    __m512 bound = base + _mm512_loadu_ps(block->add) + _mm512_loadu_ps(block->scale) * product -
                   slack * error;

    _mm512_storeu_ps(bounds, bound);
}
