/*
 * scan.c
 *    Executing a VdbSearch: running its subtasks, and yielding their rows in one order.
 *
 * The local subtasks become one search, so that the query is prepared once and every segment gains
 * from the k-th distance that the others have found.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "utils/memutils.h"

#include "base/settings.h"
#include "collection/layout.h"
#include "delegator/dispatch.h"
#include "delegator/explain.h"
#include "delegator/parallel.h"
#include "delegator/remote.h"
#include "delegator/subtask.h"
#include "index/options.h"
#include "node/site.h"

/* Rows of an exact order are put in order this many at a time. */
#define ALL_ROWS_BATCH 64

#define RADIUS_SLACK 1e-9

/* The Limit above has already refused negative values. */
uint64
vdb_evaluate_limit(ExprState *expression, ExprContext *context, uint64 if_null)
{
    bool null = true;
    Datum value = expression ? ExecEvalExprSwitchContext(expression, context, &null) : 0;

    return null ? if_null : (uint64) Max(DatumGetInt64(value), 0);
}

/* A little more than the clause allows, for its rounding. The clause itself is tested too. */
static double
evaluate_radius(VdbSearchState *state)
{
    double values[3] = {INFINITY, 1, 0};
    bool null = false;

    for (int i = 0; i < list_length(state->radius) && !null; i++)
        values[i] = DatumGetFloat8(ExecEvalExprSwitchContext(
            list_nth(state->radius, i), state->css.ss.ps.ps_ExprContext, &null));

    double radius = (values[0] - values[2]) / values[1];

    radius += (fabs(values[0]) + fabs(values[2])) / fabs(values[1]) * RADIUS_SLACK;
    return null ? -DBL_MAX : isnan(radius) ? INFINITY : radius;
}

/* The highest recall target among the segments. A remote one has that of the parent's index. */
static double
get_recall_target(const VdbSearchState *state)
{
    double recall = 0;
    ListCell *cell;

    foreach (cell, state->segments)
    {
        const VdbSegment *segment = lfirst(cell);

        if (segment->index != NULL)
            recall = fmax(recall, vdb_index_recall(segment->index));
        else if (segment->remote != NULL)
            recall = fmax(
                recall, vdb_index_get_recall(vdb_plan_value(&state->css.ss.ps, VDB_PRIVATE_INDEX)));
    }
    return recall;
}

void
vdb_search_state_request(VdbSearchState *state, VdbRequest *request)
{
    const PlanState *self = &state->css.ss.ps;
    uint64 count = vdb_evaluate_limit(state->count, self->ps_ExprContext, PG_UINT64_MAX);
    bool all = count == PG_UINT64_MAX;

    *request = (VdbRequest){
        .recall = all ? 1 : get_recall_target(state),
        .foreign = vdb_plan_value(self, VDB_PRIVATE_FOREIGN),
        .probes = vdb_probes,
        .ef_search = vdb_ef_search,
        .k = all ? ALL_ROWS_BATCH
                 : count + vdb_evaluate_limit(state->offset, self->ps_ExprContext, 0),
        .ties = vdb_plan_value(self, VDB_PRIVATE_TIES),
        .radius = evaluate_radius(state),
        .nulls_first = vdb_plan_value(self, VDB_PRIVATE_NULLS_FIRST),
        .nans_first = vdb_plan_value(self, VDB_PRIVATE_DESCENDING),
        .unordered = state->mode == VDB_SEARCH_WITHIN,
        .more = all || state->mode != VDB_SEARCH_NEAREST,
    };
    request->k = Max(request->k, 1);

    /* Nothing above a parallel plan would put batches in order. */
    request->page_size = all || self->plan->parallel_aware ? request->k : Max(count, 1);

    /* What an approximate search missed would depend on the timing of the workers. */
    if (self->plan->parallel_aware && !vdb_plan_value(self, VDB_PRIVATE_EXACT))
        request->recall = 1;
    vdb_segment_serve(request);
}

static void
rank_row(VdbSearchState *state, TupleTableSlot *slot)
{
    vdb_slot_alias(state->css.ss.ss_ScanTupleSlot, slot, slot->tts_tupleDescriptor->natts);
    vdb_ranking_add(state->ranking);
}

/* Finds out which segments pruning leaves, and ranks the rows of those that use no index. */
static void
run_child(VdbSearchState *state, const VdbRequest *request)
{
    ScanState *scan = &state->css.ss;
    MemoryContext memory = MemoryContextSwitchTo(scan->ps.state->es_query_cxt);

    for (TupleTableSlot *slot; slot = ExecProcNode(state->child), !TupIsNull(slot);)
    {
        MemoryContextSwitchTo(memory);
        if (state->ranking == NULL)
            state->ranking = vdb_ranking_begin(scan, state->key, request);
        rank_row(state, slot);
        MemoryContextSwitchTo(scan->ps.state->es_query_cxt);
    }
    MemoryContextSwitchTo(memory);
}

