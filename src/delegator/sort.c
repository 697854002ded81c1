/*
 * sort.c
 *    Planning and executing a VdbSort.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/pathnode.h"
#include "utils/datum.h"
#include "utils/tuplesort.h"

#include "base/compat.h"
#include "delegator/explain.h"
#include "delegator/scan.h"
#include "delegator/sort.h"

#define NAME "VdbSort"

/* custom_private has a list with the mode, and then a list of these for each sort key. */
enum
{
    KEY_COLUMN,
    KEY_OPERATOR,
    KEY_COLLATION,
    KEY_NULLS_FIRST
};

typedef struct VdbSortState
{
    CustomScanState css;
    VdbSortMode mode;
    PlanState *child;
    Tuplesortstate *sort;
    bool is_sorted; /* whether `sort` has rows to return */
    bool is_child_done;
    TupleTableSlot *sort_input; /* the child's columns, and the row's hash */
    TupleTableSlot *sort_output;

    /* For ties. */
    SortSupportData first_key;
    TupleTableSlot *group_row; /* the first row of the current group */
    TupleTableSlot *next_row;  /* the row that was read last, unless it has been used */
    uint64 group_batch;
    uint64 next_batch;

    /* For a page. */
    ExprState *count;
    ExprState *offset;
    uint64 skipped_count;
} VdbSortState;

static Plan *
make_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets, List *clauses,
          List *children)
{
    CustomScan *plan = makeNode(CustomScan);
    const Sort *sort = linitial_node(Sort, children);
    VdbSortMode mode = ((const VdbSortPath *) path)->mode;

    plan->scan.plan.targetlist = targets;
    plan->methods = &vdb_sort_scan_methods;
    plan->custom_plans = list_make1(outerPlan(sort));
    plan->custom_scan_tlist = copyObject(outerPlan(sort)->targetlist);
    plan->custom_private = list_make1(list_make1_int(mode));
    for (int i = 0; i < sort->numCols; i++)
        plan->custom_private = lappend(plan->custom_private,
                                       list_make4_oid(sort->sortColIdx[i], sort->sortOperators[i],
                                                      sort->collations[i], sort->nullsFirst[i]));
    if (mode != VDB_SORT_PAGE)
        return &plan->scan.plan;

    /*
     * In custom_exprs, a parameter that the query also selects would become a reference to that
     * column. The search below has the same expressions, so their parameters are accounted for.
     */
    Node *limits[] = {root->parse->limitCount, root->parse->limitOffset};

    for (size_t i = 0; i < lengthof(limits); i++)
    {
        Node *limit =
            limits[i] ? copyObject(limits[i]) : (Node *) makeNullConst(INT8OID, -1, InvalidOid);
        AttrNumber column = (AttrNumber) (list_length(plan->custom_scan_tlist) + 1);

        plan->custom_scan_tlist =
            lappend(plan->custom_scan_tlist, makeTargetEntry((Expr *) limit, column, NULL, true));
    }
    return &plan->scan.plan;
}

static const CustomPathMethods path_methods = {.CustomName = NAME, .PlanCustomPath = make_plan};

Path *
vdb_create_sort_path(PlannerInfo *root, RelOptInfo *rel, Path *input, List *pathkeys,
                     VdbSortMode mode)
{
    VdbSortPath *sort = palloc0(sizeof(VdbSortPath));
    Path *path = &sort->custom.path;

    sort->mode = mode;
    sort->input = input;
    sort->custom.methods = &path_methods;
    sort->custom.custom_paths = list_make1(create_sort_path(root, rel, input, pathkeys, -1));
    *path = *input;
    path->type = T_CustomPath;
    path->pathtype = T_CustomScan;
    path->parent = rel;
    path->pathkeys = pathkeys;
    path->parallel_aware = false;
    return path;
}

const VdbSortPath *
vdb_as_sort_path(const Path *path)
{
    return IsA(path, CustomPath) && ((const CustomPath *) path)->methods == &path_methods
               ? (const VdbSortPath *) path
               : NULL;
}

static int64
hash_row(TupleTableSlot *row)
{
    uint64 hash = 0;

    for (int i = 0; i < row->tts_tupleDescriptor->natts; i++)
    {
        const FormData_pg_attribute *column = TupleDescAttr(row->tts_tupleDescriptor, i);

        hash = hash_combine64(
            hash, row->tts_isnull[i]
                      ? 0
                      : datum_image_hash(row->tts_values[i], column->attbyval, column->attlen));
    }
    return (int64) hash;
}

