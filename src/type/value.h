/*
 * value.h
 *    A vector of any type, ready to compute with.
 */
#ifndef VDB_VALUE_H
#define VDB_VALUE_H

#include "utils/varbit.h"

#include "type/dense.h"
#include "type/sparse.h"

typedef struct VdbValue
{
    int dim;
    VdbElements elements; /* of a dense vector, all of them and no indices */
    const uint8 *bits;    /* in place of those, for a bit string */
    void *memory;         /* which they lie in: the datum, or a copy in the current context */
} VdbValue;

static inline size_t
vdb_bit_bytes(int dim)
{
    return ((size_t) dim + BITS_PER_BYTE - 1) / BITS_PER_BYTE;
}

static inline VdbValue
vdb_value_get(VdbType type, Datum datum)
{
    if (type == VDB_BIT)
    {
        /* Most have a short header, which it would take a copy to lengthen. */
        struct varlena *string = PG_DETOAST_DATUM_PACKED(datum);
        int32 dim;

        memcpy(&dim, VARDATA_ANY(string), sizeof(dim));
        return (VdbValue) {dim, .bits = (uint8 *) VARDATA_ANY(string) + sizeof(dim),
                           .memory = string};
    }
    if (type == VDB_SPARSEVEC)
    {
        VdbSparse *sparse = vdb_sparse_get(datum);

        return (VdbValue) {
            sparse->dim, {sparse->count, sparse->indices, vdb_sparse_floats(sparse)}, NULL, sparse};
    }

    VdbVector *vector = vdb_dense_get(type, datum);

    return (VdbValue) {vector->dim, {vector->dim, NULL, vector->x}, NULL, vector};
}

static inline void
vdb_value_free(const VdbValue *value, Datum datum)
{
    if (PointerGetDatum(value->memory) != datum)
        pfree(value->memory);
}

/* The Euclidean length of one that has elements. */
static inline double
vdb_value_norm(const VdbValue *value)
{
    return value->elements.count > 0 ? vdb_norm(value->elements.x, value->elements.count) : 0;
}

#endif
