/*
 * protect.c
 *    Refusing writes to a moved segment, and snapshots that are older than its move.
 *
 * A row trigger refuses writes, so a statement that changes only local rows is unaffected. pg_dump
 * prints the trigger's condition, which loads this library in time to refuse a partial dump.
 *
 * A move copies only the latest row versions. It leaves a statistics object on the segment, whose
 * catalog row has the move's transaction ID. The planner evaluates that object's expression
 * whenever it opens the segment, which loads this library in time for the hooks in hooks.c.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/reloptions.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_foreign_table.h"
#include "catalog/pg_statistic_ext.h"
#include "commands/defrem.h"
#include "commands/trigger.h"
#include "common/pg_prng.h"
#include "foreign/foreign.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/export.h"
#include "collection/config.h"
#include "collection/layout.h"
#include "collection/statement.h"
#include "node/owner.h"
#include "node/parameters.h"
#include "node/protect.h"

bool vdb_allow_node_deletes;

/* `table` may not be locked, so this reads its catalog row only once. */
bool
vdb_segment_is_moved(Oid table)
{
    HeapTuple tuple = SearchSysCacheCopy1(FOREIGNTABLEREL, ObjectIdGetDatum(table));
    bool is_null;

    if (tuple == NULL)
        return false;

    Oid server = ((Form_pg_foreign_table) GETSTRUCT(tuple))->ftserver;
    Datum options =
        SysCacheGetAttr(FOREIGNTABLEREL, tuple, Anum_pg_foreign_table_ftoptions, &is_null);
    DefElem *name = is_null ? NULL : vdb_find_option(untransformRelOptions(options), "table_name");

    heap_freetuple(tuple);
    return name != NULL &&
           strncmp(defGetString(name), VDB_COPY_PREFIX, strlen(VDB_COPY_PREFIX)) == 0 &&
           vdb_server_is_node(server);
}

List *
vdb_list_moved_segments(Oid table)
{
    Relation catalog = table_open(ForeignTableRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
    List *segments = NIL;

    for (HeapTuple tuple; (tuple = systable_getnext(scan)) != NULL;)
    {
        Oid segment = ((Form_pg_foreign_table) GETSTRUCT(tuple))->ftrelid;

        if ((!OidIsValid(table) || list_member_oid(vdb_lineage(segment), table)) &&
            vdb_segment_is_moved(segment))
            segments = lappend_oid(segments, segment);
    }
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    list_sort(segments, list_oid_cmp);
    return segments;
}

/* Returns an expression of value 1 that loads this library when it is evaluated or printed. */
static char *
format_loading_expression(void)
{
    return psprintf("%s.vector_dims('[0]'::%s.vector)", vdb_schema_name(), vdb_schema_name());
}

/* The extension's owner owns the object, so that DROP OWNED of a former table owner leaves it. */
void
vdb_mark_move(Oid segment)
{
    VdbRole caller = vdb_become_extension_owner();
    const char *name = quote_qualified_identifier(
        get_namespace_name(get_rel_namespace(segment)),
        psprintf(VDB_MOVE_MARK_PREFIX "%016llx",
                 (unsigned long long) pg_prng_uint64(&pg_global_prng_state)));

    vdb_execute_ddl("CREATE STATISTICS %s ON (%s) FROM %s", name, format_loading_expression(),
                    vdb_qualified_name(segment));
    vdb_execute_ddl("ALTER STATISTICS %s SET STATISTICS 0", name);
    vdb_resume(caller);
}

/* A dump has the option in CREATE FOREIGN TABLE, and creates the other two objects later. */
void
vdb_protect_segment(Oid segment)
{
    if (vdb_find_option(GetForeignTable(segment)->options, "truncatable") != NULL)
        return;

    VdbRole caller = vdb_become_extension_owner();
    const char *name = vdb_qualified_name(segment);

    vdb_execute_ddl("CREATE TRIGGER " VDB_IMMUTABLE_TRIGGER
                    " BEFORE INSERT OR UPDATE OR DELETE ON %s"
                    " FOR EACH ROW WHEN (%s = 1) EXECUTE FUNCTION %s.vdb_check_segment_write()",
                    name, format_loading_expression(), vdb_schema_name());
    vdb_execute_ddl("ALTER FOREIGN TABLE %s ENABLE ALWAYS TRIGGER " VDB_IMMUTABLE_TRIGGER
                    ", OPTIONS (ADD truncatable 'false')",
                    name);
    vdb_mark_move(segment);
    vdb_resume(caller);
}

void
vdb_check_snapshot(Oid table, Snapshot snapshot)
{
    Relation relation = RelationIdGetRelation(table);
    List *objects = RelationGetStatExtList(relation);
    ListCell *cell;

    RelationClose(relation);
    foreach (cell, objects)
    {
        HeapTuple tuple = SearchSysCacheCopy1(STATEXTOID, ObjectIdGetDatum(lfirst_oid(cell)));

        if (tuple == NULL)
            continue;

        const char *name = NameStr(((Form_pg_statistic_ext) GETSTRUCT(tuple))->stxname);
        TransactionId move_xid = HeapTupleHeaderGetXmin(tuple->t_data);

        if (strncmp(name, VDB_MOVE_MARK_PREFIX, strlen(VDB_MOVE_MARK_PREFIX)) == 0 &&
            !TransactionIdIsCurrentTransactionId(move_xid) && XidInMVCCSnapshot(move_xid, snapshot))
            ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                    errmsg("segment \"%s\" was moved after this snapshot was taken",
                           get_rel_name(table)),
                    errhint("Retry the transaction."));
        heap_freetuple(tuple);
    }
    list_free(objects);
}

