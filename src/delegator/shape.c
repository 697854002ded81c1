/*
 * shape.c
 *    Deciding when an approximate search changes which neighbours come back and nothing else.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/tlist.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "delegator/shape.h"

/* The search evaluates the LIMIT as well, and must get the same answer. */
static bool
is_repeatable(Node *expression)
{
    return !contain_volatile_functions(expression) && !contain_subplans(expression);
}

/* The planner tries min(x) as ORDER BY x LIMIT 1, under this name. */
static bool
stands_for_aggregate(const PlannerInfo *root)
{
    const char *name = linitial_node(TargetEntry, root->parse->targetList)->resname;

    return root->parent_root != NULL && name != NULL && strcmp(name, "agg_target") == 0;
}

static bool
has_plain_limit(const PlannerInfo *root)
{
    const Query *query = root->parse;

    if (query->limitCount == NULL || query->limitOption == LIMIT_OPTION_WITH_TIES ||
        (IsA(query->limitCount, Const) && castNode(Const, query->limitCount)->constisnull))
        return false;
    if (query->sortClause == NIL && !query->hasWindowFuncs)
        return false; /* the order is wanted by something above the LIMIT */
    if (query->hasAggs || query->groupClause || query->groupingSets || root->hasHavingQual ||
        query->distinctClause || query->hasTargetSRFs || stands_for_aggregate(root))
        return false;
    return is_repeatable(query->limitCount) && is_repeatable(query->limitOffset);
}

static bool
is_rank(const Node *node)
{
    if (!IsA(node, WindowFunc))
        return false;

    Oid function = ((const WindowFunc *) node)->winfnoid;

    return function == F_ROW_NUMBER || function == F_RANK_ || function == F_DENSE_RANK_;
}

/* Whether the ORDER BY takes rows in the order that the windows number them. */
static bool
follows_windows(const PlannerInfo *root, const List *window_order)
{
    const List *order = root->parse->sortClause;

    if (order == NIL || equal(order, window_order))
        return true;
    if (list_length(order) > 1)
        return false;

    SortGroupClause *key = linitial(order);
    bool descending;

    return equal(key, linitial(window_order)) ||
           (is_rank(get_sortgroupclause_expr(key, root->processed_tlist)) &&
            OidIsValid(get_equality_op_for_ordering_op(key->sortop, &descending)) && !descending);
}

/* A row's rank by distance depends only on nearer rows. Any other window needs them all. */
static bool
windows_only_rank(const PlannerInfo *root)
{
    List *windows = root->parse->windowClause, *order = NIL;
    WindowFuncLists *functions =
        find_window_functions((Node *) root->processed_tlist, list_length(windows));
    ListCell *cell, *call;

    foreach (cell, windows)
    {
        const WindowClause *window = lfirst(cell);

        foreach (call, functions->windowFuncs[window->winref])
        {
            if (!is_rank(lfirst(call)) || window->partitionClause != NIL ||
                window->orderClause == NIL || (order != NIL && !equal(order, window->orderClause)))
                return false;
            order = window->orderClause;
        }
    }
    return order != NIL && follows_windows(root, order);
}

static bool
is_class(const EquivalenceClass *class, const EquivalenceClass *other)
{
    while (other != NULL && other->ec_merged != NULL)
        other = other->ec_merged;
    return class == other;
}

/* A merge join on the distance would rely on its order. */
static bool
distance_is_joined(PlannerInfo *root, Relids table)
{
    const EquivalenceClass *distance = linitial_node(PathKey, root->query_pathkeys)->pk_eclass;
    ListCell *cell;

    /* The conditions of outer joins are here, and those of inner joins in the class. */
    foreach (cell, find_base_rel(root, bms_singleton_member(table))->joininfo)
    {
        const RestrictInfo *condition = lfirst(cell);

        if (is_class(distance, condition->left_ec) || is_class(distance, condition->right_ec))
            return true;
    }
    return distance->ec_sources != NIL;
}

VdbSearchMode
vdb_search_mode(PlannerInfo *root, RelOptInfo *rel)
{
    Relids table = rel->top_parent_relids ? rel->top_parent_relids : rel->relids;

    if (!has_plain_limit(root) || (root->parse->hasWindowFuncs && !windows_only_rank(root)))
        return VDB_SEARCH_ALL;
    if (bms_equal(table, root->all_baserels) && root->parse->rowMarks == NIL)
        return VDB_SEARCH_NEAREST;
    return distance_is_joined(root, table) ? VDB_SEARCH_ALL : VDB_SEARCH_BATCHES;
}

bool
vdb_search_needs_ties(PlannerInfo *root)
{
    return list_length(root->query_pathkeys) > 1;
}

int64
vdb_estimate_page_size(PlannerInfo *root)
{
    const Node *limit = estimate_expression_value(root, root->parse->limitCount);

    if (limit == NULL || !IsA(limit, Const) || ((const Const *) limit)->constisnull)
        return -1;
    return Max(DatumGetInt64(((const Const *) limit)->constvalue), 1);
}
