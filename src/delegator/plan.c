/*
 * plan.c
 *    From paths to plans.
 */
#include "postgres.h"

#include <math.h>

#include "access/stratnum.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "collection/config.h"
#include "collection/layout.h"
#include "delegator/plan.h"
#include "type/type.h"

/* Of an operator that costs cpu_operator_cost, of a row of a table scan, and of its page. */
#define OPERATOR_NANOSECONDS 15
#define ROW_NANOSECONDS 25
#define PAGE_NANOSECONDS 400

static List *
private_values(PlannerInfo *root, const VdbSearchPath *path)
{
    const PathKey *key = path->custom.path.pathkeys ? linitial(path->custom.path.pathkeys) : NULL;
    Oid values[VDB_PRIVATE_VALUES] = {
        [VDB_PRIVATE_INDEX] = path->index->indexoid,
        [VDB_PRIVATE_OPERATOR] = path->distance.operator,
        [VDB_PRIVATE_TYPE] = vdb_type_of(path->index->opcintype[0]),
        [VDB_PRIVATE_FOREIGN] =
            get_func_namespace(get_opcode(path->distance.operator)) != vdb_schema(),
        [VDB_PRIVATE_SEALED] =
            vdb_segment_is_sealed(planner_rt_fetch(path->index->rel->relid, root)->relid),
        [VDB_PRIVATE_MODE] = path->mode,
        [VDB_PRIVATE_TIES] =
            key != NULL && (vdb_search_needs_ties(root) || path->custom.path.parallel_aware),
        [VDB_PRIVATE_DESCENDING] = key != NULL && key->pk_cmptype != COMPARE_LT,
        [VDB_PRIVATE_NULLS_FIRST] = key != NULL && key->pk_nulls_first,
        [VDB_PRIVATE_EXACT] = path->exact,
    };
    List *list = NIL;

    for (int i = 0; i < VDB_PRIVATE_VALUES; i++)
        list = lappend_oid(list, values[i]);
    return list;
}

static List *
estimates(const VdbSearchPath *path)
{
    const RelOptInfo *rel = path->index->rel;
    double test =
        rel->baserestrictcost.per_tuple / Max(cpu_operator_cost, 1e-9) * OPERATOR_NANOSECONDS;
    double values[VDB_ESTIMATES] = {
        [VDB_ESTIMATE_SELECTIVITY] = Min(rel->rows / Max(path->index->tuples, 1), 1),
        [VDB_ESTIMATE_TEST] = test,
        [VDB_ESTIMATE_SCAN] =
            rel->tuples * (ROW_NANOSECONDS + test) + (double) rel->pages * PAGE_NANOSECONDS,
    };
    List *list = NIL;

    if (!path->filter.repeatable)
        values[VDB_ESTIMATE_SCAN] = INFINITY;
    if (path->filter.bitmap != NULL)
    {
        Cost cost;

        cost_bitmap_tree_node(((BitmapHeapPath *) path->filter.bitmap)->bitmapqual, &cost,
                              &values[VDB_ESTIMATE_BITMAP]);
        values[VDB_ESTIMATE_BITMAP] *= rel->tuples;
    }
    for (int i = 0; i < VDB_ESTIMATES; i++)
        list = lappend(list, vdb_float8_const(values[i]));
    return list;
}

static CustomScan *
new_plan(PlannerInfo *root, const VdbSearchPath *path, List *targets, Node **expressions)
{
    CustomScan *plan = makeNode(CustomScan);

    plan->scan.plan.targetlist = targets;
    plan->flags = path->custom.flags;
    plan->custom_private =
        list_make3(private_values(root, path), path->filter.tests, estimates(path));
    for (int i = 0; i < VDB_EXPRS; i++)
        plan->custom_exprs = lappend(plan->custom_exprs, expressions[i]);
    return plan;
}

/* Of the bitmap heap scan that the planner has made, we want only the bitmap. */
static void
scan_table(CustomScan *plan, const RelOptInfo *rel, List *clauses, const List *children)
{
    plan->scan.scanrelid = rel->relid;
    plan->scan.plan.qual = extract_actual_clauses(clauses, false);
    if (children == NIL)
        return;

    const Plan *heap = linitial(children);

    while (!IsA(heap, BitmapHeapScan))
        heap = outerPlan(heap);
    plan->custom_plans = list_make1(outerPlan(heap));
}

Plan *
vdb_make_segment_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *custom, List *targets,
                      List *clauses, List *children)
{
    const VdbSearchPath *path = (const VdbSearchPath *) custom;
    Node *expressions[VDB_EXPRS] = {[VDB_EXPR_VECTOR] = (Node *) path->distance.vector,
                                    [VDB_EXPR_TESTS] = (Node *) path->filter.values};
    CustomScan *plan = new_plan(root, path, targets, expressions);

    plan->methods = &vdb_segment_scan_methods;
    scan_table(plan, rel, clauses, children);
    return &plan->scan.plan;
}

Plan *
vdb_make_search_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *custom, List *targets,
                     List *clauses, List *children)
{
    const VdbSearchPath *path = (const VdbSearchPath *) custom;
    bool limited = vdb_mode_has_limit(path->mode), split = planner_rt_fetch(rel->relid, root)->inh;
    Node *expressions[VDB_EXPRS] = {
        [VDB_EXPR_VECTOR] = (Node *) path->distance.vector,
        [VDB_EXPR_TESTS] = (Node *) path->filter.values,
        [VDB_EXPR_QUERY] = (Node *) path->distance.query,
        [VDB_EXPR_KEY] = (Node *) path->distance.expression,
        [VDB_EXPR_RADIUS] = (Node *) path->filter.radius,
        [VDB_EXPR_COUNT] = limited ? copyObject(root->parse->limitCount) : NULL,
        [VDB_EXPR_OFFSET] = limited ? copyObject(root->parse->limitOffset) : NULL,
    };
    CustomScan *plan = new_plan(root, path, targets, expressions);

    plan->methods = &vdb_search_scan_methods;
    if (split)
    {
        plan->custom_plans = children;
        plan->custom_scan_tlist = copyObject(((Plan *) linitial(children))->targetlist);
    }
    else
        scan_table(plan, rel, clauses, children);
    return &plan->scan.plan;
}
