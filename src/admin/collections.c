/*
 * collections.c
 *    The functions that make and tend a collection.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "commands/trigger.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/tuplestore.h"

#include "admin/targets.h"
#include "base/export.h"
#include "collection/failure.h"
#include "collection/layout.h"
#include "collection/seal.h"
#include "collection/statement.h"
#include "index/notice.h"

#define DEFAULT_SEGMENT_ROWS 1'000'000

/* The SQL defaults of vdb_create_collection, which stand for an omitted argument. */
#define OMITTED_SEGMENT_ROWS PG_INT64_MIN
#define OMITTED_TTL_MONTHS (-178'000'000 * MONTHS_PER_YEAR)

static void
require(bool holds, const char *message)
{
    if (!holds)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s", message));
}

static Oid
owned_table(FunctionCallInfo fcinfo, const char *name)
{
    PreventCommandDuringRecovery(name);
    PreventCommandIfReadOnly(name);
    require(!PG_ARGISNULL(0), "the table must not be null");
    vdb_require_owner(PG_GETARG_OID(0));
    return PG_GETARG_OID(0);
}

static VdbCollection
collection_of(Oid table)
{
    VdbCollection collection;

    if (get_rel_relkind(table) != RELKIND_PARTITIONED_TABLE ||
        !vdb_collection_find(table, &collection))
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("\"%s\" is not a collection", get_rel_name(table)),
                errhint("Pass a table that vdb_create_collection has been called on."));
    return collection;
}

/* Serialise the changes of one collection's options. Subobject 0 is vdb_sealing_tag's. */
static void
lock_options(Oid table)
{
    LockDatabaseObject(RelationRelationId, table, 1, ExclusiveLock);
}

VDB_FUNCTION(vdb_create_collection)
{
    Oid table = owned_table(fcinfo, "vdb_create_collection()");
    VdbCollection collection = {.segment_rows = DEFAULT_SEGMENT_ROWS};

    lock_options(table);
    (void) vdb_collection_find(table, &collection);
    collection.table = table;
    if (PG_ARGISNULL(1) || PG_GETARG_INT64(1) != OMITTED_SEGMENT_ROWS)
        collection.segment_rows = PG_ARGISNULL(1) ? 0 : PG_GETARG_INT64(1);
    require(collection.segment_rows > 0, "segment_rows must be at least 1");
    if (PG_ARGISNULL(2))
        collection.expires = false;
    else if (PG_GETARG_INTERVAL_P(2)->month != OMITTED_TTL_MONTHS)
    {
        collection.expires = true;
        collection.ttl = *PG_GETARG_INTERVAL_P(2);
        require(collection.ttl.month >= 0 && collection.ttl.day >= 0 && collection.ttl.time >= 0 &&
                    (collection.ttl.month | collection.ttl.day | collection.ttl.time) != 0,
                "ttl must be positive");

        /* One that is out of range fails now, and not in a worker. */
        DirectFunctionCall2(timestamptz_mi_interval, TimestampTzGetDatum(GetCurrentTimestamp()),
                            PG_GETARG_DATUM(2));
    }
    if (get_rel_relispartition(collection.table))
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("\"%s\" cannot be a collection", get_rel_name(collection.table)),
                errdetail("It is a partition."),
                errhint("Call vdb_create_collection on %s.",
                        vdb_qualified_name(llast_oid(get_partition_ancestors(collection.table)))));
    vdb_collection_create(&collection);
    PG_RETURN_VOID();
}

VDB_FUNCTION(vdb_drop_collection)
{
    Oid table = owned_table(fcinfo, "vdb_drop_collection()");

    lock_options(table);
    require(collection_of(table).table == table, "a collection must be named by its topmost table");
    vdb_collection_forget(table);
    PG_RETURN_VOID();
}

VDB_FUNCTION(vdb_seal)
{
    Oid table = owned_table(fcinfo, "vdb_seal()");
    VdbCollection collection = collection_of(table);

    vdb_collection_seal(&collection, table);
    PG_RETURN_VOID();
}

VDB_FUNCTION(vdb_collection_failure_report)
{
    const ReturnSetInfo *result = (const ReturnSetInfo *) fcinfo->resultinfo;
    ListCell *cell;

    InitMaterializedSRF(fcinfo, 0);
    foreach (cell, vdb_list_failures())
    {
        const VdbFailure *failure = lfirst(cell);

        if (get_rel_name(failure->segment) != NULL && vdb_table_is_visible(failure->segment))
            tuplestore_puttuple(result->setResult, failure->tuple);
    }
    return (Datum) 0;
}

/* A trigger on vdb_collections. vdb's own insertions run in a restricted operation. */
VDB_FUNCTION(vdb_note_restored_ttl)
{
    if (!CALLED_AS_TRIGGER(fcinfo))
        ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
                errmsg("vdb_note_restored_ttl() must be called as a trigger"));
    if (!InSecurityRestrictedOperation())
    {
        vdb_suspend_expiry();
        vdb_schedule_expiry();
    }
    return PointerGetDatum(NULL);
}

VDB_FUNCTION(vdb_is_sealed)
{
    PG_RETURN_BOOL(vdb_segment_is_sealed(PG_GETARG_OID(0)));
}
