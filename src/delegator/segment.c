/*
 * segment.c
 *    Visiting a table on a search's behalf.
 */
#include "postgres.h"

#include <math.h>

#include "access/genam.h"
#include "access/heapam.h"
#include "access/tableam.h"
#include "executor/executor.h"
#include "pgstat.h"
#include "storage/predicate.h"
#include "utils/lsyscache.h"

#include "delegator/plan.h"
#include "delegator/segment.h"
#include "delegator/tests.h"
#include "storage/hint.h"

/* Does what a heap's fetch would on coming to another page, but finds the buffer sooner. */
static void
turn_to_page(IndexFetchHeapData *fetch, BlockNumber block)
{
    Buffer last = fetch->xs_cbuf;

    if (last != InvalidBuffer && BufferGetBlockNumber(last) == block)
        return;
    fetch->xs_cbuf = vdb_hint_read(fetch->xs_base.rel, block, &(bool){false});
    if (last != InvalidBuffer)
        ReleaseBuffer(last);
    heap_page_prune_opt(fetch->xs_base.rel, fetch->xs_cbuf);
}

/* Makes the row, if it is visible, the one that expressions see. */
static bool
fetch_row(VdbSegment *segment, ItemPointer tid)
{
    ScanState *scan = segment->scan;
    ItemPointerData root = *tid; /* the fetch moves it along a HOT chain */
    bool again = false;

    if (segment->fetch->rel->rd_tableam == GetHeapamTableAmRoutine())
        turn_to_page((IndexFetchHeapData *) segment->fetch, ItemPointerGetBlockNumber(tid));
    ResetExprContext(scan->ps.ps_ExprContext);
    scan->ps.ps_ExprContext->ecxt_scantuple = scan->ss_ScanTupleSlot;
    return table_index_fetch_tuple(segment->fetch, &root, scan->ps.state->es_snapshot,
                                   scan->ss_ScanTupleSlot, &again, NULL);
}

static void
fetch_accepted_row(VdbSegment *segment, ItemPointer tid)
{
    if (!fetch_row(segment, tid))
        elog(ERROR, "row (%u,%u) vanished during a search", ItemPointerGetBlockNumber(tid),
             ItemPointerGetOffsetNumber(tid));
}

/* Overlaps the reads of the answers' pages, from disk or from memory. */
static void
expect_row(void *caller, ItemPointer tid)
{
    Relation table = ((VdbSegment *) caller)->scan->ss_currentRelation;

    if (table->rd_tableam != GetHeapamTableAmRoutine())
        return;

    char *page = unconstify(char *, vdb_hint_prefetch(table, ItemPointerGetBlockNumber(tid)));

    if (page != NULL)
    {
        __builtin_prefetch(page);
        __builtin_prefetch(PageGetItemId(page, ItemPointerGetOffsetNumber(tid)));
    }
    if (page == NULL || vdb_hint_disk_is_slow())
        PrefetchBuffer(table, MAIN_FORKNUM, ItemPointerGetBlockNumber(tid));
}

static bool
accept_row(void *caller, ItemPointer tid)
{
    VdbSegment *segment = caller;

    pgstat_count_index_tuples(segment->index, 1);
    if (!fetch_row(segment, tid))
        return false;
    pgstat_count_heap_fetch(segment->index);
    if (ExecQual(segment->filter, segment->scan->ps.ps_ExprContext))
        return true;
    InstrCountFiltered1(segment->scan, 1);
    return false;
}

static const VdbRanges *
list_rows(void *caller, double budget, double per_row, bool doubtful)
{
    return vdb_listing_get(&((VdbSegment *) caller)->listing, budget, per_row, doubtful);
}

static double
measure_row(void *caller, ItemPointer tid)
{
    VdbSegment *segment = caller;
    ExprContext *context = segment->scan->ps.ps_ExprContext;
    bool null;

    fetch_accepted_row(segment, tid);

    MemoryContext outer = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
    Datum value = ExecEvalExpr(segment->vector, context, &null);

    if (null)
        vdb_damaged(segment->index, "The index has a vector for a row that has none.");

    if (segment->distance.fn_addr == NULL)
        fmgr_info_cxt(get_opcode(vdb_plan_value(&segment->scan->ps, VDB_PRIVATE_OPERATOR)),
                      &segment->distance, context->ecxt_per_query_memory);

    double distance = DatumGetFloat8(FunctionCall2(&segment->distance, value, segment->query));

    MemoryContextSwitchTo(outer);
    return isnan(distance) ? INFINITY : distance; /* pgvector's can overflow */
}

