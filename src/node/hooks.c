/*
 * hooks.c
 *    Row locks, old snapshots and pg_dump, on a database that has moved segments.
 *
 * postgres_fdw locks every row that its scan reads, including those that a join or a LIMIT later
 * discards. Scans of moved segments are planned without those locks, and a statement is refused
 * only when it has to lock one of their rows.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "common/string.h"
#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/plancat.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "collection/segment.h"
#include "collection/statement.h"
#include "node/expiry.h"
#include "node/hooks.h"
#include "node/protect.h"
#include "node/site.h"

static get_relation_info_hook_type next_relation_info_hook;
static ExecutorStart_hook_type next_executor_start_hook;
static ExecProcNodeMtd standard_lock_rows;
static bool allow_partial_dump;

/* The first item of postgres_fdw's fdw_private is its query, which ends with the locking clause. */
static ForeignScan *
plan_scan_without_locks(PlannerInfo *root, RelOptInfo *rel, Oid table, ForeignPath *path,
                        List *targets, List *clauses, Plan *outer_plan)
{
    ForeignScan *scan = GetFdwRoutineByRelId(table)->GetForeignPlan(root, rel, table, path, targets,
                                                                    clauses, outer_plan);
    char *sql = strVal(linitial(scan->fdw_private));
    static const char *const locking_clauses[] = {" FOR UPDATE", " FOR SHARE"};

    for (size_t i = 0; i < lengthof(locking_clauses); i++)
        if (pg_str_endswith(sql, locking_clauses[i]))
            sql[strlen(sql) - strlen(locking_clauses[i])] = '\0';
    return scan;
}

static void
adjust_relation_info(PlannerInfo *root, Oid table, bool is_parent, RelOptInfo *rel)
{
    CmdType command = root->parse->commandType;

    if (next_relation_info_hook != NULL)
        next_relation_info_hook(root, table, is_parent, rel);
    if (rel->fdwroutine == NULL ||
        (root->rowMarks == NIL && command != CMD_UPDATE && command != CMD_DELETE) ||
        !vdb_segment_is_moved(table))
        return;

    /* rel->fdwroutine is this relation's own copy. A join or a LIMIT there would lock rows too. */
    rel->fdwroutine->GetForeignPlan = plan_scan_without_locks;
    rel->fdwroutine->GetForeignJoinPaths = NULL;
    rel->fdwroutine->GetForeignUpperPaths = NULL;
}

/* LockRows skips foreign tables, whose row marks it keeps only for EvalPlanQual. */
static TupleTableSlot *
lock_local_rows(PlanState *node)
{
    TupleTableSlot *slot = standard_lock_rows(node);
    ListCell *cell;

    foreach (cell, TupIsNull(slot) ? NIL : castNode(LockRowsState, node)->lr_epqstate.arowMarks)
    {
        const ExecAuxRowMark *columns = lfirst(cell);
        const ExecRowMark *mark = columns->rowmark;
        bool is_null;

        if (mark->strength != LCS_NONE &&
            (mark->rti == mark->prti || DatumGetObjectId(ExecGetJunkAttribute(
                                            slot, columns->toidAttNo, &is_null)) == mark->relid) &&
            vdb_segment_is_moved(mark->relid))
            vdb_refuse_write(mark->relid, "lock");
    }
    return slot;
}

static bool
wrap_lock_rows(PlanState *node, void *context)
{
    if (IsA(node, LockRowsState) && node->ExecProcNodeReal != lock_local_rows)
    {
        standard_lock_rows = node->ExecProcNodeReal;
        ExecSetExecProcNode(node, lock_local_rows);
    }
#if PG_VERSION_NUM >= 160000
    return planstate_tree_walker(node, wrap_lock_rows, context);
#else
    /* The walker is declared with no parameter list, which C23 reads as void. */
    return planstate_tree_walker(node, (bool (*)(void))(void (*)(void)) wrap_lock_rows, context);
#endif
}

