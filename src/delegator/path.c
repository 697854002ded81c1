/*
 * path.c
 *    Offering a VdbSearch for each index that can order a table as the query wants, or that can
 * find the rows within a radius.
 */
#include "postgres.h"

#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"

#include "delegator/plan.h"
#include "index/am.h"
#include "index/options.h"

static const CustomPathMethods segment_methods = {.CustomName = VDB_SEGMENT_NAME,
                                                  .PlanCustomPath = vdb_make_segment_plan};
static const CustomPathMethods path_methods = {.CustomName = VDB_SEARCH_NAME,
                                               .PlanCustomPath = vdb_make_search_plan};

const VdbSearchPath *
vdb_search_path(const Path *path)
{
    return IsA(path, CustomPath) && ((const CustomPath *) path)->methods == &path_methods
               ? (const VdbSearchPath *) path
               : NULL;
}

VdbSearchPath *
vdb_new_search_path(PlannerInfo *root, RelOptInfo *rel, IndexOptInfo *index,
                    const VdbDistance *distance, VdbSearchMode mode)
{
    VdbSearchPath *search = palloc0(sizeof(VdbSearchPath));
    Path *path = &search->custom.path;

    search->index = index;
    search->distance = *distance;
    search->mode = mode;
    search->exact = !vdb_mode_has_limit(mode) || vdb_index_get_recall(index->indexoid) >= 1;
    search->custom.flags = CUSTOMPATH_SUPPORT_PROJECTION;
    search->custom.methods = &path_methods;

    path->type = T_CustomPath;
    path->pathtype = T_CustomScan;
    path->parent = rel;
    path->pathtarget = rel->reltarget;
    path->pathkeys = mode == VDB_SEARCH_WITHIN ? NIL : list_make1(linitial(root->query_pathkeys));
    path->parallel_safe = rel->consider_parallel &&
                          is_parallel_safe(root, (Node *) distance->expression) &&
                          is_parallel_safe(root, root->parse->limitCount) &&
                          is_parallel_safe(root, root->parse->limitOffset);
    return search;
}

static VdbSearchPath *
copy_path(const VdbSearchPath *search)
{
    return memcpy(palloc(sizeof(VdbSearchPath)), search, sizeof(VdbSearchPath));
}

Path *
vdb_segment_path(const VdbSearchPath *search)
{
    VdbSearchPath *segment = copy_path(search);

    segment->custom.methods = &segment_methods;
    segment->custom.path.pathkeys = NIL;
    return &segment->custom.path;
}

void
vdb_add_parallel_path(PlannerInfo *root, VdbSearchPath *search, VdbSearchCost cost, double pages)
{
    Path *path = &search->custom.path;

    if (search->mode != VDB_SEARCH_NEAREST || !path->parallel_safe)
        return;
    path->parallel_workers =
        compute_parallel_worker(path->parent, -1, pages, max_parallel_workers_per_gather);
    path->parallel_aware = true;

    /* As PostgreSQL counts the leader, which has the others' rows to read. */
    double processes =
        path->parallel_workers +
        (parallel_leader_participation ? Max(1 - 0.3 * path->parallel_workers, 0) : 0);

    if (path->parallel_workers == 0)
        return;
    vdb_set_search_cost(root, search, cost.fixed + cost.divided / processes, 0);
    add_partial_path(path->parent, path);
}

static void
add_search_path(PlannerInfo *root, IndexOptInfo *index, const VdbDistance *distance,
                VdbSearchMode mode)
{
    RelOptInfo *rel = index->rel;
    VdbSearchPath *search = vdb_new_search_path(root, rel, index, distance, mode);

    if (vdb_mode_has_limit(mode))
        vdb_hedge_row_estimate(root, rel);
    vdb_plan_filter(root, index, distance, &search->filter);
    if (search->filter.bitmap != NULL)
        search->custom.custom_paths = list_make1(search->filter.bitmap);

    VdbSearchCost cost = vdb_search_cost(root, search, 1, false);

    vdb_set_search_cost(root, search, cost.fixed + cost.divided,
                        vdb_search_rest_cost(root, search));

    /* An OFFSET makes a Sort more expensive, but must not change the plan. */
    if (mode == VDB_SEARCH_NEAREST && root->parse->limitOffset != NULL &&
        rel->reloptkind == RELOPT_BASEREL && cost.divided <= parallel_setup_cost &&
        !root->parse->hasWindowFuncs && vdb_first_page_is_sorted(root, &search->custom.path))
        return;
    if (rel->reloptkind == RELOPT_BASEREL && cost.divided > parallel_setup_cost)
        vdb_add_parallel_path(root, copy_path(search), vdb_search_cost(root, search, 1, true),
                              index->pages);
    add_path(rel, &search->custom.path);
}

static bool
find_radius(IndexOptInfo *index, VdbDistance *distance)
{
    ListCell *cell;
    List *radius;

    foreach (cell, index->indrestrictinfo)
        if (vdb_match_radius(lfirst_node(RestrictInfo, cell)->clause, index, distance, &radius) &&
            !contain_subplans(linitial(radius)))
            return true;
    return false;
}

void
vdb_add_search_paths(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *table)
{
    ListCell *cell;

    if (!enable_indexscan || table->tablesample != NULL || IS_DUMMY_REL(rel))
        return;
    if (table->rtekind == RTE_SUBQUERY && !table->inh)
        vdb_share_lateral_searches(root, rel, table);
    if (!bms_is_empty(rel->lateral_relids))
        return;
    if (table->inh && root->query_pathkeys != NIL)
    {
        vdb_add_split_paths(root, rel);
        vdb_remove_unordered_appends(rel);
    }

    foreach (cell, table->inh ? NIL : rel->indexlist)
    {
        IndexOptInfo *index = lfirst(cell);
        VdbDistance distance;

        /* PostgreSQL 15 declares the field with no parameters. */
        if ((pg_funcptr_t) index->amcostestimate != (pg_funcptr_t) vdb_amcostestimate ||
            (index->indpred != NIL && !index->predOK))
            continue;
        if (vdb_match_order(root, index, &distance))
            add_search_path(root, index, &distance, vdb_search_mode(root, rel));
        else if (find_radius(index, &distance))
            add_search_path(root, index, &distance, VDB_SEARCH_WITHIN);
    }
}
