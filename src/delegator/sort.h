/*
 * sort.h
 *    VdbSort, the plan node that sorts parts of a search's rows without mixing its pages.
 *
 * The rows that come before a page must be the same whichever page is requested. PostgreSQL's Sort
 * and Incremental Sort do not ensure that: what they sort together depends on LIMIT + OFFSET.
 */
#ifndef VDB_SORT_H
#define VDB_SORT_H

#include "delegator/plan.h"

typedef enum VdbSortMode
{
    /* Sorts each run of rows that tie on the first key by the other keys. */
    VDB_SORT_TIES,

    /* The same, and then by a hash of the row, for ties that parallel workers return in any order.
     */
    VDB_SORT_TIES_AND_ROWS,

    /* Passes OFFSET rows through, sorts the next LIMIT rows, and ends. */
    VDB_SORT_PAGE,
} VdbSortMode;

typedef struct VdbSortPath
{
    CustomPath custom; /* its one child is a SortPath over `input`, which supplies the sort keys */
    VdbSortMode mode;
    Path *input;
} VdbSortPath;

extern const CustomScanMethods vdb_sort_scan_methods;

/* The path has the rows and costs of `input`. `rel` must be an upper relation. */
extern Path *vdb_create_sort_path(PlannerInfo *root, RelOptInfo *rel, Path *input, List *pathkeys,
                                  VdbSortMode mode);

/* Returns NULL unless `path` is a VdbSort. */
extern const VdbSortPath *vdb_as_sort_path(const Path *path);

#endif
