/*
 * dense.h
 *    The types vector and halfvec: 1 to VDB_MAX_DIM finite elements.
 *
 * Functions work on floats. A halfvec is widened on the way in, and rounded on the way out.
 */
#ifndef VDB_DENSE_H
#define VDB_DENSE_H

#include "kernel/packed.h"
#include "type/validate.h"

/* Stored exactly as pgvector stores it. A halfvec has the same head, and then halves. */
typedef struct VdbVector
{
    int32 vl_len_; /* varlena header */
    int16 dim;
    int16 unused; /* always zero */
    float x[FLEXIBLE_ARRAY_MEMBER];
} VdbVector;

static_assert(offsetof(VdbVector, x) == 8, "on-disk layout changed");

static inline size_t
vdb_element_size(VdbType type)
{
    return type == VDB_HALFVEC ? sizeof(VdbHalf) : sizeof(float);
}

static inline VdbHalf *
vdb_halves(const VdbVector *stored)
{
    return (VdbHalf *) stored->x;
}

/* In the stored form. The caller has checked `dim`, and fills in the elements. */
static inline VdbVector *
vdb_dense_new(VdbType type, int dim)
{
    size_t size = offsetof(VdbVector, x) + vdb_element_size(type) * dim;
    VdbVector *vector = palloc(size);

    SET_VARSIZE(vector, size);
    vector->dim = (int16) dim;
    vector->unused = 0;
    return vector;
}

/* May be a copy in the current memory context. */
static inline VdbVector *
vdb_dense_stored(Datum datum)
{
    return vdb_detoast(datum);
}

/* The same as floats. Of a halfvec, it is always a copy. */
static inline VdbVector *
vdb_dense_get(VdbType type, Datum datum)
{
    VdbVector *stored = vdb_dense_stored(datum);

    if (type == VDB_VECTOR)
        return stored;

    VdbVector *wide = vdb_dense_new(VDB_VECTOR, stored->dim);

    vdb_packed->widen(vdb_halves(stored), wide->x, wide->dim);
    if (PointerGetDatum(stored) != datum)
        pfree(stored);
    return wide;
}

/* Rounds floats that the type can hold into a new value. */
static inline Datum
vdb_dense_of(VdbType type, const float *x, int dim)
{
    VdbVector *stored = vdb_dense_new(type, dim);

    if (type == VDB_VECTOR)
        memcpy(stored->x, x, sizeof(float) * dim);
    else
        vdb_packed->narrow(x, vdb_halves(stored), dim);
    return PointerGetDatum(stored);
}

/* The same, with no copy if they are of the type already. */
static inline Datum
vdb_dense_datum(VdbType type, VdbVector *floats)
{
    return type == VDB_VECTOR ? PointerGetDatum(floats)
                              : vdb_dense_of(type, floats->x, floats->dim);
}

#endif
