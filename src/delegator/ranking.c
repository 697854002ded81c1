/*
 * ranking.c
 *    A bounded sort of rows that carry two more columns: their sort key, and their position in the
 *    input, so that the order of ties does not depend on the bound.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/sortsupport.h"
#include "utils/tuplesort.h"
#include "utils/typcache.h"

#include "delegator/ranking.h"

struct VdbRanking
{
    ScanState *node;
    ExprState *key;
    SortSupportData order;
    uint64 left; /* that the sort may be asked for */
    int columns; /* without the key */
    Tuplesortstate *sort;
    int64 added_count;
    bool sorted;
    TupleTableSlot *wide;

    /* The next row of the sort, and of the search. One that has been returned is stale. */
    TupleTableSlot *heads[2];
    bool stale[2];
};

void
vdb_slot_alias(TupleTableSlot *to, TupleTableSlot *from, int columns)
{
    ExecClearTuple(to);
    slot_getsomeattrs(from, columns);
    memcpy(to->tts_values, from->tts_values, columns * sizeof(Datum));
    memcpy(to->tts_isnull, from->tts_isnull, columns * sizeof(bool));
    ExecStoreVirtualTuple(to);
}

TupleDesc
vdb_append_column(TupleDesc columns, Oid type)
{
    TupleDesc extended = CreateTemplateTupleDesc(columns->natts + 1);
    AttrNumber last = (AttrNumber) extended->natts;

    for (AttrNumber i = 1; i < last; i++)
        TupleDescCopyEntry(extended, i, columns, i);
    TupleDescInitEntry(extended, last, NULL, type, -1, 0);
    return extended;
}

VdbRanking *
vdb_ranking_begin(ScanState *node, ExprState *key, const VdbRequest *request)
{
    Oid type = exprType((Node *) key->expr);
    const TypeCacheEntry *operators = lookup_type_cache(type, TYPECACHE_LT_OPR | TYPECACHE_GT_OPR);
    Oid operator = request->nans_first ? operators->gt_opr : operators->lt_opr;
    bool nulls_first = request->nulls_first;
    uint64 bound = request->more || request->ties ? 0 : request->k;
    VdbRanking *ranking = palloc(sizeof(VdbRanking));
    TupleDesc narrow = node->ss_ScanTupleSlot->tts_tupleDescriptor;
    TupleDesc columns = vdb_append_column(vdb_append_column(narrow, type), INT8OID);
    AttrNumber keys[] = {(AttrNumber) (narrow->natts + 1), (AttrNumber) (narrow->natts + 2)};

    *ranking =
        (VdbRanking){.node = node,
                     .key = key,
                     .left = bound > 0 ? bound : PG_UINT64_MAX,
                     .order = {.ssup_cxt = CurrentMemoryContext, .ssup_nulls_first = nulls_first},
                     .columns = narrow->natts,
                     .sort = tuplesort_begin_heap(
                         columns, lengthof(keys), keys, (Oid[]){operator, Int8LessOperator},
                         (Oid[]){InvalidOid, InvalidOid}, (bool[]){nulls_first, false}, work_mem,
                         NULL, bound > 0 ? TUPLESORT_ALLOWBOUNDED : TUPLESORT_NONE),
                     .wide = MakeSingleTupleTableSlot(columns, &TTSOpsVirtual),
                     .heads = {MakeSingleTupleTableSlot(columns, &TTSOpsMinimalTuple),
                               MakeSingleTupleTableSlot(columns, &TTSOpsMinimalTuple)},
                     .stale = {true, true}};
    PrepareSortSupportFromOrderingOp(operator, &ranking->order);
    if (bound > 0)
        tuplesort_set_bound(ranking->sort, (int64) Min(bound, PG_INT64_MAX));
    return ranking;
}

/* The row in the scan slot, and its key. */
static TupleTableSlot *
widen(const VdbRanking *ranking)
{
    ExprContext *context = ranking->node->ps.ps_ExprContext;
    TupleTableSlot *wide = ranking->wide;

    ResetExprContext(context);
    context->ecxt_scantuple = ranking->node->ss_ScanTupleSlot;
    vdb_slot_alias(wide, context->ecxt_scantuple, ranking->columns);
    wide->tts_values[ranking->columns] =
        ExecEvalExprSwitchContext(ranking->key, context, &wide->tts_isnull[ranking->columns]);
    wide->tts_values[ranking->columns + 1] = Int64GetDatum(ranking->added_count);
    wide->tts_isnull[ranking->columns + 1] = false;
    return wide;
}

void
vdb_ranking_add(VdbRanking *ranking)
{
    tuplesort_puttupleslot(ranking->sort, widen(ranking));
    ranking->added_count++;
}

static bool
comes_after(VdbRanking *ranking, TupleTableSlot *a, TupleTableSlot *b)
{
    int column = ranking->columns + 1;
    bool null_a, null_b;

    if (TupIsNull(a) || TupIsNull(b))
        return TupIsNull(a);

    Datum x = slot_getattr(a, column, &null_a), y = slot_getattr(b, column, &null_b);

    return ApplySortComparator(x, null_a, y, null_b, &ranking->order) > 0;
}

bool
vdb_ranking_next(VdbRanking *ranking, bool (*other)(ScanState *node))
{
    TupleTableSlot **heads = ranking->heads;

    if (!ranking->sorted)
        tuplesort_performsort(ranking->sort);
    ranking->sorted = true;

    if (ranking->stale[0] && ranking->left-- > 0)
        tuplesort_gettupleslot(ranking->sort, true, false, heads[0], NULL);
    else if (ranking->stale[0])
        ExecClearTuple(heads[0]);
    if (ranking->stale[1] && other(ranking->node))
        ExecCopySlot(heads[1], widen(ranking));
    else if (ranking->stale[1])
        ExecClearTuple(heads[1]);

    int first = comes_after(ranking, heads[0], heads[1]);

    ranking->stale[first] = !TupIsNull(heads[first]);
    ranking->stale[!first] = false;
    if (!ranking->stale[first])
        return false;
    vdb_slot_alias(ranking->node->ss_ScanTupleSlot, heads[first], ranking->columns);
    return true;
}

void
vdb_ranking_end(VdbRanking *ranking)
{
    tuplesort_end(ranking->sort);
}
