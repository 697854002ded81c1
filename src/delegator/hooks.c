/*
 * hooks.c
 *    Joining the planner.
 *
 * Without preloading, the library is loaded while the first query is being planned. These two
 * hooks are still to come at that point; planner_hook is not.
 */
#include "postgres.h"

#include "delegator/remote.h"
#include "delegator/sort.h"

static set_rel_pathlist_hook_type next_pathlist_hook;
static create_upper_paths_hook_type next_upper_hook;

static void
on_pathlist(PlannerInfo *root, RelOptInfo *rel, Index position, RangeTblEntry *table)
{
    if (next_pathlist_hook != NULL)
        next_pathlist_hook(root, rel, position, table);
    vdb_add_search_paths(root, rel, table);
}

static void
on_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input, RelOptInfo *output,
               void *extra)
{
    if (stage == UPPERREL_FINAL)
        vdb_reveal_partitions(root);
    if (next_upper_hook != NULL)
        next_upper_hook(root, stage, input, output, extra);
    vdb_rewrite_upper_paths(root, stage, output);
}

void
vdb_planner_install(void)
{
    RegisterCustomScanMethods(&vdb_search_scan_methods);
    RegisterCustomScanMethods(&vdb_segment_scan_methods);
    RegisterCustomScanMethods(&vdb_sort_scan_methods);
    RegisterCustomScanMethods(&vdb_remote_scan_methods);
    next_pathlist_hook = set_rel_pathlist_hook;
    set_rel_pathlist_hook = on_pathlist;
    next_upper_hook = create_upper_paths_hook;
    create_upper_paths_hook = on_upper_paths;
}
