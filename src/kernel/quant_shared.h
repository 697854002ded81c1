/*
 * quant_shared.h
 *    What the variants of the quantiser's kernels have in common, apart from their loops.
 */
#ifndef VDB_QUANT_SHARED_H
#define VDB_QUANT_SHARED_H

#include <math.h>
#include <string.h>

#include "kernel/cpu.h"
#include "kernel/quant.h"

extern const VdbQuantKernels vdb_quant_vnni;
extern const VdbQuantKernels vdb_quant_avx512;
extern const VdbQuantKernels vdb_quant_avx2;
extern const VdbQuantKernels vdb_quant_neon;
extern const VdbQuantKernels vdb_quant_portable;

/* With this ENTRY_REACH, two entries add up within a byte, and four of every word within 16 bits.
 */
#define VDB_PAIRED_REACH 63
static_assert(VDB_CODE_MAX_DIM / 32 * 4 * (2 * VDB_PAIRED_REACH + 1) <= UINT16_MAX);

/* Enough to carry every coordinate to all others; even, since they go in pairs. */
static inline int
rotation_stages(int dim)
{
    int stages = 2;

    while ((1 << stages) < dim)
        stages += 2;
    return stages;
}

/* Where the 16 entries of the g-th group of four coordinates lie. See VdbTable. */
static inline int
table_group_offset(int g)
{
    static const uint8_t within_word[8] = {0, 64, 32, 96, 16, 80, 48, 112};

    return g / 8 * VDB_TABLE_WORD_BYTES + within_word[g % 8];
}

/* With r the residual: its squared length, <r, b>, and <centroid - origin, b>. */
static inline void
set_code_factors(VdbCode *code, float squared, float along, float shift, int dim)
{
    float stretch = along > 0 ? squared / along : 0;

    /* |r|^2 times the squared tangent of the angle between r and b. */
    float spread = stretch * stretch * 32 * (float) vdb_code_words(dim) - squared;

    /* The floor keeps room for the table's noise when the signs happen to fit r well. */
    float error = 2 * sqrtf(fmaxf(spread, squared / 3) / (float) (dim - 1));
    uint32_t bits;

    memcpy(&bits, &error, sizeof(bits));
    code->add = squared + 2 * stretch * shift;
    code->scale = -2 * stretch;
    code->error = (uint16_t) ((bits + 0xFFFF) >> 16);
}

#endif
