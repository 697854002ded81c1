/*
 * nodes.c
 *    The functions that move segments, and that ask nodes how they are.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_inherits.h"
#include "foreign/foreign.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "admin/targets.h"
#include "base/attempt.h"
#include "base/compat.h"
#include "base/export.h"
#include "collection/config.h"
#include "collection/layout.h"
#include "delegator/subtask.h"
#include "node/leftovers.h"
#include "node/move.h"
#include "node/owner.h"

static Oid
usable_node(const char *name)
{
    Oid server = get_foreign_server_oid(name, false);

    if (object_aclcheck(ForeignServerRelationId, server, GetUserId(), ACL_USAGE) != ACLCHECK_OK)
        aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FOREIGN_SERVER, name);
    if (!vdb_server_is_node(server))
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("server \"%s\" does not use postgres_fdw", name));
    return server;
}

VDB_FUNCTION(vdb_move_segment)
{
    Oid segment = PG_GETARG_OID(0);
    const char *name = NameStr(*PG_GETARG_NAME(1));
    VdbCollection collection;

    PreventCommandIfReadOnly("vdb_move_segment()");
    vdb_require_owner(segment);

    /* The segment is not locked yet, and may expire meanwhile. */
    List *ancestors = get_partition_ancestors(segment);

    if (ancestors == NIL || !vdb_segment_is_sealed(segment) ||
        !vdb_collection_find(segment, &collection))
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("\"%s\" is not a sealed segment of a collection", get_rel_name(segment)),
                errhint("vdb_segments lists them, and vdb_seal seals the growing one."));

    Oid server = strcmp(name, "local") == 0 ? InvalidOid : usable_node(name);

    /* Two moves on one shelf would each keep the other from swapping. */
    LockDatabaseObject(RelationRelationId, linitial_oid(ancestors), 0, ExclusiveLock);
    LockRelationOid(linitial_oid(ancestors), AccessShareLock);
    LockRelationOid(segment, ShareUpdateExclusiveLock);
    vdb_require_owner(segment);
    if (OidIsValid(vdb_server_of(segment)))
        usable_node(GetForeignServer(vdb_server_of(segment))->servername);
    if (vdb_server_of(segment) != server)
        vdb_segment_move(segment, server);
    PG_RETURN_VOID();
}

VDB_FUNCTION(vdb_leftover_tables)
{
    const ReturnSetInfo *set = (const ReturnSetInfo *) fcinfo->resultinfo;
    ListCell *cell;

    InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
    foreach (cell, vdb_list_leftovers(usable_node(NameStr(*PG_GETARG_NAME(0)))))
        tuplestore_putvalues(set->setResult, set->setDesc,
                             &(Datum){CStringGetTextDatum(lfirst(cell))}, &(bool){false});
    return 0;
}

VDB_FUNCTION(vdb_clean_node)
{
    PreventCommandIfReadOnly("vdb_clean_node()");
    PG_RETURN_INT32(vdb_drop_leftovers(usable_node(NameStr(*PG_GETARG_NAME(0)))));
}

VDB_FUNCTION(vdb_adopt_node)
{
    PreventCommandIfReadOnly("vdb_adopt_node()");
    if (PG_ARGISNULL(0))
        ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("server must not be null"));

    const ForeignServer *server = GetForeignServer(usable_node(NameStr(*PG_GETARG_NAME(0))));

    if (!has_privs_of_role(GetUserId(), server->owner))
        aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_FOREIGN_SERVER, server->servername);
    PG_RETURN_INT32(vdb_adopt_tables(
        server->serverid, PG_ARGISNULL(1) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(1))));
}

typedef struct Inquiry
{
    Oid server;
    const char *sql;
    AttInMetadata *columns;
    List *rows;
    double milliseconds;
    MemoryContext memory;
} Inquiry;

