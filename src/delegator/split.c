/*
 * split.c
 *    Offering one VdbSearch over all the partitions of a table.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "parser/parsetree.h"

#include "base/compat.h"
#include "delegator/remote.h"
#include "engine/search.h"
#include "index/am.h"

/* What the partitions add up to. */
typedef struct Split
{
    List *paths;
    List *partial_paths; /* NIL once some partition has none */
    const VdbSearchPath *example;
    IndexOptInfo *parent_index; /* NULL unless some partition is remote */
    List *searches;             /* of the partitions that use their index */
    double pages;               /* of those indexes */
    VdbSearchCost cost;
    Cost scans;   /* of the partitions that use no index */
    Cost partial; /* the same, for one process of several */
    Cost rest;    /* after the first batch */
} Split;

static List *
add_leaves(List *leaves, RelOptInfo *rel)
{
    if (IS_DUMMY_REL(rel))
        return leaves;
    if (!IS_PARTITIONED_REL(rel))
        return lappend(leaves, rel);
    for (int i = -1; (i = bms_next_member(rel->live_parts, i)) >= 0;)
        leaves = add_leaves(leaves, rel->part_rels[i]);
    return leaves;
}

/* The cheapest VdbSearch in a list, or else the cheapest plain scan. */
static Path *
cheapest(const List *paths, bool search)
{
    ListCell *cell;

    foreach (cell, paths)
    {
        Path *path = lfirst(cell);

        if (path->param_info == NULL &&
            (vdb_search_path(path) != NULL && path->pathkeys != NIL) == search &&
            (search || !IsA(path, CustomPath)))
            return path;
    }
    return NULL;
}

/* A search by one of the parent's own indexes, which says what its foreign partitions' are for. */
static const VdbSearchPath *
parent_search(PlannerInfo *root, RelOptInfo *rel)
{
    Relation table = table_open(planner_rt_fetch(rel->relid, root)->relid, NoLock);
    List *indexes = RelationGetIndexList(table);
    ListCell *cell;

    table_close(table, NoLock);
    foreach (cell, indexes)
    {
        Relation relation = index_open(lfirst_oid(cell), AccessShareLock);
        IndexOptInfo *index = makeNode(IndexOptInfo);
        bool ours =
            vdb_is_method(relation->rd_rel->relam) && relation->rd_index->indkey.values[0] != 0;
        VdbDistance distance;

        index->indexoid = lfirst_oid(cell);
        index->rel = rel;
        index->indexkeys = palloc(sizeof(int));
        index->opfamily = palloc(2 * sizeof(Oid));
        index->opcintype = index->opfamily + 1;
        index->indexkeys[0] = relation->rd_index->indkey.values[0];
        index->opfamily[0] = relation->rd_opfamily[0];
        index->opcintype[0] = relation->rd_opcintype[0];
        index_close(relation, NoLock);
        if (ours && vdb_match_order(root, index, &distance))
            return vdb_new_search_path(root, rel, index, &distance, vdb_search_mode(root, rel));
    }
    return NULL;
}

/* Returns false unless a node can search the partition. */
static bool
add_remote(PlannerInfo *root, Split *split, RelOptInfo *rel, RelOptInfo *leaf)
{
    const VdbSearchPath *search = leaf->fdwroutine ? parent_search(root, rel) : NULL;
    Path *path = search && search->mode == VDB_SEARCH_NEAREST
                     ? vdb_remote_path(rel, leaf, search->distance.vector)
                     : NULL;

    if (path == NULL)
        return false;
    split->example = split->example ? split->example : search;
    split->parent_index = search->index;
    split->scans += path->total_cost;
    split->paths = lappend(split->paths, path);
    split->partial_paths = NIL;
    return true;
}

static VdbSearchCost
estimate_leaf_cost(PlannerInfo *root, const RelOptInfo *rel, const VdbSearchPath *search,
                   bool is_parallel)
{
    return vdb_search_cost(root, search, Min(search->index->rel->rows / Max(rel->rows, 1), 1),
                           is_parallel);
}

static VdbSearchCost
estimate_parallel_cost(PlannerInfo *root, const RelOptInfo *rel, const Split *split)
{
    VdbSearchCost total = {split->partial, 0};
    ListCell *cell;

    foreach (cell, split->searches)
    {
        VdbSearchCost cost = estimate_leaf_cost(root, rel, lfirst(cell), true);

        total.fixed += cost.fixed;
        total.divided += cost.divided;
    }
    return total;
}

/* Returns false if the partition has no path that we can use. */
static bool
add_leaf(PlannerInfo *root, Split *split, const RelOptInfo *rel, RelOptInfo *leaf, Cost ranking)
{
    const VdbSearchPath *search = (const VdbSearchPath *) cheapest(leaf->pathlist, true);
    Path *scan = cheapest(leaf->pathlist, false),
         *partial = cheapest(leaf->partial_pathlist, false);
    VdbSearchCost cost = search ? estimate_leaf_cost(root, rel, search, false) : (VdbSearchCost){0};
    bool in_parallel = split->paths == NIL || split->partial_paths != NIL;

    if (search != NULL &&
        (scan == NULL || cost.fixed + cost.divided < vdb_path_cost(scan) + scan->rows * ranking))
    {
        scan = partial = vdb_segment_path(search);
        split->example = search;
        split->pages += search->index->pages;
        split->searches = lappend(split->searches, scan);
        split->cost.fixed += cost.fixed;
        split->cost.divided += cost.divided;
        split->rest += vdb_search_rest_cost(root, search);
    }
    else if (scan == NULL)
        return false;
    else
    {
        split->scans += scan->total_cost + scan->rows * ranking;
        split->partial += partial ? partial->total_cost + partial->rows * ranking : 0;
    }
    split->paths = lappend(split->paths, scan);
    split->partial_paths = in_parallel && partial ? lappend(split->partial_paths, partial) : NIL;
    return true;
}

