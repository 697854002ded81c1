/*
 * cost.c
 *    What a VdbSearch costs, and what computing distances costs every other plan.
 */
#include "postgres.h"

#include <math.h>

#include "access/heaptoast.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "nodes/supportnodes.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "storage/bufmgr.h"
#include "utils/selfuncs.h"
#include "utils/spccache.h"

#include "base/compat.h"
#include "delegator/plan.h"
#include "type/dense.h"

/*
 * An unknown LIMIT counts as this, and so do smaller ones. A generic plan then costs what the
 * custom plans do, and a prepared statement stops planning.
 */
#define USUAL_K 10

#define GUESSED_SELECTIVITY 0.2

/* PostgreSQL takes it that a third of the rows are within any radius. Users ask for far fewer. */
#define RADIUS_SELECTIVITY 0.002

/*
 * Workers help with reading an index that does not fit in shared buffers, but hardly with one that
 * does. A new process must first map each page, which takes several times as long as reading it.
 */
#define RESIDENT_HELP 0.001

/* The dimensions of a vector of floats that is about as large. */
static int
declared_dim(Node *vector)
{
    VdbType type = vdb_type_of(exprType(vector));
    int dim = exprTypmod(vector);

    if (dim < 1 || type == VDB_SPARSEVEC)
        return VDB_USUAL_DIM;
    return type == VDB_VECTOR ? dim : dim / (type == VDB_HALFVEC ? 2 : 32);
}

static Cost
distance_cost(int dim)
{
    return cpu_operator_cost * (1 + dim / 256.0);
}

/* The planner knows nothing of the TOAST table, which holds all but narrow vectors. */
static Cost
detoast_cost(int dim)
{
    double size = (double) (sizeof(VdbVector) + dim * sizeof(float));

    if (size <= TOAST_TUPLE_THRESHOLD)
        return 0;
    return seq_page_cost * size / BLCKSZ + cpu_tuple_cost * (30 + 5 * size / TOAST_MAX_CHUNK_SIZE);
}

/* The planner support function of the distances. */
VDB_FUNCTION(vdb_distance_support)
{
    SupportRequestCost *request = (SupportRequestCost *) PG_GETARG_POINTER(0);

    if (!IsA(request, SupportRequestCost) ||
        !(is_opclause(request->node) || is_funcclause(request->node)))
        PG_RETURN_POINTER(NULL);

    List *operands = is_opclause(request->node) ? ((OpExpr *) request->node)->args
                                                : ((FuncExpr *) request->node)->args;
    ListCell *cell;

    request->startup = 0;
    request->per_tuple = 0;
    foreach (cell, operands)
    {
        int dim = declared_dim(lfirst(cell));

        request->per_tuple += distance_cost(dim) / 2;
        if (contain_var_clause(lfirst(cell)))
            request->per_tuple += detoast_cost(dim);
    }
    PG_RETURN_POINTER(request);
}

/* Whether a filter tests something of which there are no statistics, such as a field of JSON. */
static bool
is_guessed(PlannerInfo *root, Node *clause)
{
    List *operands = NIL;
    ListCell *cell;

    check_stack_depth();
    if (IsA(clause, BoolExpr))
    {
        foreach (cell, ((BoolExpr *) clause)->args)
            if (is_guessed(root, lfirst(cell)))
                return true;
    }
    else if (IsA(clause, OpExpr))
        operands = ((OpExpr *) clause)->args;
    else if (IsA(clause, ScalarArrayOpExpr))
        operands = ((ScalarArrayOpExpr *) clause)->args;
    else if (IsA(clause, NullTest))
        operands = list_make1(((NullTest *) clause)->arg);
    else
        operands = list_make1(clause);

    foreach (cell, operands)
    {
        VariableStatData variable;

        examine_variable(root, lfirst(cell), 0, &variable);

        bool unknown = variable.rel != NULL && variable.statsTuple == NULL && !variable.isunique;

        ReleaseVariableStats(variable);
        if (unknown)
            return true;
    }
    return false;
}

static void
scale_rows(List *paths, double factor)
{
    ListCell *cell;

    foreach (cell, paths)
        if (((Path *) lfirst(cell))->param_info == NULL)
            ((Path *) lfirst(cell))->rows *= factor;
}

/*
 * PostgreSQL guesses that such a filter passes one row in 200. If it passes many, computing all
 * their distances takes hundreds of times as long as a search; if it passes few, a search takes a
 * few times as long as a scan. So guess higher.
 */
void
vdb_hedge_row_estimate(PlannerInfo *root, RelOptInfo *rel)
{
    List *known = NIL;
    ListCell *cell;

    foreach (cell, rel->baserestrictinfo)
        if (!is_guessed(root, (Node *) lfirst_node(RestrictInfo, cell)->clause))
            known = lappend(known, lfirst(cell));
    if (list_length(known) == list_length(rel->baserestrictinfo))
        return;

    double rows = clamp_row_est(rel->tuples * GUESSED_SELECTIVITY *
                                clauselist_selectivity(root, known, 0, JOIN_INNER, NULL));

    if (rows <= rel->rows)
        return;
    scale_rows(rel->pathlist, rows / rel->rows);
    scale_rows(rel->partial_pathlist, rows / rel->rows);
    rel->rows = rows;
}

