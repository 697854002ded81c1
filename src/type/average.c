/*
 * average.c
 *    The mean of dense vectors.
 *
 * The state is a double precision array: the count of rows, then one sum for each dimension. It is
 * {0} before the first row. SQL can call these functions directly, so they check its shape.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/float.h"

#include "type/array.h"
#include "type/dense.h"
#include "type/floats.h"

typedef struct Average
{
    ArrayType *array;
    int dim;
    double *count; /* both point into the array */
    double *sums;
} Average;

static Average
open_state(ArrayType *array)
{
    if (ARR_NDIM(array) != 1 || ARR_DIMS(array)[0] < 1 || ARR_HASNULL(array) ||
        ARR_ELEMTYPE(array) != FLOAT8OID)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("invalid state for a vector average"),
                errdetail("Expected a flat array of a count and sums, without nulls."));

    double *values = vdb_array_data(array);

    return (Average){array, ARR_DIMS(array)[0] - 1, values, values + 1};
}

/* The first argument, to be overwritten. Within an aggregate it is ours already. */
static Average
open_writable_state(FunctionCallInfo fcinfo)
{
    return open_state(AggCheckCallContext(fcinfo, NULL) ? PG_GETARG_ARRAYTYPE_P(0)
                                                        : PG_GETARG_ARRAYTYPE_P_COPY(0));
}

VDB_DENSE_FUNCTION(accum)
{
    Average state = open_writable_state(fcinfo);
    VdbVector *vector = vdb_dense_get(type, PG_GETARG_DATUM(1));
    double count = *state.count + 1;

    if (state.dim == 0)
    {
        /* Adding to -0 changes no number, not even the sign of a zero. */
        state = open_state(vdb_array_new(FLOAT8OID, 1 + vector->dim));
        for (int i = 0; i < state.dim; i++)
            state.sums[i] = -0.0;
    }
    vdb_check_expected_dims(state.dim, vector->dim);

    /* No float is large enough to make a finite double overflow. */
    vdb_floats_accumulate(state.sums, vector->x, state.dim);
    *state.count = count;
    PG_RETURN_ARRAYTYPE_P(state.array);
}

VDB_FUNCTION(vdb_vector_combine)
{
    Average state = open_writable_state(fcinfo);
    Average other = open_state(PG_GETARG_ARRAYTYPE_P(1));

    if (*state.count == 0)
        PG_RETURN_ARRAYTYPE_P(other.array);
    if (*other.count == 0)
        PG_RETURN_ARRAYTYPE_P(state.array);

    vdb_check_expected_dims(state.dim, other.dim);
    for (int i = 0; i < state.dim; i++)
        state.sums[i] = float8_pl(state.sums[i], other.sums[i]);
    *state.count += *other.count;
    PG_RETURN_ARRAYTYPE_P(state.array);
}

VDB_DENSE_FUNCTION(avg)
{
    Average state = open_state(PG_GETARG_ARRAYTYPE_P(0));
    double count = *state.count;

    if (count == 0)
        PG_RETURN_NULL();

    vdb_check_dim(type, state.dim);

    VdbVector *mean = vdb_dense_new(VDB_VECTOR, state.dim);

    for (int i = 0; i < state.dim; i++)
        mean->x[i] = (float) (state.sums[i] / count);
    vdb_check_elements(type, mean->x, mean->dim);
    return vdb_dense_datum(type, mean);
}
