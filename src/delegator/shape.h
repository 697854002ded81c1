/*
 * shape.h
 *    How much of a table's order by distance a query needs.
 */
#ifndef VDB_SHAPE_H
#define VDB_SHAPE_H

#include "nodes/pathnodes.h"

typedef enum VdbSearchMode
{
    /* Every row, in exact order. */
    VDB_SEARCH_ALL,

    /* Only the nearest LIMIT + OFFSET rows that pass the table's filter can be in the result. */
    VDB_SEARCH_NEAREST,

    /*
     * There is a LIMIT, but something in between may discard rows. Every row comes, in sorted
     * batches, and rewrite.c sorts what the LIMIT takes.
     */
    VDB_SEARCH_BATCHES,

    /* Every row within a radius, in any order. */
    VDB_SEARCH_WITHIN,
} VdbSearchMode;

static inline bool
vdb_mode_has_limit(VdbSearchMode mode)
{
    return mode == VDB_SEARCH_NEAREST || mode == VDB_SEARCH_BATCHES;
}

/* For a table whose distance is the query's first path key. */
extern VdbSearchMode vdb_search_mode(PlannerInfo *root, RelOptInfo *rel);

/* Whether rows at the same distance as the last one wanted could take its place. */
extern bool vdb_search_needs_ties(PlannerInfo *root);

/* Returns the query's LIMIT without its OFFSET, or -1 if the planner cannot know it. */
extern int64 vdb_estimate_page_size(PlannerInfo *root);

#endif