static void
add_row(VdbSortState *state, TupleTableSlot *row)
{
    int column_count = row->tts_tupleDescriptor->natts;

    vdb_slot_alias(state->sort_input, row, column_count);
    state->sort_input->tts_values[column_count] =
        Int64GetDatum(state->mode == VDB_SORT_TIES_AND_ROWS ? hash_row(row) : 0);
    state->sort_input->tts_isnull[column_count] = false;
    tuplesort_puttupleslot(state->sort, state->sort_input);
}

static void
begin_sort(VdbSortState *state)
{
    if (state->sort != NULL)
    {
        tuplesort_reset(state->sort);
        return;
    }

    const List *private = ((const CustomScan *) state->css.ss.ps.plan)->custom_private;
    TupleDesc descriptor = state->sort_input->tts_tupleDescriptor;
    int key_count = list_length(private);
    AttrNumber *columns = palloc(key_count * sizeof(AttrNumber));
    Oid *operators = palloc(key_count * sizeof(Oid)),
        *collations = palloc0(key_count * sizeof(Oid));
    bool *nulls_first = palloc0(key_count * sizeof(bool));

    for (int i = 0; i < key_count - 1; i++)
    {
        const List *key = list_nth(private, i + 1);

        columns[i] = (AttrNumber) list_nth_oid(key, KEY_COLUMN);
        operators[i] = list_nth_oid(key, KEY_OPERATOR);
        collations[i] = list_nth_oid(key, KEY_COLLATION);
        nulls_first[i] = list_nth_oid(key, KEY_NULLS_FIRST);
    }
    columns[key_count - 1] = (AttrNumber) descriptor->natts;
    operators[key_count - 1] = Int8LessOperator;
    state->sort = tuplesort_begin_heap(descriptor, key_count, columns, operators, collations,
                                       nulls_first, work_mem, NULL, TUPLESORT_NONE);
}

static TupleTableSlot *
read_sorted_row(VdbSortState *state)
{
    state->is_sorted = tuplesort_gettupleslot(state->sort, true, false, state->sort_output, NULL);
    return state->is_sorted ? state->sort_output : NULL;
}

static TupleTableSlot *
finish_sort(VdbSortState *state)
{
    tuplesort_performsort(state->sort);
    return read_sorted_row(state);
}

/* Returns NULL at the end. */
static TupleTableSlot *
read_child(VdbSortState *state)
{
    TupleTableSlot *row = state->is_child_done ? NULL : ExecProcNode(state->child);

    CHECK_FOR_INTERRUPTS();
    state->is_child_done = TupIsNull(row);
    return state->is_child_done ? NULL : row;
}

static void
read_next_row(VdbSortState *state)
{
    TupleTableSlot *row = read_child(state);

    if (row == NULL)
        ExecClearTuple(state->next_row);
    else
        ExecCopySlot(state->next_row, row);
    state->next_batch = vdb_count_search_batches(state->child);
}

/* A tie in a later batch is not in the group, since a search for an earlier page never finds it. */
static bool
is_next_row_in_group(VdbSortState *state)
{
    if (TupIsNull(state->next_row) || state->next_batch != state->group_batch)
        return false;

    bool is_group_null, is_next_null;
    Datum group = slot_getattr(state->group_row, state->first_key.ssup_attno, &is_group_null);
    Datum next = slot_getattr(state->next_row, state->first_key.ssup_attno, &is_next_null);

    return ApplySortComparator(group, is_group_null, next, is_next_null, &state->first_key) == 0;
}

/* Reads the next group of ties, and returns its first row. */
static TupleTableSlot *
sort_next_group(VdbSortState *state)
{
    TupleTableSlot *spare = state->group_row;

    if (TupIsNull(state->next_row))
        read_next_row(state);
    if (TupIsNull(state->next_row))
        return NULL;
    state->group_row = state->next_row;
    state->group_batch = state->next_batch;
    state->next_row = spare;
    read_next_row(state);
    if (!is_next_row_in_group(state))
        return state->group_row;

    begin_sort(state);
    add_row(state, state->group_row);
    for (; is_next_row_in_group(state); read_next_row(state))
        add_row(state, state->next_row);
    return finish_sort(state);
}

