/*
 * math.c
 *    Functions that make one vector from others.
 */
#include "postgres.h"

#include "utils/float.h"

#include "type/floats.h"
#include "type/value.h"

/* The first argument, to be overwritten. As the state of sum() it is ours already. */
static VdbVector *
writable_first_argument(FunctionCallInfo fcinfo, VdbType type)
{
    if (type == VDB_HALFVEC || AggCheckCallContext(fcinfo, NULL))
        return vdb_dense_get(type, PG_GETARG_DATUM(0));
    return (VdbVector *) PG_DETOAST_DATUM_COPY(PG_GETARG_DATUM(0));
}

static Datum
add(FunctionCallInfo fcinfo, VdbType type, float sign)
{
    VdbVector *a = writable_first_argument(fcinfo, type);
    VdbVector *b = vdb_dense_get(type, PG_GETARG_DATUM(1));

    vdb_check_same_dims(type, a->dim, b->dim);
    if (!vdb_floats_add(a->x, sign, b->x, vdb_types[type].overflow, a->dim))
        float_overflow_error();
    return vdb_dense_datum(type, a);
}

VDB_DENSE_FUNCTION(add)
{
    return add(fcinfo, type, 1);
}

VDB_DENSE_FUNCTION(subtract)
{
    return add(fcinfo, type, -1);
}

VDB_DENSE_FUNCTION(multiply)
{
    VdbVector *a = vdb_dense_get(type, PG_GETARG_DATUM(0));
    VdbVector *b = vdb_dense_get(type, PG_GETARG_DATUM(1));

    vdb_check_same_dims(type, a->dim, b->dim);

    VdbVector *product = vdb_dense_new(VDB_VECTOR, a->dim);
    const VdbTypeInfo *info = &vdb_types[type];

    if (vdb_floats_multiply(product->x, a->x, b->x, info->underflow, a->dim) &&
        vdb_floats_are_below(product->x, info->overflow, a->dim))
        return vdb_dense_datum(type, product);

    /* The first element at fault decides the error. */
    for (int i = 0; vdb_floats_are_below(&product->x[i], info->overflow, 1); i++)
        if (!vdb_floats_multiply(&product->x[i], &a->x[i], &b->x[i], info->underflow, 1))
            float_underflow_error();
    float_overflow_error();
}

VDB_DENSE_FUNCTION(concat)
{
    VdbVector *a = vdb_dense_stored(PG_GETARG_DATUM(0));
    VdbVector *b = vdb_dense_stored(PG_GETARG_DATUM(1));
    size_t size = vdb_element_size(type);

    vdb_check_dim(type, a->dim + b->dim);

    VdbVector *both = vdb_dense_new(type, a->dim + b->dim);

    memcpy(both->x, a->x, size * a->dim);
    memcpy((char *) both->x + size * a->dim, b->x, size * b->dim);
    PG_RETURN_POINTER(both);
}

/* As in substring(), positions count from 1 and those outside the vector are dropped. */
VDB_DENSE_FUNCTION(subvector)
{
    VdbVector *vector = vdb_dense_stored(PG_GETARG_DATUM(0));
    int64 start = PG_GETARG_INT32(1), first = Max(start, 1);
    int dim = (int) Max(Min(start + PG_GETARG_INT32(2), vector->dim + 1) - first, 0);
    size_t size = vdb_element_size(type);

    vdb_check_dim(type, dim);

    VdbVector *part = vdb_dense_new(type, dim);

    memcpy(part->x, (char *) vector->x + size * (first - 1), size * dim);
    PG_RETURN_POINTER(part);
}

VDB_VECTOR_FUNCTION(l2_normalize)
{
    VdbValue value = vdb_value_get(type, PG_GETARG_DATUM(0));
    VdbElements elements = value.elements;
    VdbVector *unit = vdb_dense_new(VDB_VECTOR, elements.count);
    double norm = vdb_value_norm(&value);

    if (norm > 0)
        vdb_floats_scale(unit->x, elements.x, 1 / norm, elements.count);
    else
        memset(unit->x, 0, sizeof(float) * elements.count);
    elements.x = unit->x;
    return type == VDB_SPARSEVEC ? vdb_sparse_of(value.dim, &elements)
                                 : vdb_dense_datum(type, unit);
}

VDB_DENSE_FUNCTION(binary_quantize)
{
    VdbVector *vector = vdb_dense_get(type, PG_GETARG_DATUM(0));
    VarBit *bits = palloc(VARBITTOTALLEN(vector->dim));

    SET_VARSIZE(bits, VARBITTOTALLEN(vector->dim));
    VARBITLEN(bits) = vector->dim;
    vdb_floats_to_bits(VARBITS(bits), vector->x, vector->dim);
    PG_RETURN_VARBIT_P(bits);
}