/* Gives the search's next row to its segment, and returns that; or NULL at the end. */
static VdbSegment *
find_answer(VdbSearchState *state)
{
    MemoryContext outer = MemoryContextSwitchTo(state->memory);
    ItemPointerData tid;
    const VdbSource *source = state->search ? vdb_search_next(state->search, &tid) : NULL;

    MemoryContextSwitchTo(outer);
    vdb_parallel_report(state);
    if (source == NULL)
        return NULL;
    ((VdbSegment *) source->caller)->answer = tid;
    return source->caller;
}

static void
run_subtasks(VdbSearchState *state, const List *subtasks, VdbRequest *request)
{
    VdbSource *sources = palloc(list_length(state->segments) * sizeof(VdbSource));
    List *dispatched = vdb_dispatch(state, subtasks, request);
    ListCell *subtask, *cell;

    request->sources = sources;
    foreach (subtask, subtasks)
        foreach (cell, ((const VdbSubtask *) lfirst(subtask))->segments)
            if (((VdbSegment *) lfirst(cell))->wanted &&
                ((VdbSegment *) lfirst(cell))->scan != NULL)
                sources[request->source_count++] = vdb_segment_source(lfirst(cell), state->vector);
    if (request->source_count > 0)
        state->search = vdb_search_begin(request);
    if (dispatched == NIL)
        return;
    state->early = find_answer(state);
    if (state->ranking == NULL)
        state->ranking = vdb_ranking_begin(&state->css.ss, state->key, request);
    vdb_collect(state, dispatched, rank_row);
}

static void
begin_search(VdbSearchState *state)
{
    MemoryContext outer = MemoryContextSwitchTo(state->memory);
    VdbRequest request;
    ListCell *cell;
    bool null;

    state->begun = true;
    vdb_search_state_request(state, &request);
    request.share = vdb_parallel_share(state);
    if (request.share != NULL)
        request.recall = 1; /* a rescan may find vdb.recall lower than when the workers began */

    Datum query = ExecEvalExprSwitchContext(state->query, state->css.ss.ps.ps_ExprContext, &null);

    if (!null)
    {
        state->vector = PointerGetDatum(PG_DETOAST_DATUM_COPY(query));
        state->value =
            vdb_value_get(vdb_plan_value(&state->css.ss.ps, VDB_PRIVATE_TYPE), state->vector);
        request.query = &state->value;
    }
    foreach (cell, state->segments)
    {
        VdbSegment *segment = lfirst(cell);

        segment->wanted =
            state->child == NULL || (segment->scan == NULL && segment->remote == NULL);
        ItemPointerSetInvalid(&segment->answer);
    }
    if (state->child != NULL)
        run_child(state, &request);
    run_subtasks(state, vdb_organize_subtasks(state->segments), &request);
    MemoryContextSwitchTo(outer);
}

static TupleTableSlot *
next_own_row(ScanState *scan)
{
    VdbSearchState *state = (VdbSearchState *) scan;

    if (!state->begun)
        begin_search(state);
    find_answer(state);
    return vdb_segment_take_answer(&state->own);
}

static bool
recheck_own_row(ScanState *scan, TupleTableSlot *slot)
{
    return vdb_segment_recheck(&((VdbSearchState *) scan)->own, slot);
}

static bool
next_segment_row(ScanState *scan)
{
    VdbSearchState *state = (VdbSearchState *) scan;
    const VdbSegment *segment = state->early ? state->early : find_answer(state);

    state->early = NULL;
    if (segment == NULL)
        return false;

    TupleTableSlot *slot = ExecProcNode(segment->outlet);

    if (TupIsNull(slot))
        elog(ERROR, "a segment of a search lost its row");
    vdb_slot_alias(scan->ss_ScanTupleSlot, slot, slot->tts_tupleDescriptor->natts);
    return true;
}

static TupleTableSlot *
execute(CustomScanState *node)
{
    VdbSearchState *state = (VdbSearchState *) node;
    ScanState *scan = &node->ss;

    if (state->child == NULL)
        return ExecScan(scan, next_own_row, recheck_own_row);

    if (!state->begun)
        begin_search(state);
    if (!(state->ranking ? vdb_ranking_next(state->ranking, next_segment_row)
                         : next_segment_row(scan)))
        return NULL;
    ResetExprContext(scan->ps.ps_ExprContext);
    scan->ps.ps_ExprContext->ecxt_scantuple = scan->ss_ScanTupleSlot;
    return scan->ps.ps_ProjInfo ? ExecProject(scan->ps.ps_ProjInfo) : scan->ss_ScanTupleSlot;
}