void
vdb_segment_serve(VdbRequest *request)
{
    request->accept = accept_row;
    request->list = list_rows;
    request->expect = expect_row;
    request->measure = measure_row;
}

VdbSource
vdb_segment_source(VdbSegment *segment, Datum query)
{
    VdbView *view = palloc(sizeof(VdbView));

    segment->query = query;
    PredicateLockRelation(segment->index, segment->scan->ps.state->es_snapshot);
    if (!IsParallelWorker())
        pgstat_count_index_scan(segment->index);
    if (segment->shared != NULL)
        vdb_shared_source_view(segment->shared, segment->index, view);
    else
        vdb_view_read(view, segment->index);

    PlanState *self = &segment->scan->ps;
    VdbSource source = {.view = view,
                        .caller = segment,
                        .work = &segment->work,
                        .shared = segment->shared,
                        .selectivity = vdb_plan_estimate(self, VDB_ESTIMATE_SELECTIVITY),
                        .test_cost = vdb_plan_estimate(self, VDB_ESTIMATE_TEST)};

    /* Every process of a parallel search would scan the whole table. */
    segment->listing.scan_cost =
        segment->shared ? INFINITY : vdb_plan_estimate(self, VDB_ESTIMATE_SCAN);
    vdb_listing_reset(&segment->listing);
    vdb_tests_evaluate(&source, vdb_plan_tests(self), segment->values, self->ps_ExprContext);
    return source;
}

TupleTableSlot *
vdb_segment_take_answer(VdbSegment *segment)
{
    if (!ItemPointerIsValid(&segment->answer))
        return ExecClearTuple(segment->scan->ss_ScanTupleSlot);
    fetch_accepted_row(segment, &segment->answer);
    ItemPointerSetInvalid(&segment->answer);
    return segment->scan->ss_ScanTupleSlot;
}

/* For a row that a concurrent transaction has updated. */
bool
vdb_segment_recheck(VdbSegment *segment, TupleTableSlot *slot)
{
    segment->scan->ps.ps_ExprContext->ecxt_scantuple = slot;
    return ExecQualAndReset(segment->filter, segment->scan->ps.ps_ExprContext);
}

void
vdb_segment_begin(VdbSegment *segment, CustomScanState *scan, int flags)
{
    PlanState *self = &scan->ss.ps;
    Relation table = scan->ss.ss_currentRelation;

    /* The node was set up for virtual slots, and its expressions compiled for them. */
    ExecInitScanTupleSlot(self->state, &scan->ss, RelationGetDescr(table),
                          table_slot_callbacks(table));
    self->subPlan = NIL;
    ExecAssignScanProjectionInfo(&scan->ss);
    self->qual = NULL;

    *segment =
        (VdbSegment){.table = RelationGetRelid(table),
                     .sealed = vdb_plan_value(self, VDB_PRIVATE_SEALED),
                     .outlet = self,
                     .scan = &scan->ss,
                     .index_oid = vdb_plan_value(self, VDB_PRIVATE_INDEX),

                     .filter = ExecInitQual(self->plan->qual, self),
                     .vector = ExecInitExpr(vdb_plan_expression(self, VDB_EXPR_VECTOR), self),
                     .values = ExecInitExprList(vdb_plan_expression(self, VDB_EXPR_TESTS), self)};

    const List *bitmaps = ((const CustomScan *) self->plan)->custom_plans;

    segment->listing = (VdbListing){.scan = &scan->ss,
                                    .filter = segment->filter,
                                    .work = &segment->work,
                                    .expected = vdb_plan_estimate(self, VDB_ESTIMATE_BITMAP)};
    if (bitmaps != NIL)
    {
        segment->listing.bitmap =
            ExecInitNode(linitial(bitmaps), self->state, flags & EXEC_FLAG_EXPLAIN_ONLY);
        scan->custom_ps = list_make1(segment->listing.bitmap);
    }
    if (flags & EXEC_FLAG_EXPLAIN_ONLY)
        return;
    segment->index = index_open(segment->index_oid, AccessShareLock);
    segment->fetch = table_index_fetch_begin(table);
}

void
vdb_segment_end(VdbSegment *segment)
{
    vdb_listing_end(&segment->listing);
    if (segment->index == NULL)
        return;
    table_index_fetch_end(segment->fetch);
    index_close(segment->index, NoLock);
}
