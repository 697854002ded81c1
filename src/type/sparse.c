/*
 * sparse.c
 *    Making sparse vectors.
 */
#include "postgres.h"

#include "type/floats.h"
#include "type/sparse.h"

VdbSparse *
vdb_sparse_new(int dim, int count)
{
    vdb_check_count(count);

    size_t size = offsetof(VdbSparse, indices) + (sizeof(int32) + sizeof(float)) * count;
    VdbSparse *sparse = palloc(size);

    SET_VARSIZE(sparse, size);
    sparse->dim = dim;
    sparse->count = count;
    sparse->unused = 0;
    return sparse;
}

Datum
vdb_sparse_of(int dim, const VdbElements *elements)
{
    VdbSparse *sparse = vdb_sparse_new(dim, vdb_floats_count_nonzero(elements->x, elements->count));
    float *x = vdb_sparse_floats(sparse);

    for (int i = 0, kept = 0; kept < sparse->count; i++)
    {
        sparse->indices[kept] = elements->indices ? elements->indices[i] : i;
        x[kept] = elements->x[i];
        kept += elements->x[i] != 0;
    }
    return PointerGetDatum(sparse);
}
