/*
 * remote.c
 *    Planning and executing a VdbRemote.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"

#include "collection/layout.h"
#include "delegator/explain.h"
#include "delegator/remote.h"
#include "node/connection.h"

#define NAME "VdbRemote"

/* The first two are also those of postgres_fdw's fdw_private. */
enum
{
    PRIVATE_SQL,
    PRIVATE_COLUMNS,
    PRIVATE_VECTOR,
    PRIVATE_USER
};

/* Returns NIL if the query wants anything but columns, and the table's OID. */
static List *
wanted_columns(const RelOptInfo *rel)
{
    List *columns = NIL;
    ListCell *cell;

    foreach (cell, rel->reltarget->exprs)
    {
        const Var *column = lfirst(cell);

        if (!IsA(column, Var) ||
            (column->varattno <= 0 && column->varattno != TableOidAttributeNumber))
            return NIL;
        if (column->varattno > 0)
            columns = lappend_int(columns, column->varattno);
    }
    return columns;
}

static Plan *
make_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets, List *clauses,
          List *children)
{
    CustomScan *plan = makeNode(CustomScan);
    const ForeignScan *scan = linitial(children);
    StringInfoData sql;
    ListCell *cell;

    plan->scan.plan.targetlist = targets;
    plan->scan.scanrelid = rel->relid;
    plan->methods = &vdb_remote_scan_methods;
    plan->custom_plans = children;
    while (IsA(scan, Result))
        scan = (const ForeignScan *) outerPlan(scan);
    if (scan->scan.plan.qual != NIL)
        return &plan->scan.plan;

    initStringInfo(&sql);
    appendStringInfo(&sql, "(%s) t ", strVal(list_nth(scan->fdw_private, PRIVATE_SQL)));
    foreach (cell, list_nth(scan->fdw_private, PRIVATE_COLUMNS))
        appendStringInfo(&sql, "%sc%d", foreach_current_index(cell) ? ", " : "(", lfirst_int(cell));
    appendStringInfoChar(&sql, ')');
    plan->custom_exprs = copyObject(scan->fdw_exprs);
    plan->custom_private = list_make4(makeString(sql.data), wanted_columns(rel),
                                      linitial(path->custom_private), list_make1_oid(rel->userid));
    return &plan->scan.plan;
}

static const CustomPathMethods path_methods = {.CustomName = NAME, .PlanCustomPath = make_plan};

Path *
vdb_remote_path(RelOptInfo *parent, RelOptInfo *leaf, Expr *vector)
{
    const Var *column = NULL;
    ListCell *cell, *own;

    if (leaf->fdwroutine == NULL || !vdb_server_is_node(leaf->serverid) ||
        wanted_columns(leaf) == NIL)
        return NULL;
    forboth (cell, parent->reltarget->exprs, own, leaf->reltarget->exprs)
        if (equal(lfirst(cell), vector))
            column = lfirst(own);
    foreach (cell, column ? leaf->pathlist : NIL)
    {
        Path *scan = lfirst(cell);

        if (!IsA(scan, ForeignPath) || scan->param_info != NULL || scan->pathkeys != NIL)
            continue;

        CustomPath *path = makeNode(CustomPath);

        path->path = *scan;
        path->path.type = T_CustomPath;
        path->path.pathtype = T_CustomScan;

        /* Less than any plan that opens a transaction there, and a cursor. */
        path->path.total_cost = path->path.startup_cost = scan->startup_cost / 2;
        path->custom_paths = list_make1(scan);
        path->custom_private = list_make1(makeInteger(column->varattno));
        path->methods = &path_methods;
        return &path->path;
    }
    return NULL;
}

/* Our connection would not see this transaction's writes, nor keep to its snapshot. */
static bool
needs_own_scan(const CustomScanState *node)
{
    return ((const CustomScan *) node->ss.ps.plan)->custom_private == NIL ||
           IsolationUsesXactSnapshot() ||
           CheckRelationLockedByMe(node->ss.ss_currentRelation, RowExclusiveLock, true);
}

