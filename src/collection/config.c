/*
 * config.c
 *    Reading and writing vdb_collections.
 *
 * DROP TABLE leaves a row behind, which dumps leave out and the next write removes.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_am.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "collection/config.h"
#include "collection/failure.h"
#include "collection/layout.h"
#include "collection/statement.h"

enum
{
    COLUMN_TABLE = 1,
    COLUMN_SEGMENT_ROWS,
    COLUMN_TTL
};

/* The extension may be named "vector". */
Oid
vdb_schema(void)
{
    Oid handler = GetSysCacheOid1(AMNAME, Anum_pg_am_amhandler, CStringGetDatum("vdb"));

    if (!OidIsValid(handler))
        elog(ERROR, "extension \"vdb\" does not exist");
    return get_func_namespace(handler);
}

const char *
vdb_schema_name(void)
{
    return quote_identifier(get_namespace_name(vdb_schema()));
}

static Relation
open_table(void)
{
    return table_open(get_relname_relid("vdb_collections", vdb_schema()), AccessShareLock);
}

List *
vdb_list_collections(void)
{
    Relation table = open_table();
    Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
    SysScanDesc scan = systable_beginscan(table, InvalidOid, false, snapshot, 0, NULL);
    TupleDesc columns = RelationGetDescr(table);
    List *collections = NIL;
    HeapTuple tuple;
    bool null;

    while ((tuple = systable_getnext(scan)) != NULL)
    {
        VdbCollection *collection = palloc(sizeof(VdbCollection));

        collection->table = DatumGetObjectId(heap_getattr(tuple, COLUMN_TABLE, columns, &null));
        collection->segment_rows =
            DatumGetInt64(heap_getattr(tuple, COLUMN_SEGMENT_ROWS, columns, &null));

        Datum ttl = heap_getattr(tuple, COLUMN_TTL, columns, &null);

        collection->expires = !null;
        collection->ttl = null ? (Interval){0} : *DatumGetIntervalP(ttl);
        if (get_rel_relkind(collection->table) == RELKIND_PARTITIONED_TABLE)
            collections = lappend(collections, collection);
    }
    systable_endscan(scan);
    UnregisterSnapshot(snapshot);
    table_close(table, AccessShareLock);
    return collections;
}

bool
vdb_collection_find(Oid relation, VdbCollection *collection)
{
    List *lineage = vdb_lineage(relation);
    ListCell *cell;

    foreach (cell, vdb_list_collections())
    {
        const VdbCollection *candidate = lfirst(cell);

        if (list_member_oid(lineage, candidate->table))
        {
            *collection = *candidate;
            return true;
        }
    }
    return false;
}

static void
replace(Oid table, const char *values)
{
    Relation config = open_table();
    const char *name = vdb_qualified_name(RelationGetRelid(config));
    VdbRole caller = vdb_become_owner(RelationGetRelid(config));

    table_close(config, NoLock);
    vdb_execute("DELETE FROM %s WHERE table_name::oid = %u OR ctid IN (SELECT ctid FROM %s WHERE"
                " NOT EXISTS (SELECT FROM pg_class WHERE oid = table_name) FOR UPDATE SKIP LOCKED)",
                name, table, name);
    if (values != NULL)
        vdb_execute("INSERT INTO %s VALUES (%u::oid, %s)", name, table, values);
    vdb_resume(caller);
    vdb_clear_failures(table);
}

void
vdb_collection_store(const VdbCollection *collection)
{
    const Interval *ttl = &collection->ttl;

    replace(collection->table,
            psprintf(INT64_FORMAT ", %s", collection->segment_rows,
                     collection->expires
                         ? psprintf("'%d months %d days " INT64_FORMAT " microseconds'", ttl->month,
                                    ttl->day, ttl->time)
                         : "NULL"));
}

void
vdb_collection_forget(Oid table)
{
    replace(table, NULL);
}

/* An advisory lock survives a rollback. SQL's advisory locks have 1 or 2 in the last field. */
static LOCKTAG
get_suspension_tag(void)
{
    LOCKTAG tag;

    SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, vdb_schema(), 0, 3);
    return tag;
}

void
vdb_suspend_expiry(void)
{
    LOCKTAG tag = get_suspension_tag();

    (void) LockAcquire(&tag, RowExclusiveLock, true, false);
}

void
vdb_check_not_suspended(void *argument)
{
    LOCKTAG tag = get_suspension_tag();

    if (LockAcquire(&tag, ShareLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
        ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
                errmsg("waiting for the session that restored vdb_collections to end"));
    LockRelease(&tag, ShareLock, false);
}
