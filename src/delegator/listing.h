/*
 * listing.h
 *    Listing the ids of the rows that may pass a filter, when that is cheaper than searching on.
 */
#ifndef VDB_LISTING_H
#define VDB_LISTING_H

#include "nodes/execnodes.h"

#include "base/ranges.h"
#include "engine/probe.h"

typedef struct VdbListing
{
    ScanState *scan;
    ExprState *filter;
    VdbWork *work;

    /* The plan of a bitmap from other indexes, or NULL; and the planner's count of its rows. */
    PlanState *bitmap;
    double expected;

    /* An ordinary scan with the keys of `bitmap`, if that is a single B-tree. Opened on first use.
     */
    struct IndexScanDescData *btree_scan;

    /* The nanoseconds to test every row of the table, or infinity if that must not be done. */
    double scan_cost;

    /* For the current search. */
    VdbRanges ids;
    uint64 id_mask; /* the low bits that each range of ids spans, once they have outgrown memory */
    double rows;    /* that those stand for */
    bool begun;
    bool whole;
} VdbListing;

extern void vdb_listing_reset(VdbListing *listing);
extern void vdb_listing_end(VdbListing *listing);

/* As a search request's `list`. */
extern const VdbRanges *vdb_listing_get(VdbListing *listing, double budget, double per_row,
                                        bool doubtful);

#endif
