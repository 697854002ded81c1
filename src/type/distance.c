/*
 * distance.c
 *    Distances and norms, as SQL calls them.
 */
#include "postgres.h"

#include <math.h>

#include "type/value.h"

static pg_attribute_always_inline void
get_operands(FunctionCallInfo fcinfo, VdbType type, VdbValue *a, VdbValue *b)
{
    *a = vdb_value_get(type, PG_GETARG_DATUM(0));
    *b = vdb_value_get(type, PG_GETARG_DATUM(1));
    if (unlikely(a->dim != b->dim))
        vdb_check_same_dims(type, a->dim, b->dim);
}

static inline double
half_distance(FunctionCallInfo fcinfo, VdbMetric metric)
{
    const VdbVector *a = vdb_dense_stored(PG_GETARG_DATUM(0));
    const VdbVector *b = vdb_dense_stored(PG_GETARG_DATUM(1));

    if (unlikely(a->dim != b->dim))
        vdb_check_same_dims(VDB_HALFVEC, a->dim, b->dim);
    return vdb_half_distance(metric, vdb_halves(a), vdb_halves(b), a->dim);
}

static pg_attribute_always_inline double
distance(FunctionCallInfo fcinfo, VdbType type, VdbMetric metric)
{
    VdbValue a, b;
    double norms = 0;

    if (type == VDB_HALFVEC)
        return half_distance(fcinfo, metric);
    get_operands(fcinfo, type, &a, &b);
    if (type != VDB_SPARSEVEC)
        return vdb_distance(metric, a.elements.x, b.elements.x, a.dim);
    if (metric == VDB_METRIC_COSINE)
        norms = vdb_sparse_squares(&a.elements) * vdb_sparse_squares(&b.elements);
    return vdb_sparse_distance(metric, &a.elements, &b.elements, norms);
}

VDB_VECTOR_FUNCTION(l2_distance)
{
    PG_RETURN_FLOAT8(distance(fcinfo, type, VDB_METRIC_L2));
}

VDB_VECTOR_FUNCTION(cosine_distance)
{
    PG_RETURN_FLOAT8(distance(fcinfo, type, VDB_METRIC_COSINE));
}

VDB_VECTOR_FUNCTION(negative_inner_product)
{
    PG_RETURN_FLOAT8(distance(fcinfo, type, VDB_METRIC_IP));
}

VDB_VECTOR_FUNCTION(inner_product)
{
    PG_RETURN_FLOAT8(-distance(fcinfo, type, VDB_METRIC_IP));
}

VDB_VECTOR_FUNCTION(l1_distance)
{
    PG_RETURN_FLOAT8(distance(fcinfo, type, VDB_METRIC_L1));
}

VDB_VECTOR_FUNCTION(l2_squared_distance)
{
    VdbValue a, b;

    get_operands(fcinfo, type, &a, &b);
    PG_RETURN_FLOAT8(type == VDB_SPARSEVEC ? vdb_sparse_l2_squared(&a.elements, &b.elements)
                                           : vdb_l2_squared(a.elements.x, b.elements.x, a.dim));
}

/* The angle between two unit vectors, as a fraction of a half turn. */
VDB_DENSE_FUNCTION(spherical_distance)
{
    double cosine = -distance(fcinfo, type, VDB_METRIC_IP);

    PG_RETURN_FLOAT8(acos(Max(-1, Min(cosine, 1))) / M_PI);
}

VDB_FUNCTION(vdb_hamming_distance)
{
    VdbValue a, b;

    get_operands(fcinfo, VDB_BIT, &a, &b);
    PG_RETURN_FLOAT8(vdb_packed->hamming(a.bits, b.bits, vdb_bit_bytes(a.dim)));
}

VDB_FUNCTION(vdb_jaccard_distance)
{
    VdbValue a, b;

    get_operands(fcinfo, VDB_BIT, &a, &b);
    PG_RETURN_FLOAT8(vdb_packed->jaccard(a.bits, b.bits, vdb_bit_bytes(a.dim)));
}

VDB_VECTOR_FUNCTION(norm)
{
    VdbValue value = vdb_value_get(type, PG_GETARG_DATUM(0));

    PG_RETURN_FLOAT8(vdb_value_norm(&value));
}
