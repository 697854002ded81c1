/*
 * quant_portable.c
 *    The quantiser's kernels for any CPU, and the reference for the other variants.
 */
#include "kernel/quant_shared.h"

#define TARGET
#define NEEDS 0
#define VARIANT vdb_quant_portable

static inline uint32_t
sign_word(const float *x)
{
    uint32_t word = 0;

    for (int i = 0; i < 32; i++)
        word |= (uint32_t) (signbit(x[i]) != 0) << i;
    return word;
}

static inline float
least_lane(const float *x)
{
    float least = x[0];

    for (int i = 1; i < VDB_LANES; i++)
        least = x[i] < least ? x[i] : least;
    return least;
}

static inline void
scan_block(const VdbTable *table, const VdbCodeBlock *block, float base, float slack, float *bounds)
{
    for (int lane = 0; lane < VDB_LANES; lane++)
    {
        uint32_t error_bits = (uint32_t) block->error[lane] << 16;
        float error;
        int sum = 0;

        for (int w = 0; w < table->words; w++)
            for (int g = 0; g < 8; g++)
                sum += table->entries[w * VDB_TABLE_WORD_BYTES + table_group_offset(g) +
                                      (block->signs[w][lane] >> 4 * g & 15)];
        memcpy(&error, &error_bits, sizeof(error));
        bounds[lane] = base + block->add[lane] +
                       block->scale[lane] * (table->bias + table->step * (float) sum) -
                       slack * error;
    }
}

#include "kernel/quant_body.h"
