/*
 * array.c
 *    SQL arrays as the elements of a vector.
 *
 * An array of a fixed-width type without nulls is a C array, so it is read and written in place.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/fmgrprotos.h"

#include "base/compat.h"
#include "kernel/decimal.h"
#include "type/array.h"
#include "type/floats.h"
#include "type/text.h"
#include "type/validate.h"

int
vdb_array_length(ArrayType *array)
{
    if (ARR_NDIM(array) > 1)
        ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg("array must be 1-D"));
    if (array_contains_nulls(array))
        ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
                errmsg("array must not contain nulls"));
    return ARR_NDIM(array) == 0 ? 0 : ARR_DIMS(array)[0];
}

/* Goes through text, and refuses overflow and underflow, as the cast from numeric to real does. */
static float
numeric_to_float(Datum numeric)
{
    static const VdbTypeInfo real = {.name = "real", .overflow = INFINITY};
    char *text = DatumGetCString(DirectFunctionCall1(numeric_out, numeric));
    const char *end = text + strlen(text);
    float value;

    vdb_decimal_parse(text, end, &value);
    vdb_text_check_range(&real, text, end, value);
    pfree(text);
    return value;
}

static void
read_numerics(VdbType type, ArrayType *array, float *x)
{
    Datum *numerics;
    int count;

    deconstruct_array(array, NUMERICOID, -1, false, TYPALIGN_INT, &numerics, NULL, &count);
    for (int i = 0; i < count; i++)
    {
        /* A numeric may have thousands of digits. */
        CHECK_FOR_INTERRUPTS();
        x[i] = numeric_to_float(numerics[i]);
        if (unlikely(isfinite(x[i]) && fabsf(x[i]) >= vdb_types[type].overflow))
            vdb_check_elements(type, &x[i], 1);
    }
    pfree(numerics);
}

const float *
vdb_array_floats(VdbType type, ArrayType *array, int length)
{
    if (ARR_ELEMTYPE(array) == FLOAT4OID)
        return vdb_array_data(array);

    float *x = palloc(sizeof(float) * length);

    if (ARR_ELEMTYPE(array) == INT4OID)
        vdb_floats_from_integers(x, vdb_array_data(array), length);
    else if (ARR_ELEMTYPE(array) == FLOAT8OID)
        vdb_floats_from_doubles(x, vdb_array_data(array), length);
    else
        read_numerics(type, array, x);
    return x;
}

ArrayType *
vdb_array_new(Oid element_type, int length)
{
    Assert(element_type == FLOAT4OID || element_type == FLOAT8OID);

    Size width = element_type == FLOAT4OID ? sizeof(float4) : sizeof(float8);
    Size size = ARR_OVERHEAD_NONULLS(1) + width * length;
    ArrayType *array = palloc0(size);

    SET_VARSIZE(array, size);
    ARR_NDIM(array) = 1;
    ARR_ELEMTYPE(array) = element_type;
    ARR_DIMS(array)[0] = length;
    ARR_LBOUND(array)[0] = 1;
    return array;
}
