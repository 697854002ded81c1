/*
 * quant_avx2.c
 *    The quantiser's kernels for AVX2.
 */
#include "kernel/quant_shared.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET VDB_TARGET_AVX2
#define NEEDS VDB_CPU_AVX2
#define VARIANT vdb_quant_avx2
#define ENTRY_REACH VDB_PAIRED_REACH

TARGET static inline uint32_t
sign_word(const float *x)
{
    uint32_t word = 0;

    for (int i = 0; i < 32; i += 8)
        word |= (uint32_t) _mm256_movemask_ps(_mm256_loadu_ps(x + i)) << i;
    return word;
}

TARGET static inline float
least_lane(const float *x)
{
    __m256 eight = _mm256_min_ps(_mm256_loadu_ps(x), _mm256_loadu_ps(x + 8));
    __m128 four = _mm_min_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    __m128 two = _mm_min_ps(four, _mm_movehl_ps(four, four));

    return _mm_cvtss_f32(_mm_min_ss(two, _mm_movehdup_ps(two)));
}

/*
 * Of four words, bytes 0 and 1 in the lower half and bytes 2 and 3 in the upper. Each half has the
 * even bytes twice and then the odd ones twice, or the other way round.
 */
TARGET static inline __m256i
spread(const uint32_t *words, int flipped)
{
    const int even = 0x0C080400, odd = even + 0x01010101, up = 0x02020202;
    int first = flipped ? odd : even, last = flipped ? even : odd;

    return _mm256_shuffle_epi8(
        _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *) words)),
        _mm256_setr_epi32(first, first, last, last, first + up, first + up, last + up, last + up));
}

/* The sum of the entries for the two halves of each byte. */
TARGET static inline __m256i
look_up(__m256i bytes, const uint8_t *entries)
{
    const __m256i half = _mm256_set1_epi8(15);
    __m256i low = _mm256_loadu_si256((const __m256i *) entries);
    __m256i high = _mm256_loadu_si256((const __m256i *) (entries + 64));

    return _mm256_add_epi8(_mm256_shuffle_epi8(low, bytes & half),
                           _mm256_shuffle_epi8(high, _mm256_srli_epi16(bytes, 4) & half));
}

/*
 * Adds bytes to 16-bit sums without unpacking them: `pairs` takes each two as one number, and `odd`
 * takes the upper one, which is subtracted again at the end.
 */
TARGET static inline void
accumulate(__m256i found, __m256i *pairs, __m256i *odd)
{
    *pairs = _mm256_add_epi16(*pairs, found);
    *odd = _mm256_add_epi16(*odd, _mm256_srli_epi16(found, 8));
}

TARGET static inline __m256i
add_halves(__m256i shorts)
{
    return _mm256_add_epi32(_mm256_cvtepu16_epi32(_mm256_castsi256_si128(shorts)),
                            _mm256_cvtepu16_epi32(_mm256_extracti128_si256(shorts, 1)));
}

TARGET static inline void
scan_block(const VdbTable *table, const VdbCodeBlock *block, float base, float slack, float *bounds)
{
    const uint8_t *entries = table->entries;
    __m256i pairs = _mm256_setzero_si256(), odd = pairs;

    /* A shuffle has one table for each half of a register, so a half gets one byte of all lanes. */
    for (int w = 0; w < table->words; w++, entries += VDB_TABLE_WORD_BYTES)
    {
        const uint32_t *words = block->signs[w];
        __m256i first = _mm256_blend_epi32(spread(words, 0), spread(words + 4, 0), 0xAA);
        __m256i last = _mm256_blend_epi32(spread(words + 8, 1), spread(words + 12, 1), 0xAA);

        accumulate(look_up(_mm256_blend_epi32(first, last, 0xCC), entries), &pairs, &odd);
        accumulate(look_up(_mm256_alignr_epi8(last, first, 8), entries + 32), &pairs, &odd);
    }

    __m256i even = _mm256_sub_epi16(pairs, _mm256_slli_epi16(odd, 8));
    __m256i sums[2] = {add_halves(_mm256_unpacklo_epi16(even, odd)),
                       add_halves(_mm256_unpackhi_epi16(even, odd))};

    for (int i = 0; i < VDB_LANES; i += 8)
    {
        __m256 product = _mm256_cvtepi32_ps(sums[i / 8]) * table->step + table->bias;
        __m256 error = _mm256_castsi256_ps(_mm256_slli_epi32(
            _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *) (block->error + i))), 16));
        __m256 bound = base + _mm256_loadu_ps(block->add + i) +
                       _mm256_loadu_ps(block->scale + i) * product - slack * error;

        _mm256_storeu_ps(bounds + i, bound);
    }
}

#include "kernel/quant_body.h"
#endif