void
vdb_refuse_write(Oid segment, const char *operation)
{
    ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
            errmsg("cannot %s a row of segment \"%s\", which is on node \"%s\"", operation,
                   get_rel_name(segment), GetForeignServer(vdb_server_of(segment))->servername),
            errdetail("A segment on a node is immutable."),
            errhint(VDB_MOVE_BACK_HINT " %s", quote_literal_cstr(vdb_qualified_name(segment)),
                    strcmp(operation, "delete") == 0
                        ? "Or set vdb.allow_node_deletes, and the node commits the deletion "
                          "separately from this transaction."
                        : "For a sharded table that takes writes, use Citus."));
}

VDB_FUNCTION(vdb_check_segment_write)
{
    const TriggerData *trigger = (const TriggerData *) fcinfo->context;

    if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_FOR_ROW(trigger->tg_event) ||
        !vdb_segment_is_moved(RelationGetRelid(trigger->tg_relation)))
        ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
                errmsg("vdb_check_segment_write must be a row trigger of a moved segment"));

    Oid segment = RelationGetRelid(trigger->tg_relation);

    if (!TRIGGER_FIRED_BY_DELETE(trigger->tg_event))
        vdb_refuse_write(segment, TRIGGER_FIRED_BY_INSERT(trigger->tg_event) ? "insert" : "update");
    if (!vdb_allow_node_deletes)
        vdb_refuse_write(segment, "delete");

    /* fn_extra lasts for one statement on one segment, and records that ownership was checked. */
    if (fcinfo->flinfo->fn_extra == NULL)
    {
        VdbRole caller = vdb_become_owner(segment);
        VdbSite site = vdb_begin_segment_change(segment);

        vdb_commit_change(&site);
        vdb_resume(caller);
        fcinfo->flinfo->fn_extra = fcinfo->flinfo;
    }
    return PointerGetDatum(trigger->tg_trigtuple);
}

/* For the update from 0.1.0, which moved segments without protecting them. */
VDB_FUNCTION(vdb_protect_moved_segments)
{
    ListCell *cell;

    foreach (cell, vdb_list_moved_segments(InvalidOid))
        vdb_protect_segment(lfirst_oid(cell));
    PG_RETURN_VOID();
}
