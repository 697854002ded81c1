/*
 * key.c
 *    Finding where a segment's keys end.
 *
 * max() would miss deleted rows that old snapshots still see, and pruning would then hide them. So
 * this reads the B-tree's entries, whatever their visibility.
 */
#include "postgres.h"

#include <math.h>

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/itup.h"
#include "access/relscan.h"
#include "access/table.h"
#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "utils/date.h"
#include "utils/datum.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#include "base/compat.h"
#include "collection/key.h"

/* The highest key is an outlier if it is this many times further from the usual than the least. */
#define OUTLIER_FACTOR 100

/* The usual key is the median of this many of the highest. */
#define TAIL 2000

/* A time that is not this far in the future is no outlier. */
#define FUTURE_SECONDS SECS_PER_DAY

#define UNIX_EPOCH_SECONDS ((double) (UNIX_EPOCH_JDATE - POSTGRES_EPOCH_JDATE) * SECS_PER_DAY)

bool
vdb_key_type_is_time(Oid type)
{
    type = getBaseType(type);
    return type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID || type == UUIDOID;
}

bool
vdb_key_type_is_supported(Oid type)
{
    type = getBaseType(type);
    return type == INT2OID || type == INT4OID || type == INT8OID || vdb_key_type_is_time(type);
}

/* For a UUID, its milliseconds. */
static int64
key_integer(const Const *key)
{
    int64 milliseconds = 0;

    if (key->constbyval)
        return key->constlen == sizeof(int16)   ? DatumGetInt16(key->constvalue)
               : key->constlen == sizeof(int32) ? DatumGetInt32(key->constvalue)
                                                : DatumGetInt64(key->constvalue);
    for (int i = 0; i < 6; i++)
        milliseconds = milliseconds << 8 | DatumGetUUIDP(key->constvalue)->data[i];
    return milliseconds;
}

static double
key_number(const Const *key)
{
    double number = (double) key_integer(key);

    switch (getBaseType(key->consttype))
    {
        case DATEOID:
            return number * SECS_PER_DAY;
        case TIMESTAMPOID:
        case TIMESTAMPTZOID:
            return number / USECS_PER_SEC;
        case UUIDOID:
            return number / 1000 + UNIX_EPOCH_SECONDS;
        default:
            return number;
    }
}

double
vdb_key_latest_time(const Const *key)
{
    Oid type = getBaseType(key->consttype);

    return key_number(key) + (type == DATEOID || type == TIMESTAMPOID ? TZDISP_LIMIT : 0);
}

Const *
vdb_make_time_key(Oid type, TimestampTz time)
{
    if (type == UUIDOID)
    {
        pg_uuid_t *uuid = palloc0(sizeof(pg_uuid_t));
        int64 milliseconds = Max(0, time / 1000 - (int64) UNIX_EPOCH_SECONDS * 1000);

        for (int i = 5; i >= 0; i--, milliseconds >>= 8)
            uuid->data[i] = milliseconds & 0xFF;
        return makeConst(type, -1, InvalidOid, UUID_LEN, UUIDPGetDatum(uuid), false, false);
    }

    Datum value =
        TimestampGetDatum(time - (type == TIMESTAMPTZOID ? 0 : TZDISP_LIMIT * USECS_PER_SEC));

    return makeConst(type, -1, InvalidOid, get_typlen(type),
                     type == DATEOID ? DirectFunctionCall1(timestamp_date, value) : value, false,
                     true);
}

char *
vdb_key_text(const Const *key)
{
    Oid function;
    bool varlena;

    getTypeOutputInfo(key->consttype, &function, &varlena);
    return OidOutputFunctionCall(function, key->constvalue);
}

/* Returns false, and leaves it alone, if the type has no greater value. */
static bool
increment(Const *key)
{
    Oid type = getBaseType(key->consttype);

    if (type == UUIDOID)
    {
        unsigned char *data = DatumGetUUIDP(key->constvalue)->data;
        int last = UUID_LEN - 1;

        while (last >= 0 && data[last] == 0xFF)
            last--;
        if (last >= 0)
        {
            data[last]++;
            memset(data + last + 1, 0, UUID_LEN - 1 - last);
        }
        return last >= 0;
    }

    int64 value = key_integer(key), step = 1;
    int32 digits = key->consttypmod;

    (void) getBaseTypeAndTypmod(key->consttype, &digits);
    for (; digits >= 0 && digits < MAX_TIMESTAMP_PRECISION; digits++)
        step *= 10;
    if (value == PG_INT64_MAX >> (64 - 8 * key->constlen) ||
        (type == DATEOID && !IS_VALID_DATE(value + step)) ||
        (type != DATEOID && vdb_key_type_is_time(type) && !IS_VALID_TIMESTAMP(value + step)))
        return false;
    key->constvalue = Int64GetDatum(value + step);
    return true;
}

