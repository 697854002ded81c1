/*
 * failure.c
 *    Reading and writing vdb_collection_failures.
 *
 * The table does not exist before ALTER EXTENSION UPDATE to 0.2.0. Errors are then only logged.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xlog.h"
#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "collection/config.h"
#include "collection/failure.h"
#include "collection/statement.h"

enum
{
    COLUMN_SEGMENT = 1,
    COLUMN_OPERATION,
    COLUMN_MESSAGE
};

/* Before the update, a user could create a table of this name. */
static Oid
get_failure_table(void)
{
    Oid table = get_relname_relid("vdb_collection_failures", vdb_schema());

    return OidIsValid(getExtensionOfObject(RelationRelationId, table)) ? table : InvalidOid;
}

List *
vdb_list_failures(void)
{
    Oid table_oid = get_failure_table();
    List *failures = NIL;

    if (!OidIsValid(table_oid) || RecoveryInProgress())
        return NIL;

    Relation table = table_open(table_oid, AccessShareLock);
    Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
    SysScanDesc scan = systable_beginscan(table, InvalidOid, false, snapshot, 0, NULL);
    TupleDesc columns = RelationGetDescr(table);
    HeapTuple tuple;
    bool is_null;

    while ((tuple = systable_getnext(scan)) != NULL)
    {
        VdbFailure *failure = palloc(sizeof(VdbFailure));

        *failure = (VdbFailure){
            DatumGetObjectId(heap_getattr(tuple, COLUMN_SEGMENT, columns, &is_null)),
            TextDatumGetCString(heap_getattr(tuple, COLUMN_OPERATION, columns, &is_null)),
            TextDatumGetCString(heap_getattr(tuple, COLUMN_MESSAGE, columns, &is_null)),
            heap_copytuple(tuple)};
        failures = lappend(failures, failure);
    }
    systable_endscan(scan);
    UnregisterSnapshot(snapshot);
    table_close(table, AccessShareLock);
    return failures;
}

/* Return the recorded message, or NULL. */
static const char *
find_message(Oid segment, const char *operation)
{
    ListCell *cell;

    foreach (cell, vdb_list_failures())
    {
        const VdbFailure *failure = lfirst(cell);

        if (failure->segment == segment && strcmp(failure->operation, operation) == 0)
            return failure->message;
    }
    return NULL;
}

/* Delete the rows that match `condition` or name a dropped table. Insert `values` unless NULL. */
static void
replace_rows(const char *condition, const char *values)
{
    Oid table = get_failure_table();

    if (!OidIsValid(table))
        return;

    const char *name = vdb_qualified_name(table);
    VdbRole caller = vdb_become_owner(table);

    vdb_execute("DELETE FROM %s WHERE ctid = ANY (ARRAY(SELECT ctid FROM %s WHERE %s OR NOT EXISTS"
                " (SELECT FROM pg_class WHERE oid = segment) FOR UPDATE SKIP LOCKED))",
                name, name, condition);
    if (values != NULL)
        vdb_execute("INSERT INTO %s VALUES (%s, now())", name, values);
    vdb_resume(caller);
}

static char *
quote_nullable_text(const char *value)
{
    return value != NULL ? quote_literal_cstr(value) : "NULL";
}

void
vdb_report_outcome(Oid segment, VdbOperation operation, ErrorData *error)
{
    static const char *const verbs[] = {[VDB_OPERATION_SEAL] = "seal",
                                        [VDB_OPERATION_DROP] = "drop",
                                        [VDB_OPERATION_EXPIRE] = "expire"};
    const char *verb = verbs[operation];

    if (error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
        ReThrowError(error);

    const char *recorded = find_message(segment, verb), *name = get_rel_name(segment);
    const char *condition = psprintf("segment = %u AND operation = '%s'", segment, verb);

    if (error == NULL || name == NULL)
    {
        if (recorded != NULL)
            replace_rows(condition, NULL);
        return;
    }

    bool is_new = recorded == NULL || strcmp(recorded, error->message) != 0;

    if (is_new)
        replace_rows(condition, psprintf("%u, '%s', %s, '%s', %s", segment, verb,
                                         quote_literal_cstr(error->message),
                                         unpack_sql_state(error->sqlerrcode),
                                         quote_nullable_text(error->hint)));

    /* Expiry is retried at every pass with no back-off, so only its new errors are logged. */
    if (MyBackendType != B_BG_WORKER || ((is_new || operation != VDB_OPERATION_EXPIRE) &&
                                         error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE))
        ereport(WARNING, errcode(error->sqlerrcode),
                errmsg("could not %s segment \"%s\": %s", verb, name, error->message),
                error->hint ? errhint("%s", error->hint) : 0);
}

void
vdb_clear_failures(Oid table)
{
    replace_rows(psprintf("segment IN (" VDB_WITH_TREE " TABLE tree)", table), NULL);
}
