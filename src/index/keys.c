/*
 * keys.c
 *    From values to keys. This is part of the format.
 *
 * A number's key orders as it does. That of a text or a uuid is its first bytes, which give a rough
 * order, and then a hash of all of it, which tells apart those that begin alike.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "fmgr.h"
#include "port/pg_crc32c.h"
#include "utils/uuid.h"

#include "base/compat.h"
#include "index/keys.h"

#define PREFIX_BYTES 5
#define HASH_MASK ((UINT64CONST(1) << (64 - 8 * PREFIX_BYTES)) - 1)

bool
vdb_key_type_is_indexable(Oid type)
{
    return type == BOOLOID || type == INT2OID || type == INT4OID || type == INT8OID ||
           type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID || type == TEXTOID ||
           type == UUIDOID;
}

static uint64
key_of_bytes(const void *bytes, size_t size)
{
    uint64 key = 0;
    pg_crc32c hash;

    for (size_t i = 0; i < PREFIX_BYTES; i++)
        key = key << 8 | (i < size ? ((const uint8 *) bytes)[i] : 0);
    INIT_CRC32C(hash);
    COMP_CRC32C(hash, bytes, size);
    return key << (64 - 8 * PREFIX_BYTES) | (hash & HASH_MASK);
}

static uint64
any_key_of(Oid type, Datum value)
{
    if (type == UUIDOID)
        return key_of_bytes(DatumGetUUIDP(value)->data, UUID_LEN);
    if (type == TEXTOID)
    {
        text *string = DatumGetTextPP(value);
        uint64 key = key_of_bytes(VARDATA_ANY(string), VARSIZE_ANY_EXHDR(string));

        if (PointerGetDatum(string) != value)
            pfree(string);
        return key;
    }

    int64 number = type == BOOLOID                      ? DatumGetBool(value)
                   : type == INT2OID                    ? DatumGetInt16(value)
                   : type == INT4OID || type == DATEOID ? DatumGetInt32(value)
                                                        : DatumGetInt64(value);

    return (uint64) number ^ UINT64CONST(1) << 63;
}

uint64
vdb_key_of(Oid type, Datum value)
{
    uint64 key = any_key_of(type, value);

    return Max(key, VDB_NULL_KEY + 1);
}

void
vdb_keys_add(VdbRanges *keys, StrategyNumber strategy, Oid type, Datum value)
{
    uint64 key = vdb_key_of(type, value), low = key, high = key;

    if (strategy != BTEqualStrategyNumber && (type == TEXTOID || type == UUIDOID))
    {
        low = Max(key & ~HASH_MASK, VDB_NULL_KEY + 1);
        high = key | HASH_MASK;
    }
    else if (key > VDB_NULL_KEY + 1 && key < PG_UINT64_MAX)
    {
        low += strategy == BTGreaterStrategyNumber;
        high -= strategy == BTLessStrategyNumber;
    }
    vdb_ranges_add(keys, strategy < BTEqualStrategyNumber ? VDB_NULL_KEY + 1 : low,
                   strategy > BTEqualStrategyNumber ? PG_UINT64_MAX : high);
}
