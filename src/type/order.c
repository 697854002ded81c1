/*
 * order.c
 *    The B-tree order of vectors: element by element, with a prefix first, as for arrays.
 */
#include "postgres.h"

#include "type/floats.h"
#include "type/value.h"

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static inline int
half_rank(VdbHalf half)
{
    return half & VDB_HALF_SIGN ? VDB_HALF_SIGN - half : half;
}

/* It mostly ends at the first element, so widening all would be a waste. */
static int
compare_halves(const VdbHalf *a, const VdbHalf *b, int count)
{
    for (int i = 0; i < count; i++)
        if (a[i] != b[i] && half_rank(a[i]) != half_rank(b[i]))
            return COMPARE(half_rank(a[i]), half_rank(b[i]));
    return 0;
}

static int
compare_dense(VdbType type, const VdbVector *a, const VdbVector *b)
{
    int order = type == VDB_VECTOR
                    ? vdb_floats_compare(a->x, b->x, Min(a->dim, b->dim))
                    : compare_halves(vdb_halves(a), vdb_halves(b), Min(a->dim, b->dim));

    return order != 0 ? order : COMPARE(a->dim, b->dim);
}

/* Past its last element, a vector has one at its end that is in no other's way. */
static inline int32
index_at(const VdbSparse *sparse, int i)
{
    return i < sparse->count ? sparse->indices[i] : sparse->dim;
}

static int
compare_sparse(const VdbSparse *a, const VdbSparse *b)
{
    for (int i = 0;; i++)
    {
        int32 index = Min(index_at(a, i), index_at(b, i));

        if (index >= Min(a->dim, b->dim))
            return COMPARE(a->dim, b->dim);

        float x = index_at(a, i) == index ? vdb_sparse_floats(a)[i] : 0;
        float y = index_at(b, i) == index ? vdb_sparse_floats(b)[i] : 0;

        if (x != y)
            return COMPARE(x, y);
    }
}

static int
compare(FunctionCallInfo fcinfo, VdbType type)
{
    void *a = PG_DETOAST_DATUM(PG_GETARG_DATUM(0)), *b = PG_DETOAST_DATUM(PG_GETARG_DATUM(1));
    int order = type == VDB_SPARSEVEC ? compare_sparse(a, b) : compare_dense(type, a, b);

    /* Sorts and B-trees do not reset memory between comparisons. */
    PG_FREE_IF_COPY(a, 0);
    PG_FREE_IF_COPY(b, 1);
    return order;
}

VDB_VECTOR_FUNCTION(cmp)
{
    PG_RETURN_INT32(compare(fcinfo, type));
}

VDB_VECTOR_FUNCTION(lt)
{
    PG_RETURN_BOOL(compare(fcinfo, type) < 0);
}

VDB_VECTOR_FUNCTION(le)
{
    PG_RETURN_BOOL(compare(fcinfo, type) <= 0);
}

VDB_VECTOR_FUNCTION(eq)
{
    PG_RETURN_BOOL(compare(fcinfo, type) == 0);
}

VDB_VECTOR_FUNCTION(ne)
{
    PG_RETURN_BOOL(compare(fcinfo, type) != 0);
}

VDB_VECTOR_FUNCTION(ge)
{
    PG_RETURN_BOOL(compare(fcinfo, type) >= 0);
}

VDB_VECTOR_FUNCTION(gt)
{
    PG_RETURN_BOOL(compare(fcinfo, type) > 0);
}