/* Whether the order is by the same distance over the parent's columns, which the scan returns. */
static bool
parent_distance(PlannerInfo *root, RelOptInfo *rel, const VdbSearchPath *example,
                VdbDistance *distance)
{
    const EquivalenceClass *class = linitial_node(PathKey, root->query_pathkeys)->pk_eclass;
    const EquivalenceMember *member = linitial(class->ec_members);

    return class->ec_sources == NIL && bms_equal(member->em_relids, rel->relids) &&
           list_difference(pull_var_clause((Node *) member->em_expr, PVC_INCLUDE_PLACEHOLDERS),
                           rel->reltarget->exprs) == NIL &&
           vdb_parse_distance(member->em_expr, example->index, distance);
}

static VdbSearchPath *
over(PlannerInfo *root, RelOptInfo *rel, List *paths, const VdbDistance *distance,
     const Split *split)
{
    VdbSearchPath *search =
        vdb_new_search_path(root, rel, split->example->index, distance, split->example->mode);
    Path *append = (Path *) create_append_path(root, rel, paths, NIL, NIL, NULL, 0, false, -1);

    append->pathkeys = NIL; /* which an Append of one has taken from its child */
    if (split->parent_index != NULL)
        search->index = split->parent_index;
    search->has_unindexed_partitions = list_length(split->searches) < list_length(paths);
    search->filter.radius = split->example->filter.radius;
    search->custom.custom_paths = list_make1(append);
    search->custom.path.parallel_safe &= append->parallel_safe;
    vdb_count_disabled(&search->custom.path, append);
    return search;
}

static bool
has_search(const Path *path)
{
    const List *below = IsA(path, AppendPath)        ? ((const AppendPath *) path)->subpaths
                        : IsA(path, MergeAppendPath) ? ((const MergeAppendPath *) path)->subpaths
                                                     : NIL;
    ListCell *cell;

    foreach (cell, below)
        if (has_search(lfirst(cell)))
            return true;
    return vdb_search_path(path) != NULL;
}

/* Those that give each partition a search of its own do the same work as ours, and more. */
static List *
without_searches(List *paths)
{
    ListCell *cell;

    foreach (cell, paths)
        if (has_search(lfirst(cell)))
            paths = foreach_delete_current(paths, cell);
    return paths;
}

void
vdb_add_split_paths(PlannerInfo *root, RelOptInfo *rel)
{
    if (rel->reloptkind != RELOPT_BASEREL || !IS_PARTITIONED_REL(rel) || root->rowMarks != NIL ||
        root->parse->commandType != CMD_SELECT)
        return;

    List *leaves = add_leaves(NIL, rel);
    Cost ranking = vdb_ranking_cost(root);
    Split split = {0};
    VdbDistance distance = {0};
    ListCell *cell;

    foreach (cell, leaves)
        if (!add_remote(root, &split, rel, lfirst(cell)) &&
            !add_leaf(root, &split, rel, lfirst(cell), ranking))
            return;
    if (split.example == NULL || !vdb_mode_has_limit(split.example->mode) ||
        list_length(leaves) > VDB_MAX_SOURCES ||
        !parent_distance(root, rel, split.example, &distance))
        return;

    VdbSearchPath *search = over(root, rel, split.paths, &distance, &split);

    vdb_set_search_cost(root, search, split.cost.fixed + split.cost.divided + split.scans,
                        split.rest);
    rel->pathlist = without_searches(rel->pathlist);
    rel->partial_pathlist = without_searches(rel->partial_pathlist);
    add_path(rel, &search->custom.path);
    if (split.partial_paths != NIL && split.cost.divided + split.scans > parallel_setup_cost)
        vdb_add_parallel_path(root, over(root, rel, split.partial_paths, &distance, &split),
                              estimate_parallel_cost(root, rel, &split), split.pages);

    /*
     * The planner throws away the paths of a partitioned table that is the query's only one, and
     * makes them again from the partitions'. So pass it off as a plain table until that is over.
     */
    if (bms_equal(rel->relids, root->all_baserels))
    {
        rel->fdw_private = rel->part_scheme;
        rel->part_scheme = NULL;
    }
}

/*
 * A Sort over an Append of searches would mix their pages. If there is a Merge Append of them,
 * which does the same work, leaves only that.
 */
void
vdb_remove_unordered_appends(RelOptInfo *rel)
{
    bool has_merge = false;
    ListCell *cell;

    foreach (cell, rel->pathlist)
        has_merge |= IsA(lfirst(cell), MergeAppendPath) &&
                     ((Path *) lfirst(cell))->param_info == NULL && vdb_is_paged(lfirst(cell));
    foreach (cell, rel->pathlist)
        if (has_merge && IsA(lfirst(cell), AppendPath) && vdb_is_paged(lfirst(cell)) &&
            ((Path *) lfirst(cell))->pathkeys == NIL)
            rel->pathlist = foreach_delete_current(rel->pathlist, cell);
}

void
vdb_reveal_partitions(PlannerInfo *root)
{
    int only;

    if (!bms_get_singleton_member(root->all_baserels, &only))
        return;

    RelOptInfo *rel = root->simple_rel_array[only];

    if (rel != NULL && rel->part_rels != NULL && rel->part_scheme == NULL)
    {
        rel->part_scheme = rel->fdw_private;
        rel->fdw_private = NULL;
    }
}