/*
 * Whether this is pg_dump's query for the order in which to refresh materialized views, which
 * it sends after locking its tables, unless it dumps only the schema. The
 * session is recognised by the settings that pg_dump makes, since application_name can be anything.
 */
static bool
is_data_dump(const QueryDesc *query)
{
    return !synchronize_seqscans && XactReadOnly && IsolationUsesXactSnapshot() &&
           namespace_search_path[0] == '\0' && query->sourceText != NULL &&
           strstr(query->sourceText, "WITH RECURSIVE w AS") == query->sourceText;
}

/* pg_dump has locked the tables that it dumps, with their partitions. */
static bool
is_dumped(Oid table)
{
    Relation relation = RelationIdGetRelation(table);

    if (relation == NULL)
        return false;

    bool is_locked = CheckRelationLockedByMe(relation, AccessShareLock, false);

    RelationClose(relation);
    return is_locked;
}

/* Raises errors, because pg_dump shows a server's warnings only with --verbose. */
static void
check_dump(Snapshot snapshot)
{
    ListCell *cell;

    /* COPY does not start the executor, which would check this. */
    foreach (cell, vdb_execute("SELECT stxrelid FROM pg_statistic_ext"
                               " WHERE stxname ^@ '" VDB_MOVE_MARK_PREFIX "'"))
        if (is_dumped(atooid(lfirst(cell))))
            vdb_check_snapshot(atooid(lfirst(cell)), snapshot);
    foreach (cell, allow_partial_dump ? NIL : vdb_list_moved_segments(InvalidOid))
        if (is_dumped(lfirst_oid(cell)))
            ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                    errmsg("this dump would omit the rows of segment \"%s\", which are on node "
                           "\"%s\"",
                           get_rel_name(lfirst_oid(cell)),
                           GetForeignServer(vdb_server_of(lfirst_oid(cell)))->servername),
                    errhint("For a full backup, run pg_dump with PGOPTIONS='-c "
                            "vdb.allow_partial_dump=on', and then dump the database of each "
                            "node."));
}

static void
start_executor(QueryDesc *query, int flags)
{
    bool has_foreign_table = false;
    ListCell *cell;

    (next_executor_start_hook ? next_executor_start_hook : standard_ExecutorStart)(query, flags);
    if ((flags & EXEC_FLAG_EXPLAIN_ONLY) || IsParallelWorker())
        return;
    foreach (cell, query->plannedstmt->rtable)
    {
        const RangeTblEntry *entry = lfirst(cell);

        if (entry->rtekind != RTE_RELATION || entry->relid < FirstNormalObjectId)
            continue;
        has_foreign_table |= entry->relkind == RELKIND_FOREIGN_TABLE;
        if (query->snapshot != NULL && IsMVCCSnapshot(query->snapshot))
            vdb_check_snapshot(entry->relid, query->snapshot);
    }
    if (has_foreign_table && query->plannedstmt->rowMarks != NIL)
        wrap_lock_rows(query->planstate, NULL);
    if (is_data_dump(query))
        check_dump(query->snapshot);
}

void
vdb_node_install_hooks(void)
{
    DefineCustomBoolVariable("vdb.allow_node_deletes", "Allows DELETE of rows that are on nodes.",
                             "A node commits the deletion separately from the local transaction.",
                             &vdb_allow_node_deletes, false, PGC_USERSET, 0, NULL, NULL, NULL);
    DefineCustomBoolVariable("vdb.allow_partial_dump",
                             "Allows pg_dump to omit the rows that are on nodes.", NULL,
                             &allow_partial_dump, false, PGC_USERSET, 0, NULL, NULL, NULL);
    vdb_segment_expiry_hook = vdb_node_record_expiry;
    next_relation_info_hook = get_relation_info_hook;
    get_relation_info_hook = adjust_relation_info;
    next_executor_start_hook = ExecutorStart_hook;
    ExecutorStart_hook = start_executor;
}