Oid
vdb_key_index(Relation table, const char *column, Oid family)
{
    AttrNumber number = get_attnum(RelationGetRelid(table), column);
    ListCell *cell;

    foreach (cell, RelationGetIndexList(table))
    {
        Relation index = index_open(lfirst_oid(cell), AccessShareLock);
        bool fits = index->rd_rel->relam == BTREE_AM_OID && index->rd_index->indisvalid &&
                    index->rd_index->indkey.values[0] == number &&
                    index->rd_opfamily[0] == family &&
                    heap_attisnull(index->rd_indextuple, Anum_pg_index_indpred, NULL);

        index_close(index, AccessShareLock);
        if (fits)
            return lfirst_oid(cell);
    }
    return InvalidOid;
}

/* Up to `most` keys, from the highest or the least. */
static List *
read_keys(Relation table, Relation index, PartitionKey key, bool highest, int most)
{
    bool backward = highest != ((index->rd_indoption[0] & INDOPTION_DESC) != 0), null;
    IndexScanDesc scan = vdb_index_beginscan(table, index, SnapshotAny);
    List *keys = NIL;

    scan->xs_want_itup = true;
    index_rescan(scan, NULL, 0, NULL, 0);
    while (list_length(keys) < most &&
           index_getnext_tid(scan, backward ? BackwardScanDirection : ForwardScanDirection))
    {
        Datum value = index_getattr(scan->xs_itup, 1, scan->xs_itupdesc, &null);

        if (!null)
            keys =
                lappend(keys, makeConst(key->parttypid[0], key->parttypmod[0], InvalidOid,
                                        key->parttyplen[0],
                                        datumCopy(value, key->parttypbyval[0], key->parttyplen[0]),
                                        false, key->parttypbyval[0]));
    }
    index_endscan(scan);
    return keys;
}

/* Sealing above an outlier would send every row to come into the sealed segment. */
static bool
is_outlier(const Const *least, const Const *usual, const Const *highest)
{
    double now = (double) GetCurrentTimestamp() / USECS_PER_SEC;
    bool time = vdb_key_type_is_time(highest->consttype);

    if (time && key_number(highest) < now + FUTURE_SECONDS)
        return false;

    /* As nearly all random UUIDs are. */
    if (getBaseType(highest->consttype) == UUIDOID)
        return true;
    return key_number(highest) - key_number(usual) >
           OUTLIER_FACTOR * Max(key_number(usual) - key_number(least), time ? 0 : TAIL);
}

VdbKeyEnd
vdb_key_end(Relation parent, Oid segment, Const **bound)
{
    PartitionKey key = RelationGetPartitionKey(parent);
    const char *column = get_attname(RelationGetRelid(parent), key->partattrs[0], false);
    Relation table = table_open(segment, AccessShareLock);
    Oid index_oid = vdb_key_index(table, column, key->partopfamily[0]);

    if (!OidIsValid(index_oid))
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("segment \"%s\" has no B-tree index on column \"%s\"",
                       RelationGetRelationName(table), column),
                errhint("Call vdb_seal, which creates one."));

    Relation index = index_open(index_oid, AccessShareLock);
    List *tail = read_keys(table, index, key, true, TAIL);
    List *head = read_keys(table, index, key, false, 1);

    index_close(index, AccessShareLock);
    table_close(table, AccessShareLock);
    if (tail == NIL || head == NIL)
        return VDB_KEYS_NONE;
    *bound = linitial(tail);
    return is_outlier(linitial(head), list_nth(tail, list_length(tail) / 2), *bound) ||
                   !increment(*bound)
               ? VDB_KEYS_OUTLIER
               : VDB_KEYS_FOUND;
}
