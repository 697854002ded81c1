/*
 * rewrite.c
 *    What goes above a VdbSearch.
 *
 * A search claims an order that holds only within each of its batches. A query cannot be run again
 * when it comes up short, and a row that comes late cannot be dropped, so the LIMIT takes its rows
 * first and they are sorted afterwards:
 *
 *     Limit -> Sort -> Limit (with the OFFSET) -> LockRows, VdbSort of ties, joins -> VdbSearch
 *
 * What is below the inner Limit returns the same sequence for each page of a query, provided that
 * each page has the same plan. So consecutive pages neither repeat nor skip a row.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/paramassign.h"
#include "optimizer/pathnode.h"
#include "optimizer/tlist.h"

#include "base/compat.h"
#include "delegator/sort.h"

/* Returns the field with the input whose order `path` preserves, or NULL unless there is just one.
 */
static Path **
find_ordered_input(const Path *path)
{
    switch (nodeTag(path))
    {
        case T_NestPath:
        case T_MergePath:
            return &((JoinPath *) path)->outerjoinpath;
        case T_MaterialPath:
            return &((MaterialPath *) path)->subpath;
        case T_ProjectionPath:
            return &((ProjectionPath *) path)->subpath;
        case T_IncrementalSortPath:
            return &((SortPath *) path)->subpath;
        case T_LockRowsPath:
            return &((LockRowsPath *) path)->subpath;
        case T_WindowAggPath:
            return &((WindowAggPath *) path)->subpath;
        default:
            return NULL;
    }
}

/* Whether the order of `path` comes from a serial search in this mode. */
static bool
has_order_of_search(const Path *path, VdbSearchMode mode)
{
    const List *inputs = NIL;
    ListCell *cell;

    if (vdb_search_path(path) != NULL)
        return vdb_search_path(path)->mode == mode && !path->parallel_aware;
    if (vdb_as_sort_path(path) != NULL)
        return vdb_as_sort_path(path)->mode != VDB_SORT_PAGE &&
               has_order_of_search(vdb_as_sort_path(path)->input, mode);
    if (find_ordered_input(path) != NULL)
        return has_order_of_search(*find_ordered_input(path), mode);
    if (IsA(path, CustomPath))
        inputs = ((const CustomPath *) path)->custom_paths;
    else if (IsA(path, AppendPath))
        inputs = ((const AppendPath *) path)->subpaths;
    else if (IsA(path, MergeAppendPath))
        inputs = ((const MergeAppendPath *) path)->subpaths;
    foreach (cell, inputs)
        if (has_order_of_search(lfirst(cell), mode))
            return true;
    return false;
}

bool
vdb_is_paged(const Path *path)
{
    return has_order_of_search(path, VDB_SEARCH_NEAREST);
}

/* Whether the rows that the LIMIT takes from `path` can be out of order. */
static bool
needs_page_sort(const PlannerInfo *root, const Path *path)
{
    if (has_order_of_search(path, VDB_SEARCH_BATCHES))
        return true;
    if (root->parse->limitOffset == NULL || !vdb_is_paged(path))
        return false;

    /* A page of one search by itself lies within one batch. */
    while (IsA(path, ProjectionPath) || IsA(path, WindowAggPath))
        path = *find_ordered_input(path);
    return vdb_search_path(path) == NULL || vdb_search_path(path)->has_unindexed_partitions;
}

static bool
has_parallel_search(const Path *path)
{
    if (IsA(path, SortPath))
        return has_parallel_search(((const SortPath *) path)->subpath);
    if (IsA(path, GatherPath))
        return has_parallel_search(((const GatherPath *) path)->subpath);
    if (IsA(path, GatherMergePath))
        return has_parallel_search(((const GatherMergePath *) path)->subpath);
    if (IsA(path, ProjectionPath) || IsA(path, IncrementalSortPath))
        return has_parallel_search(*find_ordered_input(path));
    return vdb_search_path(path) != NULL && path->parallel_aware;
}

/* Makes the order of a search's ties the same for every page. */
static void
sort_ties(PlannerInfo *root, RelOptInfo *rel, Path **field)
{
    while (IsA(*field, ProjectionPath) || IsA(*field, LockRowsPath))
        field = find_ordered_input(*field);

    Path *path = *field;

    if (path->pathkeys == NIL)
        return;
    if (has_parallel_search(path))
    {
        *field = vdb_create_sort_path(root, rel, path, path->pathkeys, VDB_SORT_TIES_AND_ROWS);
        return;
    }
    if (!IsA(path, SortPath) && !IsA(path, IncrementalSortPath))
        return;

    Path *input = ((SortPath *) path)->subpath;

    if (input->pathkeys == NIL || linitial(input->pathkeys) != linitial(path->pathkeys))
        return;
    if (vdb_is_paged(input) ||
        (IsA(path, IncrementalSortPath) && has_order_of_search(input, VDB_SEARCH_BATCHES)))
        *field = vdb_create_sort_path(root, rel, input, path->pathkeys, VDB_SORT_TIES);
}

/* Returns the LIMIT over `input`. Its estimates are those of the first page. */
static Path *
create_page_path(PlannerInfo *root, RelOptInfo *rel, Path *input)
{
    const Query *query = root->parse;

    return (Path *) create_limit_path(root, rel, input, copyObject(query->limitOffset),
                                      copyObject(query->limitCount), LIMIT_OPTION_COUNT, 0,
                                      vdb_estimate_page_size(root));
}

static void
copy_estimates(Path *to, const Path *from)
{
    to->rows = from->rows;
    to->startup_cost = from->startup_cost;
    to->total_cost = from->total_cost;
}