static void
inquire(void *argument)
{
    Inquiry *inquiry = argument;
    VdbCall *call = vdb_call_begin(inquiry->server, GetUserId(), "");
    TimestampTz start = GetCurrentTimestamp();

    vdb_call_send(call, inquiry->sql, NIL);
    if (!vdb_call_receive(call))
        ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE), errmsg_internal("%s", call->failure));
    inquiry->milliseconds = (double) (GetCurrentTimestamp() - start) / 1000;
    for (int row = 0; inquiry->columns != NULL && row < PQntuples(call->result); row++)
    {
        MemoryContext memory = MemoryContextSwitchTo(inquiry->memory);
        char **values = palloc(PQnfields(call->result) * sizeof(char *));

        if (PQnfields(call->result) != inquiry->columns->tupdesc->natts)
            elog(ERROR, "a node's answer has the wrong columns");
        for (int column = 0; column < PQnfields(call->result); column++)
            values[column] = vdb_call_value(call, row, column);
        inquiry->rows = lappend(inquiry->rows, BuildTupleFromCStrings(inquiry->columns, values));
        MemoryContextSwitchTo(memory);
    }
    vdb_call_end(call);
}

/* Returns why the node has not answered, if it has not. */
static const char *
ask(Inquiry *inquiry)
{
    ErrorData *error = vdb_attempt(inquire, inquiry);

    if (error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
        ReThrowError(error);
    return error ? error->message : NULL;
}

VDB_FUNCTION(vdb_node_health)
{
    Inquiry inquiry = {usable_node(NameStr(*PG_GETARG_NAME(0))), .sql = "SELECT"};
    const char *error = ask(&inquiry);
    Datum values[] = {Float8GetDatum(inquiry.milliseconds), error ? CStringGetTextDatum(error) : 0};
    bool nulls[] = {error != NULL, error == NULL};
    TupleDesc columns;

    get_call_result_type(fcinfo, NULL, &columns);
    PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values, nulls)));
}

static char *
statistics_query(const VdbSubtask *subtask)
{
    StringInfoData sql;
    ListCell *cell;

    initStringInfo(&sql);
    appendStringInfo(
        &sql,
        "SELECT segment, max(rows), pg_total_relation_size(table_name),"
        " min(indexed_rows::float8 / nullif(rows, 0)) FROM %s.vdb_indexes RIGHT JOIN (VALUES ",
        vdb_schema_name());
    foreach (cell, subtask->segments)
    {
        const char *schema, *name;
        Oid table = ((const VdbSegment *) lfirst(cell))->table;

        vdb_remote_name(table, &schema, &name);
        appendStringInfo(&sql, "%s(%u, to_regclass(%s))",
                         cell == list_head(subtask->segments) ? "" : ", ", table,
                         quote_literal_cstr(quote_qualified_identifier(schema, name)));
    }
    appendStringInfoString(&sql, ") t (segment, table_name) USING (table_name) GROUP BY 1, 3");
    return sql.data;
}

/* One query for each node. Those that do not answer are left out. */
VDB_FUNCTION(vdb_remote_statistics)
{
    const ReturnSetInfo *set = (const ReturnSetInfo *) fcinfo->resultinfo;
    ArrayIterator tables = array_create_iterator(PG_GETARG_ARRAYTYPE_P(0), 0, NULL);
    List *segments = NIL;
    ListCell *cell, *row;
    Datum table;
    bool null;

    InitMaterializedSRF(fcinfo, 0);
    while (array_iterate(tables, &table, &null))
    {
        VdbSegment *segment = palloc(sizeof(VdbSegment));

        /* A move or an expiry would otherwise drop the foreign table between two lookups. */
        if (null || !vdb_table_is_visible(DatumGetObjectId(table)) ||
            !ConditionalLockRelationOid(DatumGetObjectId(table), AccessShareLock))
            continue;
        *segment = (VdbSegment){DatumGetObjectId(table), vdb_server_of(DatumGetObjectId(table)),
                                .sealed = true};
        if (OidIsValid(segment->node) && vdb_server_is_node(segment->node))
            segments = lappend(segments, segment);
    }
    foreach (cell, vdb_organize_subtasks(segments))
    {
        Inquiry inquiry = {((const VdbSubtask *) lfirst(cell))->node,
                           statistics_query(lfirst(cell)), TupleDescGetAttInMetadata(set->setDesc),
                           .memory = CurrentMemoryContext};

        ask(&inquiry);
        foreach (row, inquiry.rows)
            tuplestore_puttuple(set->setResult, lfirst(row));
    }
    return 0;
}