/* Returns a row before the page, or sorts the page and returns its first row. */
static TupleTableSlot *
sort_page(VdbSortState *state)
{
    ExprContext *context = state->css.ss.ps.ps_ExprContext;

    ResetExprContext(context);
    if (state->is_child_done ||
        state->skipped_count++ < vdb_evaluate_limit(state->offset, context, 0))
        return read_child(state);

    uint64 count = vdb_evaluate_limit(state->count, context, PG_UINT64_MAX);

    begin_sort(state);
    for (TupleTableSlot *row; count > 0 && (row = read_child(state)) != NULL; count--)
        add_row(state, row);
    state->is_child_done = true;
    return finish_sort(state);
}

/* The target list is a prefix of the child's, so there is nothing to project. */
static TupleTableSlot *
execute_sort(CustomScanState *node)
{
    VdbSortState *state = (VdbSortState *) node;
    TupleTableSlot *row = state->is_sorted ? read_sorted_row(state) : NULL;
    TupleTableSlot *result = node->ss.ps.ps_ResultTupleSlot;

    if (row == NULL)
        row = state->mode == VDB_SORT_PAGE ? sort_page(state) : sort_next_group(state);
    if (row == NULL)
        return NULL;
    vdb_slot_alias(result, row, result->tts_tupleDescriptor->natts);
    return result;
}

static void
begin_node(CustomScanState *node, EState *estate, int flags)
{
    VdbSortState *state = (VdbSortState *) node;
    const CustomScan *plan = (const CustomScan *) node->ss.ps.plan;
    const List *key = lsecond(plan->custom_private);

    state->mode = (VdbSortMode) linitial_int(linitial(plan->custom_private));
    state->child = ExecInitNode(linitial(plan->custom_plans), estate, flags);
    node->custom_ps = list_make1(state->child);

    TupleDesc columns = ExecGetResultType(state->child);
    TupleDesc hashed_columns = vdb_append_column(columns, INT8OID);

    state->sort_input = ExecInitExtraTupleSlot(estate, hashed_columns, &TTSOpsVirtual);
    state->sort_output = ExecInitExtraTupleSlot(estate, hashed_columns, &TTSOpsMinimalTuple);
    state->group_row = ExecInitExtraTupleSlot(estate, columns, &TTSOpsMinimalTuple);
    state->next_row = ExecInitExtraTupleSlot(estate, columns, &TTSOpsMinimalTuple);
    state->first_key = (SortSupportData){.ssup_cxt = CurrentMemoryContext,
                                         .ssup_attno = (AttrNumber) list_nth_oid(key, KEY_COLUMN)};
    PrepareSortSupportFromOrderingOp(list_nth_oid(key, KEY_OPERATOR), &state->first_key);
    if (state->mode != VDB_SORT_PAGE)
        return;
    state->count = ExecInitExpr(
        list_nth_node(TargetEntry, plan->custom_scan_tlist, columns->natts)->expr, &node->ss.ps);
    state->offset =
        ExecInitExpr(llast_node(TargetEntry, plan->custom_scan_tlist)->expr, &node->ss.ps);
}

static void
rescan_node(CustomScanState *node)
{
    VdbSortState *state = (VdbSortState *) node;

    state->is_sorted = state->is_child_done = false;
    state->skipped_count = 0;
    ExecClearTuple(state->next_row);
    vdb_rescan_child(&node->ss.ps, state->child);
}

static void
end_node(CustomScanState *node)
{
    VdbSortState *state = (VdbSortState *) node;

    if (state->sort != NULL)
        tuplesort_end(state->sort);
    ExecEndNode(state->child);
}

static void
explain_node(CustomScanState *node, List *ancestors, ExplainState *es)
{
    ExplainPropertyText("Sorts",
                        ((const VdbSortState *) node)->mode == VDB_SORT_PAGE ? "page" : "ties", es);
}

static const CustomExecMethods exec_methods = {
    .CustomName = NAME,
    .BeginCustomScan = begin_node,
    .ExecCustomScan = execute_sort,
    .ReScanCustomScan = rescan_node,
    .EndCustomScan = end_node,
    .ExplainCustomScan = explain_node,
};

static Node *
create_state(CustomScan *plan)
{
    VdbSortState *state = (VdbSortState *) newNode(sizeof(VdbSortState), T_CustomScanState);

    state->css.methods = &exec_methods;
    return (Node *) state;
}

const CustomScanMethods vdb_sort_scan_methods = {.CustomName = NAME,
                                                 .CreateCustomScanState = create_state};
