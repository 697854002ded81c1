/*
 * cast.c
 *    Casts among the vector types and arrays. Each takes the type modifier that it must satisfy.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "catalog/pg_type.h"

#include "type/array.h"
#include "type/value.h"

/* The size gives the dimensions, so a TOASTed vector need not be fetched. */
static int
stored_dim(VdbType type, Datum vector)
{
    if (type == VDB_SPARSEVEC)
        return vdb_sparse_get(vector)->dim;
    return (int) ((toast_raw_datum_size(vector) - offsetof(VdbVector, x)) / vdb_element_size(type));
}

VDB_DENSE_FUNCTION(dims)
{
    PG_RETURN_INT32(stored_dim(type, PG_GETARG_DATUM(0)));
}

VDB_VECTOR_FUNCTION(apply_typmod)
{
    vdb_check_expected_dims(PG_GETARG_INT32(1), stored_dim(type, PG_GETARG_DATUM(0)));
    PG_RETURN_DATUM(PG_GETARG_DATUM(0));
}

/* An illegal number of dimensions is reported ahead of a mismatch with the type modifier. */
static void
check_dim(FunctionCallInfo fcinfo, VdbType type, int dim)
{
    vdb_check_dim(type, dim);
    vdb_check_expected_dims(PG_GETARG_INT32(1), dim);
}

static Datum
make(VdbType type, int dim, const VdbElements *elements)
{
    vdb_check_elements(type, elements->x, elements->count);
    if (type == VDB_SPARSEVEC)
        return vdb_sparse_of(dim, elements);
    if (elements->indices == NULL)
        return vdb_dense_of(type, elements->x, dim);

    VdbVector *vector = vdb_dense_new(VDB_VECTOR, dim);

    memset(vector->x, 0, sizeof(float) * dim);
    for (int i = 0; i < elements->count; i++)
        vector->x[elements->indices[i]] = elements->x[i];
    return vdb_dense_datum(type, vector);
}

static Datum
convert(FunctionCallInfo fcinfo, VdbType from, VdbType to)
{
    VdbValue value = vdb_value_get(from, PG_GETARG_DATUM(0));

    check_dim(fcinfo, to, value.dim);
    return make(to, value.dim, &value.elements);
}

VDB_FUNCTION(vdb_vector_to_halfvec)
{
    return convert(fcinfo, VDB_VECTOR, VDB_HALFVEC);
}

VDB_FUNCTION(vdb_halfvec_to_vector)
{
    return convert(fcinfo, VDB_HALFVEC, VDB_VECTOR);
}

VDB_DENSE_FUNCTION(to_sparsevec)
{
    return convert(fcinfo, type, VDB_SPARSEVEC);
}

VDB_DENSE_FUNCTION(from_sparsevec)
{
    return convert(fcinfo, VDB_SPARSEVEC, type);
}

VDB_VECTOR_FUNCTION(from_array)
{
    ArrayType *array = PG_GETARG_ARRAYTYPE_P(0);
    int dim = vdb_array_length(array);

    check_dim(fcinfo, type, dim);
    return make(type, dim, &(VdbElements){dim, NULL, vdb_array_floats(type, array, dim)});
}

VDB_DENSE_FUNCTION(to_array)
{
    VdbVector *vector = vdb_dense_get(type, PG_GETARG_DATUM(0));
    ArrayType *array = vdb_array_new(FLOAT4OID, vector->dim);

    memcpy(vdb_array_data(array), vector->x, sizeof(float) * vector->dim);
    PG_RETURN_ARRAYTYPE_P(array);
}