/* The cost of getting this many rows past the filter. */
static VdbSearchCost
search_cost(PlannerInfo *root, const VdbSearchPath *path, double wanted, bool exact)
{
    const IndexOptInfo *index = path->index;
    const RelOptInfo *rel = index->rel;
    int dim = declared_dim((Node *) linitial_node(TargetEntry, index->indextlist)->expr);
    double rows = Max(index->tuples, 1), visited = Min(wanted * Max(rows / rel->rows, 1), rows);

    if (path->filter.radius != NIL)
        visited = Min(visited, RADIUS_SELECTIVITY * rows);
    double random_page, sequential_page;

    get_tablespace_page_costs(rel->reltablespace, &random_page, &sequential_page);

    Cost fetching = random_page * index_pages_fetched(visited, rel->pages, index->pages, root);
    Cost testing = visited * (cpu_tuple_cost + rel->baserestrictcost.per_tuple);
    Cost refine = cpu_index_tuple_cost + distance_cost(dim);
    Cost reading = sequential_page * rows * (24 + 2.0 * dim) / BLCKSZ;
    double helped = Max(1 - NBuffers / Max(index->pages, 1.0), RESIDENT_HELP);
    VdbSearchCost all = {(reading + rows * refine) * (1 - helped),
                         (reading + rows * refine) * helped};

    /* Codes scanned grow about as the root of the rows, and cost an eighth of a distance. */
    VdbSearchCost some = {6 * sqrt(rows * visited) * distance_cost(dim) / 8 +
                              (3 * visited + 5 * Min(wanted, USUAL_K)) * 3 * refine,
                          0};
    VdbSearchCost cost = exact || all.fixed + all.divided < some.fixed + some.divided ? all : some;

    /* As in PostgreSQL's own scans, workers do not make the disk any quicker. */
    cost.fixed += rel->baserestrictcost.startup + fetching;
    cost.divided += testing;
    return cost;
}

/* The OFFSET is left out, because all pages of a query must have the same plan. */
static double
first_batch(PlannerInfo *root, const VdbSearchPath *search)
{
    if (search->mode != VDB_SEARCH_NEAREST)
        return USUAL_K;

    double page_size =
        root->parse->limitOffset ? (double) vdb_estimate_page_size(root) : root->limit_tuples;

    return Max(page_size, USUAL_K);
}

/*
 * A search that can list the rows that pass costs little more than the plan that fetches them, even
 * at worst, and computes their distances more cheaply. So it is chosen wherever that plan would be.
 */
static Cost
listing_cost(PlannerInfo *root, const VdbSearchPath *search)
{
    const RelOptInfo *rel = search->index->rel;
    Cost least = search->filter.tests != NIL ? rel->rows * cpu_index_tuple_cost : INFINITY;
    ListCell *cell;

    foreach (cell, rel->pathlist)
    {
        const Path *path = lfirst(cell);

        if (path->param_info == NULL &&
            (path->pathtype == T_SeqScan ? search->filter.repeatable
                                         : search->filter.bitmap != NULL && !IsA(path, CustomPath)))
            least = Min(least, vdb_path_cost(path));
    }
    return least;
}

VdbSearchCost
vdb_search_cost(PlannerInfo *root, const VdbSearchPath *search, double share, bool is_parallel)
{
    bool within = search->mode == VDB_SEARCH_WITHIN;
    VdbSearchCost cost = search_cost(
        root, search, within ? search->index->tuples : first_batch(root, search) * share,
        search->exact || is_parallel);
    Cost listing = within || search->filter.radius != NIL ? INFINITY : listing_cost(root, search);

    if (listing < cost.fixed + cost.divided)
        cost = (VdbSearchCost){listing, 0};
    return cost;
}

Cost
vdb_search_rest_cost(PlannerInfo *root, const VdbSearchPath *search)
{
    if (search->mode == VDB_SEARCH_NEAREST || search->mode == VDB_SEARCH_WITHIN)
        return 0;

    VdbSearchCost all = search_cost(root, search, search->index->rel->rows, true);
    VdbSearchCost first = search_cost(root, search, USUAL_K, search->exact);

    return Max(all.fixed + all.divided - first.fixed - first.divided, 0);
}

Cost
vdb_ranking_cost(PlannerInfo *root)
{
    const EquivalenceClass *class = linitial_node(PathKey, root->query_pathkeys)->pk_eclass;
    QualCost distance;

    cost_qual_eval_node(
        &distance, (Node *) linitial_node(EquivalenceMember, class->ec_members)->em_expr, root);
    return distance.per_tuple + 2 * cpu_operator_cost;
}

Cost
vdb_estimate_sort_cost(PlannerInfo *root, Path *input, double row_limit)
{
    const Path *sort = (Path *) create_sort_path(root, input->parent, input, NIL, row_limit);

    return vdb_path_cost(sort) - vdb_path_cost(input) - (sort->total_cost - sort->startup_cost);
}

bool
vdb_first_page_is_sorted(PlannerInfo *root, const Path *search)
{
    Cost distance = vdb_ranking_cost(root) - 2 * cpu_operator_cost;
    ListCell *cell;

    foreach (cell, search->parent->pathlist)
    {
        Path *scan = lfirst(cell);

        if (scan->param_info == NULL && vdb_search_path(scan) == NULL &&
            vdb_path_cost(scan) + scan->rows * distance +
                    vdb_estimate_sort_cost(root, scan, (double) vdb_estimate_page_size(root)) <
                vdb_path_cost(search) + search->rows * distance)
            return true;
    }
    return false;
}

void
vdb_set_search_cost(PlannerInfo *root, VdbSearchPath *search, Cost first, Cost rest)
{
    Path *path = &search->custom.path;

    path->rows = path->parent->rows;
    if (search->mode == VDB_SEARCH_NEAREST)
        path->rows = Min(first_batch(root, search), path->rows);
    path->startup_cost = first;
    path->total_cost =
        first + rest + path->rows * (cpu_operator_cost + path->pathtarget->cost.per_tuple);
}
