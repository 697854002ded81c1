/*
 * type.h
 *    The vector types, and defining a function once for several of them.
 */
#ifndef VDB_TYPE_H
#define VDB_TYPE_H

#include "base/compat.h"

#include "base/export.h"
#include "kernel/distance.h"

/* For guessing at costs, where nothing tells how large a vector is. */
#define VDB_USUAL_DIM 256

/* A manifest stores these numbers. */
typedef enum VdbType
{
    VDB_VECTOR,
    VDB_HALFVEC,
    VDB_SPARSEVEC,
    VDB_BIT,
    VDB_TYPES
} VdbType;

typedef struct VdbTypeInfo
{
    const char *name;
    int max_dim; /* of a bit string, in an index */

    /* Magnitudes from this up, and from this down, round to infinity and to zero. */
    float overflow;
    float underflow;
} VdbTypeInfo;

extern const VdbTypeInfo vdb_types[VDB_TYPES];

/* For the type of a distance's operand, which may be pgvector's or a domain. */
extern VdbType vdb_type_of(Oid type);

/* PG_DETOAST_DATUM, with no call for a value that needs none. */
static inline void *
vdb_detoast(Datum datum)
{
    void *value = DatumGetPointer(datum);

    return VARATT_IS_EXTENDED(value) ? PG_DETOAST_DATUM(datum) : value;
}

static inline bool
vdb_type_is_dense(VdbType type)
{
    return type <= VDB_HALFVEC;
}

#define VDB_TYPED_HEAD(name) static inline Datum typed_##name(PG_FUNCTION_ARGS, VdbType type)
#define VDB_TYPED_ENTRY(prefix, name, type)                                                        \
    VDB_FUNCTION(vdb_##prefix##_##name)                                                            \
    {                                                                                              \
        return typed_##name(fcinfo, type);                                                         \
    }

/* Opens one definition, which has `type`, of vdb_vector_NAME and vdb_halfvec_NAME. */
#define VDB_DENSE_FUNCTION(name)                                                                   \
    VDB_TYPED_HEAD(name);                                                                          \
    VDB_TYPED_ENTRY(vector, name, VDB_VECTOR)                                                      \
    VDB_TYPED_ENTRY(halfvec, name, VDB_HALFVEC)                                                    \
    VDB_TYPED_HEAD(name)

/* The same, and vdb_sparsevec_NAME. */
#define VDB_VECTOR_FUNCTION(name)                                                                  \
    VDB_TYPED_HEAD(name);                                                                          \
    VDB_TYPED_ENTRY(sparsevec, name, VDB_SPARSEVEC)                                                \
    VDB_TYPED_ENTRY(vector, name, VDB_VECTOR)                                                      \
    VDB_TYPED_ENTRY(halfvec, name, VDB_HALFVEC)                                                    \
    VDB_TYPED_HEAD(name)

#endif
