/*
 * lists.c
 *    Codes that lead to lists.
 */
#include "postgres.h"

#include "engine/lists.h"

void
vdb_code_lists(const VdbList *lists, int first, int count, const float *centre, const float *origin,
               VdbCodeBlock *blocks, int dim)
{
    float *point = palloc(dim * sizeof(float));
    VdbCode *code = palloc0(vdb_code_size(dim));

    for (int i = 0; i < count; i++)
    {
        VdbCodeBlock *block = vdb_block_at(blocks, i / VDB_LANES, dim);

        if (i % VDB_LANES == 0)
            vdb_code_block_clear(block, dim);
        vdb_list_centroid(vdb_list_at(lists, first + i, dim), point, dim);
        vdb_quant->encode(point, centre, origin, code, dim);
        code->block = first + i;
        vdb_code_block_set(block, i % VDB_LANES, code, dim);
    }
    pfree(point);
    pfree(code);
}
