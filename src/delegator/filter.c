/*
 * filter.c
 *    What a search can make of a table's filter before it visits the table.
 *
 * Every clause is still tested on the table's row, in the planner's order. Like an index scan, a
 * search evaluates early only the side of a clause that does not depend on the row, and only where
 * row security allows.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/restrictinfo.h"
#include "parser/parse_coerce.h"
#include "utils/lsyscache.h"
#include "utils/pg_locale.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "delegator/plan.h"

static bool
add_test(VdbFilter *filter, int column, int test, Node *value)
{
    filter->tests = lappend_int(lappend_int(filter->tests, column), test);
    filter->values = lappend(filter->values, value);
    return true;
}

static bool
is_integer(Oid type)
{
    return type == INT2OID || type == INT4OID || type == INT8OID;
}

/* Returns the B-tree strategy that the operator has for the column's keys, or 0. */
static int
key_strategy(Oid operator, Oid collation, Oid type)
{
    int strategy = get_op_opfamily_strategy(
        operator, lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opf);

    if (type != TEXTOID)
        return strategy;
    if (!OidIsValid(collation))
        return 0;
    return (strategy == BTEqualStrategyNumber ? get_collation_isdeterministic(collation)
                                              : vdb_collation_is_c(collation))
               ? strategy
               : 0;
}

static bool
is_usable(Node *value)
{
    return !contain_var_clause(value) && !contain_volatile_functions(value) &&
           !contain_subplans(value);
}

static bool
match_comparison(VdbFilter *filter, const OpExpr *clause, IndexOptInfo *index, int column)
{
    int side = !match_index_to_operand(linitial(clause->args), column, index);
    Node *value = list_nth(clause->args, 1 - side);
    Oid type = index->opcintype[column], given = getBaseType(exprType(value));
    int strategy = key_strategy(clause->opno, clause->inputcollid, type);

    if (strategy == 0 || !match_index_to_operand(list_nth(clause->args, side), column, index) ||
        !is_usable(value))
        return false;
    strategy = side == 0 ? strategy : BTMaxStrategyNumber + 1 - strategy;
    if (given == type || (is_integer(given) && is_integer(type)))
        return add_test(filter, column, strategy, value);

    /* A cast could overflow, so the search converts the other datetime types itself. */
    return (type == DATEOID || type == TIMESTAMPTZOID || given == DATEOID) &&
           add_test(filter, column, strategy, value);
}

static bool
match_list(VdbFilter *filter, const ScalarArrayOpExpr *clause, IndexOptInfo *index, int column)
{
    Node *values = lsecond(clause->args);
    Oid type = index->opcintype[column],
        given = getBaseType(get_base_element_type(exprType(values)));

    return clause->useOr && match_index_to_operand(linitial(clause->args), column, index) &&
           key_strategy(clause->opno, clause->inputcollid, type) == BTEqualStrategyNumber &&
           (IsBinaryCoercible(given, type) || (is_integer(given) && is_integer(type))) &&
           is_usable(values) && add_test(filter, column, VDB_TEST_IN, values);
}

static bool
match_truth(VdbFilter *filter, Expr *operand, bool truth, IndexOptInfo *index, int column)
{
    return match_index_to_operand((Node *) operand, column, index) &&
           add_test(filter, column, BTEqualStrategyNumber, makeBoolConst(truth, false));
}

static bool
match_column(VdbFilter *filter, Expr *clause, IndexOptInfo *index, int column)
{
    if (match_truth(filter, clause, true, index, column))
        return true;
    if (is_notclause(clause))
        return match_truth(filter, get_notclausearg(clause), false, index, column);
    if (IsA(clause, BooleanTest))
    {
        const BooleanTest *test = (const BooleanTest *) clause;

        return (test->booltesttype == IS_TRUE || test->booltesttype == IS_FALSE) &&
               match_truth(filter, test->arg, test->booltesttype == IS_TRUE, index, column);
    }
    if (IsA(clause, NullTest))
    {
        const NullTest *test = (const NullTest *) clause;

        return match_index_to_operand((Node *) test->arg, column, index) &&
               add_test(filter, column,
                        test->nulltesttype == IS_NULL ? VDB_TEST_NULL : VDB_TEST_NOT_NULL, NULL);
    }
    if (IsA(clause, ScalarArrayOpExpr))
        return match_list(filter, (const ScalarArrayOpExpr *) clause, index, column);
    return IsA(clause, OpExpr) && list_length(((const OpExpr *) clause)->args) == 2 &&
           match_comparison(filter, (const OpExpr *) clause, index, column);
}

/* The cheapest of these paths that can yield a bitmap, if any restricts the rows. */
static Path *
cheapest_bitmap(const List *paths)
{
    ListCell *cell;

    foreach (cell, paths)
    {
        Path *path = lfirst(cell);

        if (path->param_info != NULL)
            continue;
        if (IsA(path, BitmapHeapPath))
            return ((BitmapHeapPath *) path)->bitmapqual;
        if (IsA(path, IndexPath) && ((IndexPath *) path)->indexclauses != NIL &&
            ((IndexPath *) path)->indexorderbys == NIL &&
            ((IndexPath *) path)->indexinfo->amhasgetbitmap)
            return path;
    }
    return NULL;
}

/* The planner has thrown such paths away if it expects many rows, but it may be wrong. */
static Path *
find_bitmap(PlannerInfo *root, RelOptInfo *rel)
{
    List *paths = rel->pathlist, *partial_paths = rel->partial_pathlist;
    Path *bitmap = cheapest_bitmap(paths);

    if (bitmap == NULL && list_length(rel->indexlist) > 1)
    {
        rel->pathlist = rel->partial_pathlist = NIL;
        create_index_paths(root, rel);
        bitmap = cheapest_bitmap(rel->pathlist);
        rel->pathlist = paths;
        rel->partial_pathlist = partial_paths;
    }

    return bitmap ? (Path *) create_bitmap_heap_path(root, rel, bitmap, NULL, 1, 0) : NULL;
}

void
vdb_plan_filter(PlannerInfo *root, IndexOptInfo *index, const VdbDistance *order, VdbFilter *filter)
{
    RelOptInfo *rel = index->rel;
    bool untested = false;
    ListCell *cell;

    *filter = (VdbFilter){.repeatable = true};
    foreach (cell, index->indrestrictinfo)
    {
        RestrictInfo *restriction = lfirst(cell);
        bool early = restriction_is_securely_promotable(restriction, rel), tested = false;
        VdbDistance distance;
        List *radius;

        if (restriction->pseudoconstant)
            continue;
        for (int column = 1; early && !tested && column < index->nkeycolumns; column++)
            tested = match_column(filter, restriction->clause, index, column);
        untested |= !tested;

        /* Comparing a distance shows nothing of a row, so row security need not come first. */
        if (filter->radius == NIL &&
            vdb_match_radius(restriction->clause, index, &distance, &radius) &&
            equal(distance.query, order->query) && is_usable(linitial(radius)))
            filter->radius = radius;
    }
    foreach (cell, rel->baserestrictinfo)
        filter->repeatable &= !contain_volatile_functions(lfirst(cell)) &&
                              !contain_subplans((Node *) lfirst_node(RestrictInfo, cell)->clause);
    filter->repeatable &= untested;
    if (untested)
        filter->bitmap = find_bitmap(root, rel);
}
