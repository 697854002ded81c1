/*
 * validate.c
 *    The rules that every vector type enforces.
 *
 * Messages and SQLSTATEs are pgvector's, because applications match on them.
 */
#include "postgres.h"

#include <math.h>

#include "common/shortest_dec.h"
#include "utils/array.h"

#include "type/floats.h"
#include "type/validate.h"

VDB_VECTOR_FUNCTION(typmod_in)
{
    const char *name = vdb_types[type].name;
    int count;
    int32 *values = ArrayGetIntegerTypmods(PG_GETARG_ARRAYTYPE_P(0), &count);

    if (count != 1)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("invalid type modifier"),
                errhint("Give only the number of dimensions, as in %s(768).", name));
    if (values[0] < 1)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("dimensions for type %s must be at least 1", name));
    if (values[0] > vdb_types[type].max_dim)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("dimensions for type %s cannot exceed %d", name, vdb_types[type].max_dim));
    PG_RETURN_INT32(values[0]);
}

void
vdb_check_dim(VdbType type, int dim)
{
    if (dim < 1)
        ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
                errmsg("%s must have at least 1 dimension", vdb_types[type].name));
    if (dim > vdb_types[type].max_dim)
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                errmsg("%s cannot have more than %d dimensions", vdb_types[type].name,
                       vdb_types[type].max_dim));
}

void
vdb_check_expected_dims(int expected, int dim)
{
    if (expected != -1 && expected != dim)
        ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
                errmsg("expected %d dimensions, not %d", expected, dim));
}

void
vdb_check_same_dims(VdbType type, int a, int b)
{
    if (a != b)
        ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
                errmsg("different %s %s %d and %d", vdb_types[type].name,
                       type == VDB_BIT ? "lengths" : "dimensions", a, b));
}

void
vdb_check_count(int64 count)
{
    if (count < 0)
        ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
                errmsg("sparsevec cannot have negative number of elements"));
    if (count > VDB_MAX_DIM)
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                errmsg("sparsevec cannot have more than %d non-zero elements", VDB_MAX_DIM));
}

void
vdb_check_finite(VdbType type, float x, int number)
{
    if (isnan(x))
        ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
                errmsg("NaN not allowed in %s", vdb_types[type].name),
                errdetail("Element %d is NaN.", number));
    if (isinf(x))
        ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
                errmsg("infinite value not allowed in %s", vdb_types[type].name),
                errdetail("Element %d is infinite, or too large for type real.", number));
}

void
vdb_check_elements(VdbType type, const float *x, int count)
{
    const VdbTypeInfo *info = &vdb_types[type];
    char number[FLOAT_SHORTEST_DECIMAL_LEN];

    if (vdb_floats_are_below(x, info->overflow, count))
        return;

    for (int i = 0; i < count; i++)
        if (isfinite(x[i]) && fabsf(x[i]) >= info->overflow)
        {
            float_to_shortest_decimal_buf(x[i], number);
            vdb_out_of_range(info, number);
        }
    for (int i = 0; i < count; i++)
        vdb_check_finite(type, x[i], i + 1);
}

void
vdb_check_unused(int unused)
{
    if (unused != 0)
        ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
                errmsg("expected unused to be 0, not %d", unused));
}

void
vdb_out_of_range(const VdbTypeInfo *type, const char *number)
{
    ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
            errmsg("\"%s\" is out of range for type %s", number, type->name));
}