static VdbSegment *
segment_below(PlanState *outlet)
{
    PlanState *node = outlet;

    while (IsA(node, ResultState) && outerPlanState(node) != NULL)
        node = outerPlanState(node);

    VdbRemote *remote = vdb_remote_state(node);
    VdbSegment *segment = remote ? &remote->segment : vdb_leaf_segment(node);

    if (segment == NULL)
    {
        Relation table = ((ScanState *) node)->ss_currentRelation;

        segment = palloc0(sizeof(VdbSegment));
        segment->table = RelationGetRelid(table);
        segment->sealed = vdb_segment_is_sealed(segment->table);
        segment->node = vdb_server_of(segment->table);
    }
    segment->outlet = outlet;
    return segment;
}

static void
begin_child(VdbSearchState *state, Plan *plan, EState *estate, int flags)
{
    state->child = ExecInitNode(plan, estate, flags & ~EXEC_FLAG_REWIND);
    state->css.custom_ps = list_make1(state->child);

    /* The planner leaves out an Append of one. */
    if (!IsA(state->child, AppendState))
    {
        state->segments = list_make1(segment_below(state->child));
        return;
    }

    const AppendState *append = (const AppendState *) state->child;

    for (int i = 0; i < append->as_nplans; i++)
        state->segments = lappend(state->segments, segment_below(append->appendplans[i]));
}

static void
begin(CustomScanState *node, EState *estate, int flags)
{
    VdbSearchState *state = (VdbSearchState *) node;
    PlanState *self = &node->ss.ps;
    const CustomScan *plan = (const CustomScan *) self->plan;

    if (plan->scan.scanrelid == 0)
    {
        begin_child(state, linitial(plan->custom_plans), estate, flags);
        state->key = ExecInitExpr(vdb_plan_expression(self, VDB_EXPR_KEY), self);
    }
    else
    {
        vdb_segment_begin(&state->own, node, flags);
        state->segments = list_make1(&state->own);
    }

    state->mode = (VdbSearchMode) vdb_plan_value(self, VDB_PRIVATE_MODE);
    state->query = ExecInitExpr(vdb_plan_expression(self, VDB_EXPR_QUERY), self);
    state->radius = ExecInitExprList(vdb_plan_expression(self, VDB_EXPR_RADIUS), self);
    state->count = ExecInitExpr(vdb_plan_expression(self, VDB_EXPR_COUNT), self);
    state->offset = ExecInitExpr(vdb_plan_expression(self, VDB_EXPR_OFFSET), self);
    state->memory =
        AllocSetContextCreate(CurrentMemoryContext, "vdb search", ALLOCSET_DEFAULT_SIZES);
}

static void
end_search(VdbSearchState *state)
{
    if (state->ranking != NULL)
        vdb_ranking_end(state->ranking);
    if (state->search != NULL)
        vdb_search_end(state->search);
    state->ranking = NULL;
    state->search = NULL;
    state->early = NULL;
    state->begun = false;
}

void
vdb_rescan_child(PlanState *parent, PlanState *child)
{
    if (parent->chgParam != NULL)
        UpdateChangedParamSet(child, parent->chgParam);
    if (child->chgParam == NULL)
        ExecReScan(child);
}

static void
rescan(CustomScanState *node)
{
    VdbSearchState *state = (VdbSearchState *) node;

    end_search(state);
    MemoryContextReset(state->memory);
    if (state->child == NULL)
        ExecScanReScan(&node->ss);
    else
        vdb_rescan_child(&node->ss.ps, state->child);
}

static void
end(CustomScanState *node)
{
    VdbSearchState *state = (VdbSearchState *) node;

    end_search(state);
    if (state->child != NULL)
        ExecEndNode(state->child);
    else
        vdb_segment_end(&state->own);
}

static const CustomExecMethods exec_methods = {
    .CustomName = VDB_SEARCH_NAME,
    .BeginCustomScan = begin,
    .ExecCustomScan = execute,
    .ReScanCustomScan = rescan,
    .EndCustomScan = end,
    .EstimateDSMCustomScan = vdb_parallel_estimate,
    .InitializeDSMCustomScan = vdb_parallel_initialize,
    .ReInitializeDSMCustomScan = vdb_parallel_reinitialize,
    .InitializeWorkerCustomScan = vdb_parallel_join,
    .ShutdownCustomScan = vdb_parallel_shut_down,
    .ExplainCustomScan = vdb_explain_search,
};

uint64
vdb_count_search_batches(const PlanState *node)
{
    const VdbSearchState *state = (const VdbSearchState *) node;

    return IsA(node, CustomScanState) && state->css.methods == &exec_methods &&
                   state->search != NULL
               ? vdb_search_count_batches(state->search)
               : 0;
}

static Node *
create_state(CustomScan *plan)
{
    VdbSearchState *state = (VdbSearchState *) newNode(sizeof(VdbSearchState), T_CustomScanState);

    state->css.methods = &exec_methods;
    return (Node *) state;
}

const CustomScanMethods vdb_search_scan_methods = {.CustomName = VDB_SEARCH_NAME,
                                                   .CreateCustomScanState = create_state};
