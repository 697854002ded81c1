/*
 * type.c
 *    What tells the vector types apart.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "kernel/packed.h"
#include "type/type.h"

const VdbTypeInfo vdb_types[VDB_TYPES] = {
    [VDB_VECTOR] = {"vector", VDB_MAX_DIM, INFINITY, 0},
    [VDB_HALFVEC] = {"halfvec", VDB_MAX_DIM, VDB_HALF_OVERFLOW, 0x1p-25F},
    [VDB_SPARSEVEC] = {"sparsevec", 1000000000, INFINITY, 0},
    [VDB_BIT] = {"bit", 64000, 0, 0},
};

/* Types and functions can be renamed, but the symbol of the input function stays. */
VdbType
vdb_type_of(Oid type)
{
    Oid input, parameter;
    char *library, *symbol;

    type = getBaseType(type);
    if (type == BITOID || type == VARBITOID)
        return VDB_BIT;
    getTypeInputInfo(type, &input, &parameter);
    fmgr_symbol(input, &library, &symbol);
    for (VdbType found = VDB_VECTOR; found < VDB_BIT && library != NULL; found++)
        if (strstr(symbol, vdb_types[found].name) != NULL)
            return found;
    ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
            errmsg("type %s is not a vector type", format_type_be(type)));
}