static void
begin(CustomScanState *node, EState *estate, int flags)
{
    VdbRemote *remote = (VdbRemote *) node;
    const CustomScan *plan = (const CustomScan *) node->ss.ps.plan;
    Relation table = node->ss.ss_currentRelation;

    if (needs_own_scan(node))
    {
        node->custom_ps = list_make1(ExecInitNode(linitial(plan->custom_plans), estate, flags));
        node->ss.ps.resultopsfixed = false;
        return;
    }

    Oid user = linitial_oid(list_nth(plan->custom_private, PRIVATE_USER));

    remote->user = OidIsValid(user) ? user : GetUserId();
    remote->source = strVal(list_nth(plan->custom_private, PRIVATE_SQL));
    remote->columns = list_nth(plan->custom_private, PRIVATE_COLUMNS);
    remote->vector = (AttrNumber) intVal(list_nth(plan->custom_private, PRIVATE_VECTOR));
    remote->parameters = ExecInitExprList(plan->custom_exprs, &node->ss.ps);
    remote->input = TupleDescGetAttInMetadata(RelationGetDescr(table));
    remote->segment = (VdbSegment){.table = RelationGetRelid(table),
                                   .node = GetForeignServerIdByRelId(RelationGetRelid(table)),
                                   .sealed = vdb_segment_is_sealed(RelationGetRelid(table)),
                                   .remote = remote};
}

static TupleTableSlot *
next_row(ScanState *scan)
{
    VdbRemote *remote = (VdbRemote *) scan;
    TupleTableSlot *slot = ExecClearTuple(scan->ss_ScanTupleSlot);
    const AttInMetadata *input = remote->input;
    ListCell *cell;

    remote->segment.wanted = true;
    if (remote->row == NULL)
        return slot;

    MemoryContext memory = MemoryContextSwitchTo(scan->ps.ps_ExprContext->ecxt_per_tuple_memory);

    memset(slot->tts_isnull, true, input->tupdesc->natts * sizeof(bool));
    foreach (cell, remote->columns)
    {
        int i = lfirst_int(cell) - 1;
        char *text = remote->row[foreach_current_index(cell)];

        slot->tts_values[i] = InputFunctionCall(&input->attinfuncs[i], text, input->attioparams[i],
                                                input->atttypmods[i]);
        slot->tts_isnull[i] = text == NULL;
    }
    MemoryContextSwitchTo(memory);
    remote->row = NULL;
    slot->tts_tableOid = remote->segment.table;
    return ExecStoreVirtualTuple(slot);
}

static TupleTableSlot *
execute(CustomScanState *node)
{
    /* No row is ever rechecked, since a split search locks none. */
    return node->custom_ps ? ExecProcNode(linitial(node->custom_ps))
                           : ExecScan(&node->ss, next_row, NULL);
}

static void
rescan(CustomScanState *node)
{
    if (node->custom_ps == NIL)
        return;
    if (node->ss.ps.chgParam != NULL)
        UpdateChangedParamSet(linitial(node->custom_ps), node->ss.ps.chgParam);
    ExecReScan(linitial(node->custom_ps));
}

static void
end(CustomScanState *node)
{
    if (node->custom_ps != NIL)
        ExecEndNode(linitial(node->custom_ps));
}

static void
explain(CustomScanState *node, List *ancestors, ExplainState *es)
{
    if (es->verbose && node->custom_ps == NIL)
        ExplainPropertyText("Remote Source", ((const VdbRemote *) node)->source, es);
}

static const CustomExecMethods exec_methods = {
    .CustomName = NAME,
    .BeginCustomScan = begin,
    .ExecCustomScan = execute,
    .ReScanCustomScan = rescan,
    .EndCustomScan = end,
    .ExplainCustomScan = explain,
};

static Node *
create_state(CustomScan *plan)
{
    VdbRemote *remote = (VdbRemote *) newNode(sizeof(VdbRemote), T_CustomScanState);

    remote->css.methods = &exec_methods;
    return (Node *) remote;
}

const CustomScanMethods vdb_remote_scan_methods = {.CustomName = NAME,
                                                   .CreateCustomScanState = create_state};

VdbRemote *
vdb_remote_state(PlanState *node)
{
    CustomScanState *state = (CustomScanState *) node;

    return IsA(node, CustomScanState) && state->methods == &exec_methods && state->custom_ps == NIL
               ? (VdbRemote *) node
               : NULL;
}
