/*
 * quant_neon.c
 *    The quantiser's kernels for arm64.
 */
#include "kernel/quant_shared.h"

#ifdef __aarch64__
#include <arm_neon.h>

#define TARGET
#define NEEDS VDB_CPU_NEON
#define VARIANT vdb_quant_neon

/* A word adds four entries to each 16-bit sum. */
#define WORDS_BEFORE_OVERFLOW 64

static inline uint32_t
sign_word(const float *x)
{
    uint32x4_t bits = vdupq_n_u32(0);

    for (int i = 0; i < 32; i += 4)
        bits |= vreinterpretq_u32_f32(vld1q_f32(x + i)) >> 31 << ((uint32x4_t){0, 1, 2, 3} + i);
    return vaddvq_u32(bits);
}

static inline float
least_lane(const float *x)
{
    return vminvq_f32(vminq_f32(vminq_f32(vld1q_f32(x), vld1q_f32(x + 4)),
                                vminq_f32(vld1q_f32(x + 8), vld1q_f32(x + 12))));
}

/* Adds a word's entries to two 16-bit sums for each lane. */
static inline void
look_up_word(const uint32_t *word, const uint8_t *entries, uint16x8_t *pairs)
{
    const uint8x16_t places = vreinterpretq_u8_u32(vdupq_n_u32(0x30102000));
    uint8x16x4_t low = vld1q_u8_x4(entries), high = vld1q_u8_x4(entries + 64);

    for (int i = 0; i < VDB_LANES / 4; i++)
    {
        uint8x16_t bytes = vreinterpretq_u8_u32(vld1q_u32(word + 4 * i));

        pairs[i] = vpadalq_u8(pairs[i], vqtbl4q_u8(low, (bytes & 15) | places));
        pairs[i] = vpadalq_u8(pairs[i], vqtbl4q_u8(high, bytes >> 4 | places));
    }
}

static inline void
scan_block(const VdbTable *table, const VdbCodeBlock *block, float base, float slack, float *bounds)
{
    uint32x4_t sums[VDB_LANES / 4] = {0};

    for (int w = 0; w < table->words;)
    {
        int end =
            table->words < w + WORDS_BEFORE_OVERFLOW ? table->words : w + WORDS_BEFORE_OVERFLOW;
        uint16x8_t pairs[VDB_LANES / 4] = {0};

        for (; w < end; w++)
            look_up_word(block->signs[w], table->entries + w * VDB_TABLE_WORD_BYTES, pairs);
        for (int i = 0; i < VDB_LANES / 4; i++)
            sums[i] = vpadalq_u16(sums[i], pairs[i]);
    }
    for (int i = 0; i < VDB_LANES; i += 4)
    {
        float32x4_t product = vcvtq_f32_u32(sums[i / 4]) * table->step + table->bias;
        float32x4_t error = vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(block->error + i), 16));

        vst1q_f32(bounds + i, base + vld1q_f32(block->add + i) +
                                  vld1q_f32(block->scale + i) * product - slack * error);
    }
}

#include "kernel/quant_body.h"
#endif
