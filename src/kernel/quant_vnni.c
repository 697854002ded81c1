/*
 * quant_vnni.c
 *    The quantiser's kernels for AVX-512 with byte permutes and dot products.
 */
#include "kernel/quant_shared.h"

#ifdef __x86_64__
#define TARGET VDB_TARGET_AVX512_VNNI
#define NEEDS VDB_CPU_AVX512_VNNI
#define VARIANT vdb_quant_vnni

#include "kernel/quant_avx512.h"

#define A_AND_B_OR_C 0xEA

/* Adds to each lane the entries for the low halves of its four bytes. */
TARGET static inline __m512i
look_up(__m512i sums, __m512i bytes, const uint8_t *entries)
{
    __m512i index = _mm512_ternarylogic_epi32(bytes, _mm512_set1_epi8(15),
                                              _mm512_set1_epi32(0x30102000), A_AND_B_OR_C);

    return _mm512_dpbusd_epi32(sums, _mm512_permutexvar_epi8(index, _mm512_loadu_si512(entries)),
                               _mm512_set1_epi8(1));
}

TARGET static inline void
look_up_word(const uint32_t *word, const uint8_t *entries, __m512i *low, __m512i *high)
{
    __m512i signs = _mm512_loadu_si512(word);

    *low = look_up(*low, signs, entries);
    *high = look_up(*high, _mm512_srli_epi16(signs, 4), entries + 64);
}

TARGET static inline void
scan_block(const VdbTable *table, const VdbCodeBlock *block, float base, float slack, float *bounds)
{
    __m512i low = _mm512_setzero_si512(), high = low, next_low = low, next_high = low;
    const uint8_t *entries = table->entries;
    int w = 0;

    /* Four sums, since each dot product waits for the last into the same one. */
    for (; w + 1 < table->words; w += 2, entries += 2 * VDB_TABLE_WORD_BYTES)
    {
        look_up_word(block->signs[w], entries, &low, &high);
        look_up_word(block->signs[w + 1], entries + VDB_TABLE_WORD_BYTES, &next_low, &next_high);
    }
    if (w < table->words)
        look_up_word(block->signs[w], entries, &low, &high);
    low = _mm512_add_epi32(low, next_low);
    high = _mm512_add_epi32(high, next_high);

    store_bounds(table, block, _mm512_add_epi32(low, high), base, slack, bounds);
}

#include "kernel/quant_body.h"
#endif
