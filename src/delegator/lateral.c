/*
 * lateral.c
 *    Letting parallel workers share out the searches of a LATERAL join.
 *
 * PostgreSQL keeps a subquery with a LIMIT out of workers, since two of them could see different
 * rows of it. Here each search belongs to one outer row, and so to one process.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_proc.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "delegator/sort.h"

/* A new process is slow until it has mapped the index's pages, so ask this much more work. */
#define SETUP_FACTOR 50

static bool
is_search(const Path *path)
{
    switch (nodeTag(path))
    {
        case T_SubqueryScanPath:
            return is_search(((const SubqueryScanPath *) path)->subpath);
        case T_LimitPath:
            return is_search(((const LimitPath *) path)->subpath);
        case T_ProjectionPath:
            return is_search(((const ProjectionPath *) path)->subpath);
        case T_IncrementalSortPath:
        case T_SortPath:
            return is_search(((const SortPath *) path)->subpath);
        default:
            if (vdb_as_sort_path(path) != NULL)
                return is_search(vdb_as_sort_path(path)->input);
            return vdb_search_path(path) != NULL &&
                   vdb_search_path(path)->mode == VDB_SEARCH_NEAREST;
    }
}

static bool
is_safe(PlannerInfo *root, const RelOptInfo *rel, Query *query)
{
    const PlannerInfo *inner = rel->subroot;

    if (query->hasSubLinks || query->cteList != NIL ||
        max_parallel_hazard(query) != PROPARALLEL_SAFE ||
        !is_parallel_safe(root, (Node *) rel->baserestrictinfo) ||
        !is_parallel_safe(root, (Node *) rel->reltarget->exprs) || inner->init_plans != NIL)
        return false;
    for (int i = 1; i < inner->simple_rel_array_size; i++)
    {
        const RangeTblEntry *table = inner->simple_rte_array[i];

        if (table != NULL && inner->simple_rel_array[i] != NULL &&
            (table->rtekind != RTE_RELATION || table->relkind == RELKIND_FOREIGN_TABLE ||
             get_rel_persistence(table->relid) == RELPERSISTENCE_TEMP))
            return false;
    }
    return true;
}

void
vdb_share_lateral_searches(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *subquery)
{
    int position;

    if (!root->glob->parallelModeOK || root->query_level > 1 || rel->subroot == NULL ||
        list_length(rel->pathlist) != 1 || !is_search(linitial(rel->pathlist)) ||
        !bms_get_singleton_member(rel->lateral_relids, &position))
        return;

    RelOptInfo *outer = find_base_rel(root, position);
    Path *path = linitial(rel->pathlist);

    if (!outer->consider_parallel ||
        outer->rows * path->total_cost < SETUP_FACTOR * parallel_setup_cost ||
        !is_safe(root, rel, subquery->subquery))
        return;
    rel->consider_parallel = path->parallel_safe = true;

    /* The planner goes by the outer table's size, but the work is in the searches. */
    const RangeTblEntry *table = planner_rt_fetch(position, root);
    int workers =
        compute_parallel_worker(outer, Max((double) outer->pages, min_parallel_table_scan_size), -1,
                                max_parallel_workers_per_gather);

    if (outer->partial_pathlist == NIL && outer->pathlist != NIL &&
        table->rtekind == RTE_RELATION && table->relkind == RELKIND_RELATION && !table->inh &&
        table->tablesample == NULL && outer->pages > 1 && workers > 0)
        add_partial_path(outer, create_seqscan_path(root, outer, NULL, workers));
}
