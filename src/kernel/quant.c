/*
 * quant.c
 *    Choosing the quantiser's kernels, and its parts that need no vector instructions.
 */
#include "kernel/quant_shared.h"
#include "kernel/random.h"

const VdbQuantKernels *vdb_quant = &vdb_quant_portable;

const VdbQuantKernels *
vdb_quant_select(uint32_t features)
{
#ifdef __x86_64__
    if ((vdb_quant_vnni.needs & ~features) == 0)
        return &vdb_quant_vnni;
    if ((vdb_quant_avx512.needs & ~features) == 0)
        return &vdb_quant_avx512;
    if ((vdb_quant_avx2.needs & ~features) == 0)
        return &vdb_quant_avx2;
#elif defined(__aarch64__)
    if ((vdb_quant_neon.needs & ~features) == 0)
        return &vdb_quant_neon;
#endif
    return &vdb_quant_portable;
}

void
vdb_rotation_flips(uint64_t seed, float *flips, int dim)
{
    /* Every two stages double the length; the flips undo that beforehand, without rounding. */
    float size = ldexpf(1, -rotation_stages(dim) / 2);

    for (int i = 0; i < VDB_ROTATION_ROUNDS * dim; i += VDB_DIM_STEP)
    {
        uint64_t bits = vdb_random_next(&seed);

        for (int j = 0; j < VDB_DIM_STEP; j++)
            flips[i + j] = size * (float) (1 - 2 * (int) (bits >> j & 1));
    }
}

void
vdb_code_block_clear(VdbCodeBlock *block, int dim)
{
    memset(block, 0, vdb_code_block_size(dim));
    for (int lane = 0; lane < VDB_LANES; lane++)
        block->add[lane] = INFINITY;
}

void
vdb_code_block_set(VdbCodeBlock *block, int lane, const VdbCode *code, int dim)
{
    block->add[lane] = code->add;
    block->scale[lane] = code->scale;
    block->error[lane] = code->error;
    block->targets.offset[lane] = code->offset;
    block->targets.block[lane] = code->block;
    for (int w = 0; w < vdb_code_words(dim); w++)
        block->signs[w][lane] = code->signs[w];
}