/* A rank counts the rows before the page too, so they must reach the window. Returns whether it
 * added a sort of the page. */
static bool
sort_below_window(PlannerInfo *root, RelOptInfo *rel, WindowAggPath *window)
{
    Path *input = window->subpath;

    /* All the windows have one order, so only the lowest needs this. */
    if (IsA(input, WindowAggPath))
    {
        if (!sort_below_window(root, rel, (WindowAggPath *) input))
            return false;
    }
    else
    {
        sort_ties(root, rel, &window->subpath);
        if (!needs_page_sort(root, window->subpath))
            return false;

        Path *page = create_page_path(root, rel, window->subpath);

        page->startup_cost = page->total_cost;
        window->subpath =
            vdb_create_sort_path(root, rel, window->subpath, root->window_pathkeys, VDB_SORT_PAGE);
        copy_estimates(window->subpath, page);
    }
    copy_estimates(&window->path, window->subpath);
    window->path.total_cost += cpu_tuple_cost * window->path.rows;
    return true;
}

static void
sort_below_limit(PlannerInfo *root, RelOptInfo *rel, LimitPath *limit)
{
    Path *page = create_page_path(root, rel, limit->subpath);
    Path *sorted = (Path *) create_sort_path(root, rel, page, root->sort_pathkeys, -1);

    /*
     * WHERE CURRENT OF means the row last locked, so pass the rows through their locks again. Each
     * LockRows needs its own row marks: set_plan_references() offsets them in place in a subquery.
     */
    if (IsA(limit->subpath, LockRowsPath))
        sorted = (Path *) create_lockrows_path(root, rel, sorted, copyObject(root->rowMarks),
                                               assign_special_exec_param(root));
    limit->subpath = sorted;
    limit->limitOffset = NULL;
}

/* Returns what `path` would cost under the query's LIMIT without its OFFSET. */
static Cost
estimate_first_page_cost(PlannerInfo *root, RelOptInfo *rel, Path *path)
{
    Cost cost = vdb_path_cost(create_page_path(root, rel, path));

    if (IsA(path, ProjectionPath))
        path = *find_ordered_input(path);
    if (!IsA(path, SortPath))
        return cost;

    Path *input = ((SortPath *) path)->subpath;

    return cost - vdb_estimate_sort_cost(root, input, root->limit_tuples) +
           vdb_estimate_sort_cost(root, input, (double) vdb_estimate_page_size(root));
}

/* An OFFSET favours exact plans over batches, but every page must have the plan of the first. */
static void
keep_first_page_path(PlannerInfo *root, RelOptInfo *rel)
{
    Path *cheapest = NULL;
    Cost least_cost = 0;
    bool has_batches = false;
    ListCell *cell;

    foreach (cell, rel->pathlist)
        has_batches |= has_order_of_search(lfirst(cell), VDB_SEARCH_BATCHES);
    if (!has_batches)
        return;
    foreach (cell, rel->pathlist)
    {
        Cost cost = estimate_first_page_cost(root, rel, lfirst(cell));

        if (cheapest == NULL || cost < least_cost)
        {
            cheapest = lfirst(cell);
            least_cost = cost;
        }
    }
    rel->pathlist = list_make1(cheapest);
}

/* A distance that only served to order the rows would cost a visit to the TOAST table for each. */
static void
skip_unselected_distance(PlannerInfo *root, LimitPath *limit)
{
    if (!IsA(limit->subpath, ProjectionPath) || root->parse->sortClause == NIL)
        return;

    const ProjectionPath *projection = (const ProjectionPath *) limit->subpath;
    const VdbSearchPath *search = vdb_search_path(projection->subpath);
    const TargetEntry *key =
        get_sortgroupclause_tle(linitial(root->parse->sortClause), root->processed_tlist);

    if (search == NULL || search->mode != VDB_SEARCH_NEAREST || !key->resjunk)
        return;

    PathTarget *target = copy_pathtarget(projection->path.pathtarget);

    lfirst(list_nth_cell(target->exprs, key->resno - 1)) =
        makeNullConst(exprType((Node *) key->expr), -1, InvalidOid);
    limit->subpath =
        (Path *) create_projection_path(root, projection->path.parent, projection->subpath, target);
    limit->path.pathtarget = target;
}

static void
rewrite_limit(PlannerInfo *root, RelOptInfo *rel, LimitPath *limit)
{
    sort_ties(root, rel, &limit->subpath);

    /* The search's row estimate already allows for an unknown LIMIT, and leaves out the OFFSET. */
    if (vdb_is_paged(limit->subpath))
    {
        int64 page_size = vdb_estimate_page_size(root);

        limit->path.rows =
            page_size < 0 ? limit->subpath->rows : Min(limit->subpath->rows, (double) page_size);
    }
    if (needs_page_sort(root, limit->subpath))
        sort_below_limit(root, rel, limit);
    else
        skip_unselected_distance(root, limit);
}

void
vdb_rewrite_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *rel)
{
    ListCell *cell;

    if (root->parse->limitCount == NULL)
        return;
    if (stage == UPPERREL_ORDERED && root->parse->limitOffset != NULL)
        keep_first_page_path(root, rel);
    foreach (cell, rel->pathlist)
    {
        Path *path = lfirst(cell);

        if (stage == UPPERREL_WINDOW && IsA(path, WindowAggPath))
            sort_below_window(root, rel, (WindowAggPath *) path);
        else if (stage == UPPERREL_FINAL && IsA(path, LimitPath))
            rewrite_limit(root, rel, (LimitPath *) path);
    }
}
