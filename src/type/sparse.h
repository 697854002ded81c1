/*
 * sparse.h
 *    The type sparsevec: up to VDB_MAX_DIM finite floats that are not zero, and their positions.
 */
#ifndef VDB_SPARSE_H
#define VDB_SPARSE_H

#include "kernel/sparse.h"
#include "type/validate.h"

/* Stored exactly as pgvector stores it. */
typedef struct VdbSparse
{
    int32 vl_len_; /* varlena header */
    int32 dim;
    int32 count;
    int32 unused;                         /* always zero */
    int32 indices[FLEXIBLE_ARRAY_MEMBER]; /* rising, from 0; the elements follow them */
} VdbSparse;

static_assert(offsetof(VdbSparse, indices) == 16, "on-disk layout changed");

static inline float *
vdb_sparse_floats(const VdbSparse *sparse)
{
    return (float *) (sparse->indices + sparse->count);
}

static inline VdbSparse *
vdb_sparse_get(Datum datum)
{
    return vdb_detoast(datum);
}

/* Raises an error if there are too many elements. The caller fills them in. */
extern VdbSparse *vdb_sparse_new(int dim, int count);

/* Of the elements that are not zero. With no indices, they are at their own positions. */
extern Datum vdb_sparse_of(int dim, const VdbElements *elements);

#endif
