/*
 * quant_avx512.c
 *    The quantiser's kernels for the first CPUs with AVX-512. They scan as quant_avx2.c explains.
 */
#include "kernel/quant_shared.h"

#ifdef __x86_64__
#define TARGET VDB_TARGET_AVX512
#define NEEDS VDB_CPU_AVX512
#define VARIANT vdb_quant_avx512
#define ENTRY_REACH VDB_PAIRED_REACH

#include "kernel/quant_avx512.h"

/* From 16 words to byte 0 of them all, then bytes 2, 1 and 3. */
TARGET static inline __m512i
transpose(const uint32_t *words)
{
    const __m512i by_byte = _mm512_set4_epi32(0x0F0B0703, 0x0D090501, 0x0E0A0602, 0x0C080400);

    return _mm512_permutexvar_epi32(
        _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15),
        _mm512_shuffle_epi8(_mm512_loadu_si512(words), by_byte));
}

TARGET static inline __m256i
add_halves(__m512i shorts)
{
    return _mm256_add_epi16(_mm512_castsi512_si256(shorts), _mm512_extracti64x4_epi64(shorts, 1));
}

TARGET static inline void
scan_block(const VdbTable *table, const VdbCodeBlock *block, float base, float slack, float *bounds)
{
    const uint8_t *entries = table->entries;
    const __m512i half = _mm512_set1_epi8(15);
    __m512i pairs = _mm512_setzero_si512(), odds = pairs;

    for (int w = 0; w < table->words; w++, entries += VDB_TABLE_WORD_BYTES)
    {
        __m512i bytes = transpose(block->signs[w]);
        __m512i found =
            _mm512_add_epi8(_mm512_shuffle_epi8(_mm512_loadu_si512(entries), bytes & half),
                            _mm512_shuffle_epi8(_mm512_loadu_si512(entries + 64),
                                                _mm512_srli_epi16(bytes, 4) & half));

        pairs = _mm512_add_epi16(pairs, found);
        odds = _mm512_add_epi16(odds, _mm512_srli_epi16(found, 8));
    }

    __m256i odd = add_halves(odds);
    __m256i even = _mm256_sub_epi16(add_halves(pairs), _mm256_slli_epi16(odd, 8));
    __m256i first = _mm256_unpacklo_epi16(even, odd), last = _mm256_unpackhi_epi16(even, odd);
    __m512i sums =
        _mm512_add_epi32(_mm512_cvtepu16_epi32(_mm256_blend_epi32(first, last, 0xF0)),
                         _mm512_cvtepu16_epi32(_mm256_permute2x128_si256(first, last, 0x21)));

    store_bounds(table, block, sums, base, slack, bounds);
}

#include "kernel/quant_body.h"
#endif
